//! Gives each case its turn, and keeps every verdict however the run ends.

use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::ThreadPoolBuildError;
use reshardcheck_runner::{Outcome, RunError, Runner, TestCase};

use super::interrupt;
use super::pool::work_through;
use crate::selection::Chosen;

/// A case of more has the machine and its disk to itself.
const SOLITARY_BYTES: u64 = 256 << 20;

pub struct Schedule {
    pub runner: Arc<Runner>,
    pub cases: Vec<Chosen>,
    /// If there are any, each case gets a new process, which is given these jobs first.
    pub after: Vec<Chosen>,
    pub jobs: usize,
    /// Told of each outcome as it comes.
    pub observe: Box<dyn Fn(&Outcome) + Send + Sync>,
}

/// What a run came to.
#[derive(Default)]
pub struct RunResults {
    /// Sorted by id.
    pub outcomes: Vec<Outcome>,
    /// Why some cases have none.
    pub stoppage: Option<Stoppage>,
}

#[derive(Debug, thiserror::Error)]
pub enum Stoppage {
    #[error("the run was interrupted")]
    Interrupted,
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("cannot start threads: {0}")]
    Threads(#[from] ThreadPoolBuildError),
}

impl Schedule {
    /// The first error stops the run, and so does an interrupt.
    pub fn run(self) -> RunResults {
        let shared = Arc::new(Mutex::new(RunResults::default()));
        let filling = Arc::clone(&shared);
        let ended = interrupt::unless_interrupted(move || self.fill(&filling));
        let mut results = std::mem::take(&mut *shared.lock());
        match ended {
            None => results.stoppage = Some(Stoppage::Interrupted),
            Some(Err(stoppage)) => results.stoppage = Some(stoppage),
            Some(Ok(())) => {}
        }
        results
            .outcomes
            .sort_by(|a, b| a.report.id.cmp(&b.report.id));
        results
    }

    fn fill(&self, results: &Mutex<RunResults>) -> Result<(), Stoppage> {
        let prepare = |job: &Chosen| job.prepare(self.runner.scratch());
        let prepared: Vec<_> = self.after.iter().map(prepare).collect::<Result<_, _>>()?;
        let earlier: Vec<_> = prepared.iter().map(|job| Arc::clone(&job.case)).collect();
        let (solitary, mut shared): (Vec<&Chosen>, Vec<&Chosen>) = self
            .cases
            .iter()
            .partition(|case| case.tensor_bytes() > SOLITARY_BYTES);
        // Sound cases go first, so that no thread waits for a control that another is running.
        shared.sort_by_key(|case| case.is_damaged());

        let take_turn = |case: &&Chosen| self.record(self.outcome_of(case, &earlier), results);
        work_through(&shared, self.jobs, take_turn)?;
        if results.lock().stoppage.is_none() {
            work_through(&solitary, 1, take_turn)?;
        }
        self.runner.dismiss_idle();
        Ok(())
    }

    fn outcome_of(&self, chosen: &Chosen, earlier: &[Arc<TestCase>]) -> Result<Outcome, RunError> {
        let prepared = chosen.prepare(self.runner.scratch())?;
        let mut outcome = match earlier {
            [] => self.runner.run(&prepared.case)?,
            _ => self.runner.run_after(earlier, &prepared.case)?,
        };
        outcome.illustrate(&prepared.case);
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
                results.lock().outcomes.push(outcome);
                ControlFlow::Continue(())
            }
            Err(error) => {
                results.lock().stoppage.get_or_insert(error.into());
                ControlFlow::Break(())
            }
        }
    }
}
