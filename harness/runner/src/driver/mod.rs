//! Calls a backend in one of three ways: in this process, as a command for each job, or as a worker.

mod in_process;
pub(crate) mod interface;
#[cfg(feature = "processes")]
mod processes;
mod stopwatch;

pub use in_process::InProcess;
pub use interface::{Answer, Driver, Instance, JobCall};
#[cfg(feature = "processes")]
pub use processes::{CommandDriver, WorkerDriver, end_all_processes};
