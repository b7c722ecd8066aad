//! Defines the interface between the runner and each way to call a backend.

use std::path::PathBuf;
use std::time::Duration;

use reshardcheck_case::Model;
use reshardcheck_report::Identity;

use crate::error::RunError;

/// One job, as a backend gets it.
pub struct JobCall<'a> {
    /// The case's id, which the backend must not learn.
    pub case: &'a str,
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

    /// Returns the last lines that the backend wrote to standard error during the last job. It may wait briefly for
    /// them.
    fn stderr(&mut self) -> String {
        String::new()
    }

    /// Tells whether the last job went to the same process as the job before it, and so may have met that job's state.
    fn remembers_jobs(&self) -> bool {
        false
    }
}
