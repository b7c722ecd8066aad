//! The steps of the `run` command, in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use reshardcheck_report::{CaseReport, Flag, Incomplete, Report, Verdict};
use reshardcheck_runner::{Outcome, Reproduction, Runner};

use super::recheck::Recheck;
use super::results::{BaselineUpdate, BatchResults};
use super::schedule::{RunResults, Schedule};
use crate::run::{
    BackendSetup, BaselineFile, ConformanceRun, RunExtent, SetupError, ShownIn, backend_flags,
    rerun_line,
};
use crate::selection::{Criteria, SelectedCase, Selection};

pub struct BatchPlan {
    pub setup: BackendSetup,
    pub criteria: Criteria,
    pub selection: Arc<Selection>,
    /// The jobs that a new process gets before each case.
    pub after: Vec<SelectedCase>,
    /// How many cases run at once.
    pub jobs: usize,
    /// Whether every failure is shown in full.
    pub verbose: bool,
    /// Whether the run stops at the first failure that the baseline does not list.
    pub fail_fast: bool,
}

impl BatchPlan {
    /// Starts the backend.
    pub fn start(&self, baseline: Option<BaselineFile>) -> Result<ConformanceRun, SetupError> {
        let runner = self.setup.start(self.selection.scratch_bytes())?;
        Ok(ConformanceRun::new(
            self.selection.corpus(),
            runner,
            baseline,
        ))
    }

    /// Runs the cases, and calls `observe` with each outcome. Whatever goes wrong, the results have the verdicts so far.
    pub fn run(
        &self,
        run: ConformanceRun,
        observe: impl Fn(&Outcome) + Send + Sync + 'static,
    ) -> BatchResults {
        let run = Arc::new(run);
        let started = Instant::now();
        let schedule = Schedule {
            run: Arc::clone(&run),
            cases: self.selection.cases.clone(),
            after: self.after.clone(),
            jobs: self.jobs,
            fail_fast: self.fail_fast,
            observe: Box::new(observe),
        };
        let mut results = self.finish(&run, schedule.run());
        if self.wants_recheck(&results) {
            let recheck = Recheck {
                run,
                selection: Arc::clone(&self.selection),
                jobs: self.jobs,
                run_took: started.elapsed(),
                is_thorough: self.verbose,
            };
            results.reproductions = recheck.run(&results.unexpected_failures(), &results.report);
        }
        self.add_rerun_lines(&mut results);
        results
    }

    fn finish(&self, run: &ConformanceRun, mut scheduled: RunResults) -> BatchResults {
        let report = self.report(run.runner(), &mut scheduled);
        let update_was_asked = run.is_updating_baseline();
        let mut unknown_ids = run.unknown_baseline_ids();
        let mut finish_error = None;
        if scheduled.early_stop.is_none() && report.broken.is_empty() {
            finish_error = run.finish(RunExtent::Whole).err();
        }
        let baseline_update = if !update_was_asked {
            BaselineUpdate::NotAsked
        } else if run.is_updating_baseline() {
            BaselineUpdate::Skipped
        } else {
            BaselineUpdate::Written {
                unknown_ids: std::mem::take(&mut unknown_ids),
            }
        };
        BatchResults {
            report,
            outcomes: scheduled.outcomes,
            reproductions: BTreeMap::new(),
            baseline: run.baseline(),
            baseline_update,
            unknown_ids,
            early_stop: scheduled.early_stop,
            finish_error,
        }
    }

    /// Moves the digests of the outputs into the report. They take many megabytes, and nothing else reads them.
    fn report(&self, runner: &Runner, scheduled: &mut RunResults) -> Report {
        let cases = scheduled.outcomes.iter_mut().map(|outcome| CaseReport {
            outputs: std::mem::take(&mut outcome.report.outputs),
            ..outcome.report.clone()
        });
        let mut report = Report::new(runner.identity(), self.selection.digest, cases.collect());
        report.description = runner.description();
        report.backend_flags = backend_flags(&self.setup);
        report.options = self.setup.converter.record();
        report.partition = self.selection.partition;
        report.broken = self.selection.broken.clone();
        if let Some(early_stop) = &scheduled.early_stop {
            report.incomplete = Some(Incomplete {
                reason: early_stop.to_string(),
                cases_left: (self.selection.cases.len() - scheduled.outcomes.len()) as u64,
            });
        }
        report
    }

    fn wants_recheck(&self, results: &BatchResults) -> bool {
        results.stopped_by_trouble().is_none()
            && results.failure_if_nothing_runs().is_none()
            && self.after.is_empty()
            && matches!(results.baseline_update, BaselineUpdate::NotAsked)
    }

    fn add_rerun_lines(&self, results: &mut BatchResults) {
        for case in &mut results.report.cases {
            if case.verdict == Verdict::Pass {
                continue;
            }
            let reproduction = results.reproductions.get(&case.id);
            case.rerun = Some(self.rerun_line(case, reproduction, ShownIn::Report));
        }
    }

    pub fn rerun_line(
        &self,
        case: &CaseReport,
        reproduction: Option<&Reproduction>,
        shown_in: ShownIn,
    ) -> String {
        let mut flags = self.criteria.flags_for(&case.id, case.suite);
        flags.extend(self.after.iter().map(|job| Flag::new("--after", &job.id)));
        rerun_line(&self.setup, flags, reproduction, shown_in)
    }
}
