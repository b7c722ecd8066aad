//! Runs each selected case, and keeps every verdict however the run ends.

use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::ThreadPoolBuildError;
use reshardcheck_report::TestResult;
use reshardcheck_runner::{Outcome, RunError, TestCase};

use super::pool::work_through;
use crate::interrupt;
use crate::run::{ConformanceRun, ProcessChoice};
use crate::selection::SelectedCase;

/// A case with more bytes of tensors than this runs alone, so that it has the machine and its disk to itself.
const RUN_ALONE_BYTES: u64 = 256 << 20;

pub(super) struct Schedule {
    pub(super) run: Arc<ConformanceRun>,
    pub(super) cases: Vec<SelectedCase>,
    /// If this list is not empty, each case gets a new process, which is given these jobs first.
    pub(super) after: Vec<SelectedCase>,
    pub(super) jobs: usize,
    pub(super) fail_fast: bool,
    /// This function is called with each outcome as soon as it is known.
    pub(super) observe: Box<dyn Fn(&Outcome) + Send + Sync>,
}

/// The outcomes that a schedule has produced.
#[derive(Default)]
pub(super) struct RunResults {
    /// The outcomes, sorted by case id.
    pub(super) outcomes: Vec<Outcome>,
    /// Why the run stopped before every case had an outcome.
    pub(super) early_stop: Option<EarlyStop>,
}

#[derive(Debug, thiserror::Error)]
pub enum EarlyStop {
    #[error("the run was interrupted")]
    Interrupted,
    #[error("--fail-fast stopped the run at its first failure")]
    FirstFailure,
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("cannot start threads: {0}")]
    Threads(#[from] ThreadPoolBuildError),
}

impl Schedule {
    /// Runs the cases. The first error stops the run, and so does an interrupt.
    pub(super) fn run(self) -> RunResults {
        let count = self.cases.len();
        let shared = Arc::new(Mutex::new(RunResults::default()));
        let filling = Arc::clone(&shared);
        let ended = interrupt::unless_interrupted(move || self.run_all(&filling));
        let mut results = std::mem::take(&mut *shared.lock());
        match ended {
            None => results.early_stop = Some(EarlyStop::Interrupted),
            Some(Err(early_stop)) => results.early_stop = Some(early_stop),
            // The first failure may have been among the last cases, and then nothing was left out.
            Some(Ok(())) if results.outcomes.len() == count => results.early_stop = None,
            Some(Ok(())) => {}
        }
        results
            .outcomes
            .sort_by(|a, b| a.report.id.cmp(&b.report.id));
        results
    }

    fn run_all(&self, results: &Mutex<RunResults>) -> Result<(), EarlyStop> {
        let prepare = |job: &SelectedCase| self.run.prepare(job);
        let prepared: Vec<_> = self.after.iter().map(prepare).collect::<Result<_, _>>()?;
        let earlier: Vec<_> = prepared.iter().map(|job| Arc::clone(&job.case)).collect();
        let mut cases: Vec<&SelectedCase> = self.cases.iter().collect();
        // Sound cases go first, so that no thread waits for a control that another is running.
        cases.sort_by_key(|case| case.is_damaged());
        let largest: Vec<_> = cases
            .extract_if(.., |case| case.tensor_bytes() > RUN_ALONE_BYTES)
            .collect();
        // These go first and one at a time, while the process is still small. A run that stops at its first failure
        // is better served by a small case.
        let needs_room = |case: &mut &SelectedCase| !self.fail_fast && case.takes_much_memory();
        let large: Vec<_> = cases.extract_if(.., needs_room).collect();

        let run_one = |case: &&SelectedCase| self.record(self.outcome_of(case, &earlier), results);
        for (group, threads) in [(large, 1), (cases, self.jobs), (largest, 1)] {
            if results.lock().early_stop.is_none() {
                work_through(&group, threads, run_one)?;
            }
        }
        self.run.runner().stop_idle_backends();
        Ok(())
    }

    fn outcome_of(
        &self,
        case: &SelectedCase,
        earlier: &[Arc<TestCase>],
    ) -> Result<Outcome, RunError> {
        let prepared = self.run.prepare(case)?;
        let process = if earlier.is_empty() {
            ProcessChoice::Any
        } else {
            ProcessChoice::NewAfter(earlier)
        };
        let mut outcome = self.run.judge(&prepared, process)?;
        outcome.add_layout_picture(&prepared.case);
        Ok(outcome)
    }

    fn record(
        &self,
        outcome: Result<Outcome, RunError>,
        results: &Mutex<RunResults>,
    ) -> ControlFlow<()> {
        // The signal may have reached the backend too, so what it did since is no verdict.
        if interrupt::is_pending() {
            return ControlFlow::Break(());
        }
        match outcome {
            Ok(outcome) => {
                (self.observe)(&outcome);
                let result = self.run.test_result(&outcome.report);
                let mut results = results.lock();
                results.outcomes.push(outcome);
                if self.fail_fast
                    && matches!(result, TestResult::Failed(_) | TestResult::Deviates(_))
                {
                    results.early_stop.get_or_insert(EarlyStop::FirstFailure);
                    return ControlFlow::Break(());
                }
                ControlFlow::Continue(())
            }
            Err(error) => {
                results.lock().early_stop.get_or_insert(error.into());
                ControlFlow::Break(())
            }
        }
    }
}
