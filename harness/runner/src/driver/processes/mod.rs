//! Calls backends that run in processes of their own.

mod command;
mod connection;
mod group;
mod output_tail;
mod worker;

pub use command::CommandDriver;
pub use group::end_all_processes;
pub use worker::WorkerDriver;
