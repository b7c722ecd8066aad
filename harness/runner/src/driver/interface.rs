//! Defines the interface between the runner and each way to call a backend.

use std::path::PathBuf;
use std::time::Duration;

use reshardcheck_case::Model;
use reshardcheck_report::Identity;

use crate::error::RunError;

/// One job, as a backend gets it.
#[derive(Clone)]
pub struct JobCall<'a> {
    /// The case's id, which the backend must not learn.
    pub case: &'a str,
    /// The job's own folder, which holds its source and its output.
    pub folder: PathBuf,
    pub source: PathBuf,
    pub output: PathBuf,
    pub model: Option<&'a Model>,
    pub timeout: Duration,
}

impl JobCall<'_> {
    pub(crate) fn has_output(&self) -> bool {
        let entries = self.output.read_dir();
        entries.is_ok_and(|mut entries| entries.next().is_some())
    }
}

/// What a backend said about a job, or did in place of saying anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Rejected {
        message: String,
        code: Option<String>,
    },
    Unsupported(String),
    Crashed(String),
    TimedOut,
}

/// The last lines that a backend printed during a job.
#[derive(Clone, Debug, Default)]
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    pub fn is_empty(&self) -> bool {
        self.stdout.is_empty() && self.stderr.is_empty()
    }
}

pub trait Driver: Send + Sync {
    fn identity(&self) -> Identity;

    /// Returns one line that says what the backend runs.
    fn description(&self) -> Option<String> {
        None
    }

    /// Starts an instance of the backend. The runner starts one for each job that is in flight at once.
    fn start(&self) -> Result<Box<dyn Instance>, RunError>;
}

/// A backend that takes one job at a time.
pub trait Instance: Send {
    /// Gives the backend a job. An error means that the backend cannot be run at all, and ends the run.
    fn call(&mut self, job: &JobCall) -> Result<Answer, RunError>;

    /// Returns what the backend printed during the last job. It may wait briefly for that to arrive.
    fn printed(&mut self) -> Printed {
        Printed::default()
    }

    /// Tells whether the last job went to the same process as the job before it, and so may have met that job's state.
    fn remembers_jobs(&self) -> bool {
        false
    }
}
