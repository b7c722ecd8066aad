//! The flags that say how cases are scheduled, and the progress bar of a run.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};

use clap::Args;
use indicatif::ProgressBar;
use reshardcheck_runner::Outcome;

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

/// Returns a function that advances the bar with each outcome.
pub(crate) fn progress_on(bar: &ProgressBar) -> impl Fn(&Outcome) + Send + Sync + use<> {
    let bar = bar.clone();
    let failures = AtomicUsize::new(0);
    move |outcome| {
        if outcome.verdict().fails() {
            let failed = failures.fetch_add(1, Ordering::Relaxed) + 1;
            bar.set_message(format!("{failed} failed"));
        }
        bar.inc(1);
    }
}
