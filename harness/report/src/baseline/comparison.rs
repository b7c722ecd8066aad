//! How a verdict stands to a baseline, and how it then shows to a test runner.

use std::fmt;

use reshardcheck_support::text::printable;

use crate::{CaseReport, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaselineComparison {
    AsExpected,
    /// The case is newer than the baseline, and does not fail.
    New,
    /// It fails the run.
    Deviates(Deviation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deviation {
    /// `None` if the case is newer than the baseline.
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

/// It displays as a headline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestResult {
    Passed,
    Unsupported,
    KnownFailure(Verdict),
    /// In a run without a baseline.
    Failed(Verdict),
    Deviates(Deviation),
}

impl TestResult {
    /// The failure of an id that the baseline has and the corpus has not.
    pub const UNKNOWN_ID: &str = "unknown id: the baseline names a case that does not exist";

    /// `comparison` is `None` without a baseline.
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
