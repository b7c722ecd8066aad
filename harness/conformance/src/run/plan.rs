//! The steps of a run, in order.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use reshardcheck_report::{Baseline, CaseReport, Flag, Incomplete, Report, Verdict};
use reshardcheck_runner::{Outcome, Reproduction, Runner};

use super::conclusion::Conclusion;
use super::rerun::{Audience, backend_flags, rerun_line};
use super::setup::Setup;
use crate::schedule::{Recheck, RunResults, Schedule};
use crate::selection::{Chosen, Criteria, Selection};

pub struct RunPlan {
    pub setup: Setup,
    pub criteria: Criteria,
    pub selection: Arc<Selection>,
    /// The jobs that a new process gets before each case.
    pub after: Vec<Chosen>,
    pub jobs: usize,
    /// Whether every failure is shown in full.
    pub verbose: bool,
    pub baseline: Option<BaselineUse>,
}

pub struct BaselineUse {
    pub path: PathBuf,
    /// As it was before the run.
    pub known: Baseline,
    pub is_to_be_updated: bool,
}

impl RunPlan {
    /// The room that the largest case will need.
    pub fn scratch_bytes(&self) -> u64 {
        let needs = self.selection.cases.iter().map(Chosen::scratch_bytes);
        needs.max().unwrap_or(0)
    }

    /// Whatever goes wrong, the verdicts so far are in the conclusion.
    pub fn run(
        &self,
        runner: Runner,
        observe: impl Fn(&Outcome) + Send + Sync + 'static,
    ) -> Conclusion {
        let runner = Arc::new(runner);
        let started = Instant::now();
        let schedule = Schedule {
            runner: Arc::clone(&runner),
            cases: self.selection.cases.clone(),
            after: self.after.clone(),
            jobs: self.jobs,
            observe: Box::new(observe),
        };
        let mut conclusion = self.conclude(&runner, schedule.run());
        if self.wants_recheck(&conclusion) {
            let recheck = Recheck {
                runner,
                selection: Arc::clone(&self.selection),
                jobs: self.jobs,
                run_took: started.elapsed(),
                is_thorough: self.verbose,
            };
            conclusion.reproductions =
                recheck.run(&conclusion.unexpected_failures(), &conclusion.report);
        }
        self.add_rerun_lines(&mut conclusion);
        conclusion
    }

    fn conclude(&self, runner: &Runner, results: RunResults) -> Conclusion {
        let RunResults { outcomes, stoppage } = results;
        let entries = outcomes.iter().map(|outcome| outcome.report.clone());
        let mut report = Report::new(runner.identity(), self.selection.digest, entries.collect());
        report.description = runner.description();
        report.backend_flags = Some(backend_flags(&self.setup));
        report.options = self.setup.terms.record();
        report.partition = self.selection.partition;
        report.broken = self.selection.broken.clone();
        report.incomplete = stoppage.as_ref().map(|stoppage| Incomplete {
            reason: stoppage.to_string(),
            cases_left: (self.selection.cases.len() - outcomes.len()) as u64,
        });
        let baseline = self
            .baseline
            .as_ref()
            .map(|baseline| baseline.known.clone());
        let unknown_ids = baseline
            .as_ref()
            .map(|known| known.unknown_ids(|id| self.selection.knows(id)));
        Conclusion {
            report,
            outcomes,
            reproductions: BTreeMap::new(),
            baseline,
            unknown_ids: unknown_ids.unwrap_or_default(),
            stoppage,
        }
    }

    fn wants_recheck(&self, conclusion: &Conclusion) -> bool {
        let is_recording = self
            .baseline
            .as_ref()
            .is_some_and(|baseline| baseline.is_to_be_updated);
        conclusion.stoppage.is_none()
            && conclusion.sign_of_not_running().is_none()
            && self.after.is_empty()
            && !is_recording
    }

    fn add_rerun_lines(&self, conclusion: &mut Conclusion) {
        for case in &mut conclusion.report.cases {
            if case.verdict == Verdict::Pass {
                continue;
            }
            let reproduction = conclusion.reproductions.get(&case.id);
            case.rerun = Some(self.rerun_line(case, reproduction, Audience::Anyone));
        }
    }

    pub fn rerun_line(
        &self,
        case: &CaseReport,
        reproduction: Option<&Reproduction>,
        audience: Audience,
    ) -> String {
        let mut flags = self.criteria.flags_for(&case.id, case.suite);
        flags.extend(self.after.iter().map(|job| Flag::new("--after", &job.id)));
        rerun_line(&self.setup, flags, reproduction, audience)
    }
}
