//! Shows the progress of a run on standard error.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use reshardcheck_conformance::run::BackendSetup;
use reshardcheck_report::SkippedBy;
use reshardcheck_runner::Outcome;

use crate::cli::console::print_notice;

/// A Python command that takes longer than this for each case is probably spending the time on imports.
const SLOW_CASE: Duration = Duration::from_millis(500);

pub(crate) struct Progress {
    bar: ProgressBar,
    started: Instant,
    jobs: usize,
    calls: AtomicUsize,
    failures: AtomicUsize,
    may_suggest_warm: AtomicBool,
}

impl Progress {
    /// `jobs` is the number of cases that run at once.
    pub(crate) fn new(bar: &ProgressBar, setup: &BackendSetup, cases: usize, jobs: usize) -> Self {
        Self {
            bar: bar.clone(),
            started: Instant::now(),
            jobs,
            calls: AtomicUsize::new(0),
            failures: AtomicUsize::new(0),
            may_suggest_warm: AtomicBool::new(cases > 1 && setup.could_be_warmed()),
        }
    }

    pub(crate) fn advance(&self, outcome: &Outcome) {
        if outcome.verdict().fails() {
            let failed = self.failures.fetch_add(1, Ordering::Relaxed) + 1;
            self.bar.set_message(format!("{failed} failed"));
        }
        self.bar.inc(1);
        if !matches!(
            outcome.report.skipped_by,
            Some(SkippedBy::Format | SkippedBy::System)
        ) {
            self.suggest_warm_if_slow();
        }
    }

    fn suggest_warm_if_slow(&self) {
        let calls = self.calls.fetch_add(1, Ordering::Relaxed) + 1;
        let each = self.started.elapsed() / calls.div_ceil(self.jobs) as u32;
        if each > SLOW_CASE && self.may_suggest_warm.swap(false, Ordering::Relaxed) {
            let advice = format!(
                "each case starts Python anew, and takes about {:.1} s; with --warm its imports are done only once",
                each.as_secs_f64()
            );
            self.bar.suspend(|| print_notice("note", &advice));
        }
    }
}
