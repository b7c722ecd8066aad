//! Calls backends that run in processes of their own.

mod command;
mod connection;
mod group;
mod output_tail;
mod placeholders;
mod python_command;
mod warm;
mod worker;

pub use command::CommandDriver;
pub use group::end_all_processes;
pub use python_command::{NotWarmable, PythonCommand};
pub use warm::WarmDriver;
pub use worker::WorkerDriver;
