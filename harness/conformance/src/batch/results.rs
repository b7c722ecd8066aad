//! The results of a run of many cases.

use std::collections::BTreeMap;

use reshardcheck_report::{Baseline, BaselineComparison, CaseReport, Junit, Report, Verdict};
use reshardcheck_runner::{Outcome, Reproduction};

use super::schedule::EarlyStop;
use crate::run::FinishError;

pub struct BatchResults {
    pub report: Report,
    /// The outcomes, in the order of the report's cases.
    pub outcomes: Vec<Outcome>,
    /// What it takes to see each failure again, by case id. Only some failures are tried.
    pub reproductions: BTreeMap<String, Reproduction>,
    /// The baseline as it is after the run, and so with any update.
    pub baseline: Option<Baseline>,
    pub baseline_update: BaselineUpdate,
    /// The ids in the baseline that name no case.
    pub unknown_ids: Vec<String>,
    /// Why the run stopped before every case had an outcome.
    pub early_stop: Option<EarlyStop>,
    /// Why a run that gave every case an outcome has still not done its job.
    pub finish_error: Option<FinishError>,
}

pub enum BaselineUpdate {
    NotAsked,
    /// The run did not do its job, so the file was left as it was.
    Skipped,
    /// The file was rewritten. It keeps the lines of these ids, although they name no case.
    Written {
        unknown_ids: Vec<String>,
    },
}

impl BatchResults {
    /// Tells whether the run did its job, so that its verdicts are all that there is to say.
    pub fn is_complete(&self) -> bool {
        self.early_stop.is_none() && self.finish_error.is_none() && self.report.broken.is_empty()
    }

    /// Returns why the run stopped early, unless the user had asked it to stop at a failure.
    pub fn stopped_by_trouble(&self) -> Option<&EarlyStop> {
        self.early_stop
            .as_ref()
            .filter(|stop| !matches!(stop, EarlyStop::FirstFailure))
    }

    /// Compares a case's verdict with the baseline, if the run has one.
    pub fn comparison(&self, case: &CaseReport) -> Option<BaselineComparison> {
        Some(self.baseline.as_ref()?.comparison(&case.id, case.verdict))
    }

    pub fn unexpected_failures(&self) -> Vec<&Outcome> {
        let is_unexpected = |outcome: &&Outcome| {
            outcome.verdict().fails()
                && self.comparison(&outcome.report) != Some(BaselineComparison::AsExpected)
        };
        self.outcomes.iter().filter(is_unexpected).collect()
    }

    pub fn deviations(&self) -> usize {
        let deviates = |case: &&CaseReport| {
            matches!(self.comparison(case), Some(BaselineComparison::Deviates(_)))
        };
        self.report.cases.iter().filter(deviates).count() + self.unknown_ids.len()
    }

    pub fn has_finding(&self) -> bool {
        self.deviations() > 0 || !self.unexpected_failures().is_empty()
    }

    /// Returns the smallest failure if the backend has finished no sound case, which suggests that it cannot run at
    /// all.
    pub fn failure_if_nothing_runs(&self) -> Option<&Outcome> {
        let has_run =
            |outcome: &Outcome| outcome.verdict() == Verdict::Pass || outcome.wrote_output;
        // After --fail-fast, the cases that the backend would have finished have not been tried.
        if self.outcomes.iter().any(has_run)
            || matches!(self.early_stop, Some(EarlyStop::FirstFailure))
        {
            return None;
        }
        let is_sign = |outcome: &&Outcome| match outcome.verdict() {
            Verdict::Inconclusive => true,
            verdict => verdict.fails() && !outcome.report.damaged,
        };
        let signs = self.outcomes.iter().filter(is_sign);
        signs.min_by_key(|outcome| {
            let case = &outcome.report;
            (case.damaged, outcome.printed.is_empty(), case.elements)
        })
    }

    pub fn junit(&self) -> Junit<'_> {
        let outcomes = self.outcomes.iter();
        Junit {
            report: &self.report,
            stdout: outcomes
                .clone()
                .map(|outcome| (&*outcome.report.id, &*outcome.printed.stdout))
                .collect(),
            stderr: outcomes
                .map(|outcome| (&*outcome.report.id, &*outcome.printed.stderr))
                .collect(),
            baseline: self.baseline.as_ref(),
            unknown_ids: &self.unknown_ids,
        }
    }
}
