//! Runs the chosen cases, several at a time.

pub mod interrupt;
mod pool;
mod queue;
mod recheck;

pub use queue::{RunResults, Schedule, Stoppage};
pub use recheck::Recheck;
