//! What a run has shown.

use std::collections::BTreeMap;
use std::path::Path;

use reshardcheck_report::{Baseline, BaselineError, CaseReport, Junit, Report, Standing, Verdict};
use reshardcheck_runner::{Outcome, Reproduction};

use crate::schedule::Stoppage;

pub struct Conclusion {
    pub report: Report,
    /// In the order of the report's cases.
    pub outcomes: Vec<Outcome>,
    /// Of the failures that were run again, by id.
    pub reproductions: BTreeMap<String, Reproduction>,
    pub baseline: Option<Baseline>,
    /// The baseline's ids of no case.
    pub unknown_ids: Vec<String>,
    pub stoppage: Option<Stoppage>,
}

/// Whether the run did its job, and so whether its verdicts are all that there is to say.
#[derive(Debug, PartialEq)]
pub enum Completeness {
    Complete,
    Stopped,
    HasBrokenCases,
    /// Every case is unsupported.
    Empty,
}

impl Conclusion {
    pub fn completeness(&self) -> Completeness {
        let cases = self.report.cases.len();
        if self.stoppage.is_some() {
            Completeness::Stopped
        } else if !self.report.broken.is_empty() {
            Completeness::HasBrokenCases
        } else if cases > 0 && self.report.count(Verdict::Unsupported) == cases {
            Completeness::Empty
        } else {
            Completeness::Complete
        }
    }

    /// Updates the baseline's file, and holds the run to what it then says.
    pub fn record_in(&mut self, baseline: &Path) -> Result<(), BaselineError> {
        self.baseline = Some(Baseline::update(baseline, &self.report.cases)?);
        self.unknown_ids.clear();
        Ok(())
    }

    /// `None` without a baseline.
    pub fn standing(&self, case: &CaseReport) -> Option<Standing> {
        Some(self.baseline.as_ref()?.standing(&case.id, case.verdict))
    }

    pub fn unexpected_failures(&self) -> Vec<&Outcome> {
        let is_unexpected = |outcome: &&Outcome| {
            outcome.verdict().fails()
                && self.standing(&outcome.report) != Some(Standing::AsExpected)
        };
        self.outcomes.iter().filter(is_unexpected).collect()
    }

    pub fn deviations(&self) -> usize {
        let deviates =
            |case: &&CaseReport| matches!(self.standing(case), Some(Standing::Deviates(_)));
        self.report.cases.iter().filter(deviates).count() + self.unknown_ids.len()
    }

    pub fn has_finding(&self) -> bool {
        self.deviations() > 0 || !self.unexpected_failures().is_empty()
    }

    /// If the backend has not got to the end of any sound case: the smallest failure that shows it.
    pub fn sign_of_not_running(&self) -> Option<&Outcome> {
        let has_run =
            |outcome: &Outcome| outcome.verdict() == Verdict::Pass || outcome.has_shown_life;
        if self.outcomes.iter().any(has_run) {
            return None;
        }
        let is_sign = |outcome: &&Outcome| match outcome.verdict() {
            Verdict::Inconclusive => true,
            verdict => verdict.fails() && !outcome.report.is_damaged(),
        };
        let signs = self.outcomes.iter().filter(is_sign);
        signs.min_by_key(|outcome| {
            let case = &outcome.report;
            (case.is_damaged(), outcome.stderr.is_empty(), case.elements)
        })
    }

    pub fn junit(&self) -> Junit<'_> {
        let outcomes = self.outcomes.iter();
        Junit {
            report: &self.report,
            stderr: outcomes
                .map(|outcome| (&*outcome.report.id, &*outcome.stderr))
                .collect(),
            baseline: self.baseline.as_ref(),
            unknown_ids: &self.unknown_ids,
        }
    }
}
