//! The three ways to call a backend: in this process, as a command for each job, and as a worker.

mod command;
mod in_process;
mod process;
mod worker;

use std::path::Path;
use std::time::Duration;

pub use command::CommandDriver;
pub use in_process::InProcess;
pub use process::end_all_processes;
use reshardcheck_format::Error;
pub use worker::WorkerDriver;

use crate::report::Identity;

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

pub struct Call {
    pub(crate) answer: Answer,
    /// Gives the backend's last lines on standard error. It may wait a moment, so it is for failures only.
    pub(crate) stderr: Box<dyn FnOnce() -> String>,
}

pub trait Driver: Send + Sync {
    fn identity(&self) -> Identity;

    /// An error means that the backend cannot be run at all, and ends the run.
    fn call(&self, source: &Path, output: &Path, timeout: Duration) -> Result<Call, Error>;
}
