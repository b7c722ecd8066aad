//! The flags that say how cases are scheduled.

use std::num::NonZeroUsize;

use clap::Args;

/// The default is at most this many jobs, however many cores there are, because each worker may hold a large library.
const DEFAULT_JOBS: usize = 8;

#[derive(Args)]
pub(crate) struct ScheduleFlags {
    /// Run this many cases at once [default: one for each core, up to 8]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Start a new process for each case, and give it the case ID first. May be repeated
    #[arg(long, value_name = "ID")]
    pub(crate) after: Vec<String>,
    /// Stop at the first failure that the baseline does not list
    #[arg(long, short = 'x', conflicts_with = "update_baseline")]
    pub(crate) fail_fast: bool,
}

impl ScheduleFlags {
    pub(crate) fn jobs(&self, is_traced: bool) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // A trace of several workers at once cannot be read.
        let default = if is_traced {
            1
        } else {
            cores.min(DEFAULT_JOBS)
        };
        self.jobs.map_or(default, usize::from)
    }
}
