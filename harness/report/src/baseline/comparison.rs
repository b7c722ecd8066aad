//! Compares a verdict with a baseline, and says how a test runner should show the result.

use std::fmt;

use reshardcheck_support::text::printable;

use crate::{CaseReport, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaselineComparison {
    AsExpected,
    /// The case is newer than the baseline, and does not fail.
    New,
    /// The verdict differs from the baseline, which fails the run.
    Deviates(Deviation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deviation {
    /// The verdict that the baseline expects. It is `None` if the case is newer than the baseline.
    pub expected: Option<Verdict>,
    pub found: Verdict,
}

impl fmt::Display for Deviation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = self.found;
        match (self.expected, found) {
            (None, _) => write!(formatter, "new case, not in the baseline yet: {found}"),
            (Some(expected), Verdict::Pass) => {
                write!(formatter, "unexpected pass: the baseline says {expected}")
            }
            (Some(Verdict::Pass), Verdict::Unsupported) => {
                write!(formatter, "a pass became unsupported")
            }
            (Some(Verdict::Pass), _) => write!(formatter, "new failure: {found}"),
            (Some(expected), _) => write!(formatter, "changed verdict: {expected} became {found}"),
        }
    }
}

/// Says how a test runner should show a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestResult {
    Passed,
    Unsupported,
    KnownFailure(Verdict),
    /// The case failed in a run that has no baseline.
    Failed(Verdict),
    Deviates(Deviation),
}

impl TestResult {
    /// The message of the failed test for an id that is in the baseline but not in the corpus.
    pub const UNKNOWN_ID: &str = "unknown id: the baseline names a case that does not exist";

    /// Decides how to show a verdict. `comparison` is `None` if the run has no baseline.
    pub fn of(verdict: Verdict, comparison: Option<BaselineComparison>) -> Self {
        match (comparison, verdict) {
            (Some(BaselineComparison::Deviates(how)), _) => Self::Deviates(how),
            (_, Verdict::Pass) => Self::Passed,
            (_, Verdict::Unsupported) => Self::Unsupported,
            (Some(_), _) => Self::KnownFailure(verdict),
            (None, _) => Self::Failed(verdict),
        }
    }

    /// Returns this result in words, followed by the case's message if it has one.
    pub fn headline(self, case: &CaseReport) -> String {
        if case.message.is_empty() {
            self.to_string()
        } else {
            format!("{self}: {}", case.message)
        }
    }

    /// Returns the text of a failed test: the headline, what the case is about, and where the output is wrong.
    pub fn explain(self, case: &CaseReport) -> String {
        let mut lines = vec![self.headline(case)];
        lines.extend(case.description.clone());
        lines.extend(case.picture.as_ref().map(|picture| picture.to_text()));
        printable(&lines.join("\n"))
    }
}

impl fmt::Display for TestResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => Verdict::Pass.fmt(formatter),
            Self::Unsupported => Verdict::Unsupported.fmt(formatter),
            Self::KnownFailure(verdict) => write!(formatter, "known failure: {verdict}"),
            Self::Failed(verdict) => verdict.fmt(formatter),
            Self::Deviates(how) => how.fmt(formatter),
        }
    }
}
