//! Turns cases into pytest's items, and verdicts into their results.

use reshardcheck_report::{Baseline, TestResult, Verdict};
use reshardcheck_runner::Outcome;
use reshardcheck_support::text::{one_line, printable};
use serde::Serialize;

use crate::selection::SelectedCase;

#[derive(Serialize)]
pub(super) struct TestItem {
    id: String,
    /// The case's suite and its features.
    labels: Vec<String>,
    /// The case's verdict in the baseline, if that is a failure.
    known_failure: Option<Verdict>,
}

#[derive(Debug, Serialize)]
pub(super) struct ItemResult {
    status: ItemStatus,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum ItemStatus {
    Passed,
    Unsupported,
    KnownFailure,
    /// The case failed, and the failure goes into the baseline that is being updated.
    Recorded,
    /// The case passed, although the baseline says that it fails.
    UnexpectedPass,
    /// The case failed, and the backend's own exception shows the failure best.
    Raised,
    Failed,
}

impl TestItem {
    pub(super) fn of(case: &SelectedCase, baseline: Option<&Baseline>) -> Self {
        let expected = baseline.and_then(|baseline| baseline.expected(&case.id));
        let mut labels = vec![case.suite.to_string()];
        labels.extend(case.features.iter().cloned());
        Self {
            id: case.id.clone(),
            labels,
            known_failure: expected.filter(|verdict| verdict.fails()),
        }
    }

    /// Makes an item for an id that has no case to run.
    pub(super) fn bare(id: &str) -> Self {
        Self {
            id: id.to_owned(),
            labels: Vec::new(),
            known_failure: None,
        }
    }
}

impl ItemResult {
    pub(super) fn of(outcome: &Outcome, result: TestResult) -> Self {
        let case = &outcome.report;
        let status = match (result, case.verdict) {
            (TestResult::Passed, _) => ItemStatus::Passed,
            (TestResult::Unsupported, _) => ItemStatus::Unsupported,
            (TestResult::KnownFailure(_), _) => ItemStatus::KnownFailure,
            (TestResult::Deviates(how), Verdict::Pass)
                if how.expected.is_some_and(Verdict::fails) =>
            {
                ItemStatus::UnexpectedPass
            }
            (_, Verdict::Crashed | Verdict::Refused) => ItemStatus::Raised,
            _ => ItemStatus::Failed,
        };
        let text = match (status, &outcome.kept) {
            (ItemStatus::Unsupported, _) => one_line(&format!("{result}: {}", case.message)),
            (_, Some(kept)) => format!("{}\nkept: {}", result.explain(case), kept.display()),
            (_, None) => result.explain(case),
        };
        Self { status, text }
    }

    /// Returns an item's result during an update of the baseline, when no verdict fails its item.
    pub(super) fn recorded(outcome: &Outcome) -> Self {
        if !outcome.verdict().fails() {
            return Self::of(outcome, TestResult::of(outcome.verdict(), None));
        }
        Self {
            status: ItemStatus::Recorded,
            text: format!("recorded in the baseline: {}", outcome.verdict()),
        }
    }

    pub(super) fn failed(why: &str) -> Self {
        Self {
            status: ItemStatus::Failed,
            text: printable(why),
        }
    }
}
