//! A run as JUnit XML, for CI.

use std::collections::BTreeMap;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use reshardcheck_format::Error;
use reshardcheck_support::text::{one_line, printable};

use super::{CaseReport, Identity};
use crate::{Baseline, Outcome, TestResult};

/// With a baseline, a known failure is skipped and any deviation fails. `unknown` are its ids of no case.
pub fn to_junit(
    backend: &Identity,
    outcomes: &[Outcome],
    baseline: Option<&Baseline>,
    unknown: &[&str],
) -> Result<String, Error> {
    let mut suites: BTreeMap<String, Vec<TestCase>> = BTreeMap::new();
    for Outcome { report, stderr, .. } in outcomes {
        let mut case = TestCase::new(one_line(&report.id), status(report, baseline));
        case.set_classname(report.suite.to_string());
        if !stderr.is_empty() {
            case.set_system_err(printable(stderr));
        }
        suites
            .entry(report.suite.to_string())
            .or_default()
            .push(case);
    }
    for id in unknown {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        status.set_message(TestResult::UNKNOWN_ID);
        suites
            .entry("baseline".to_owned())
            .or_default()
            .push(TestCase::new(one_line(id), status));
    }
    let mut junit = quick_junit::Report::new(one_line(&backend.to_string()));
    for (name, cases) in suites {
        let mut suite = TestSuite::new(name);
        suite.add_test_cases(cases);
        junit.add_test_suite(suite);
    }
    junit
        .to_string()
        .map_err(|error| Error::Failed(format!("cannot write JUnit XML: {error}")))
}

fn status(report: &CaseReport, baseline: Option<&Baseline>) -> TestCaseStatus {
    let standing = baseline.map(|baseline| baseline.standing(&report.id, report.verdict));
    let (mut status, headline) = match TestResult::of(report.verdict, standing) {
        TestResult::Passed => return TestCaseStatus::success(),
        TestResult::Unsupported => (TestCaseStatus::skipped(), "unsupported".to_owned()),
        TestResult::KnownFailure(headline) => (TestCaseStatus::skipped(), headline),
        TestResult::Failed(headline) => (
            TestCaseStatus::non_success(NonSuccessKind::Failure),
            headline,
        ),
    };
    status.set_type(report.verdict.name()).set_message(one_line(
        format!("{headline}: {}", report.message).trim_end_matches(": "),
    ));
    if let Some(picture) = &report.picture {
        status.set_description(printable(&picture.to_text()));
    }
    status
}
