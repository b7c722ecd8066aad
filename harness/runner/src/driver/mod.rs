//! Calls a backend in this process, as a command for each job, as a fork of a warm Python, or as a worker.

mod in_process;
pub(crate) mod interface;
#[cfg(feature = "processes")]
mod processes;
mod stopwatch;

pub use in_process::InProcess;
pub use interface::{Answer, Driver, Instance, JobCall, Printed};
#[cfg(feature = "processes")]
pub use processes::{
    CommandDriver, NotWarmable, PythonCommand, WarmDriver, WorkerDriver, end_all_processes,
};
