//! Runs the chosen cases, several at a time.

mod pool;
mod queue;
mod recheck;

pub(crate) use queue::{Harvest, Schedule, Stoppage};
pub(crate) use recheck::Recheck;
