//! Runs the chosen cases, several at a time.

pub(crate) mod interrupt;
mod pool;
mod queue;
mod recheck;

pub(crate) use queue::{Harvest, Schedule, Stoppage};
pub(crate) use recheck::Recheck;
