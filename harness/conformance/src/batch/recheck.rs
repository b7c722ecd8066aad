//! Runs failures again in new processes, to find those that come from state left by earlier jobs.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reshardcheck_report::{CaseReport, Report, group_failures};
use reshardcheck_runner::{Outcome, Reproduction, TestCase, reproduce};

use super::pool::work_through;
use crate::interrupt;
use crate::run::ConformanceRun;
use crate::selection::Selection;

/// This many failures are always run again. Each starts the backend anew, so the others are tried only while time
/// remains.
const ALWAYS: usize = 5;
/// The search may take this long, or as long as the run took if that is longer.
const LEAST_TIME: Duration = Duration::from_secs(15);

/// Maps a case's id to what it takes to see its failure again.
type Reproductions = BTreeMap<String, Reproduction>;

pub(super) struct Recheck {
    pub(super) run: Arc<ConformanceRun>,
    pub(super) selection: Arc<Selection>,
    pub(super) jobs: usize,
    pub(super) run_took: Duration,
    /// Whether every failure is shown with its rerun line, and not only the smallest of each group.
    pub(super) is_thorough: bool,
}

struct FailureToRecheck {
    id: String,
    earlier_jobs: Vec<String>,
    /// Whether this failure is tried even after the deadline.
    is_urgent: bool,
}

impl Recheck {
    /// Runs the smallest failure of each group again. If one of those depends on earlier jobs, it runs all the others
    /// too.
    pub(super) fn run(self, failures: &[&Outcome], report: &Report) -> Reproductions {
        let by_id: BTreeMap<&str, &Outcome> = failures
            .iter()
            .map(|&outcome| (&*outcome.report.id, outcome))
            .collect();
        let entries: Vec<_> = failures.iter().map(|outcome| &outcome.report).collect();
        let groups = group_failures(&entries, &report.cases);
        let smallest = groups.iter().map(|group| group.cases[0]);
        let others = groups.iter().flat_map(|group| &group.cases[1..]).copied();

        let failure = |(position, case): (usize, &CaseReport)| FailureToRecheck {
            id: case.id.clone(),
            earlier_jobs: by_id[&*case.id].earlier_jobs.clone(),
            is_urgent: position < ALWAYS,
        };
        let mut first: Vec<FailureToRecheck> =
            smallest.chain(others).enumerate().map(failure).collect();
        let rest = first.split_off(groups.len().max(ALWAYS).min(first.len()));

        let found = Arc::new(Mutex::new(Reproductions::new()));
        let filling = Arc::clone(&found);
        interrupt::unless_interrupted(move || self.try_in_turn(&first, &rest, &filling));
        std::mem::take(&mut *found.lock())
    }

    fn try_in_turn(
        &self,
        first: &[FailureToRecheck],
        rest: &[FailureToRecheck],
        found: &Mutex<Reproductions>,
    ) {
        let deadline = Instant::now() + self.run_took.max(LEAST_TIME);
        let try_one = |failure: &FailureToRecheck| {
            if !failure.is_urgent && Instant::now() > deadline {
                return ControlFlow::Break(());
            }
            if let Some(reproduction) = self.reproduce(failure, deadline) {
                found.lock().insert(failure.id.clone(), reproduction);
            }
            ControlFlow::Continue(())
        };
        // The verdicts stand without this search, so whatever goes wrong in it only ends it.
        work_through(first, self.jobs, try_one).ok();
        if self.is_thorough
            || found
                .lock()
                .values()
                .any(|found| *found != Reproduction::Alone)
        {
            work_through(rest, self.jobs, try_one).ok();
        }
    }

    fn reproduce(&self, failure: &FailureToRecheck, deadline: Instant) -> Option<Reproduction> {
        if failure.earlier_jobs.is_empty() {
            return Some(Reproduction::Alone);
        }
        let case = self.selection.case(&failure.id).ok()?;
        let prepared = self.run.prepare(&case).ok()?;
        let history = || {
            failure
                .earlier_jobs
                .iter()
                .filter_map(|id| self.job(id))
                .collect()
        };
        reproduce(self.run.runner(), &prepared.case, history, deadline).ok()
    }

    fn job(&self, id: &str) -> Option<Arc<TestCase>> {
        let case = self.selection.case(id).ok()?;
        if case.scratch_bytes() > 0 {
            return None;
        }
        Some(self.run.prepare(&case).ok()?.case)
    }
}
