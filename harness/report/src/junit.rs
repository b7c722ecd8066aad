//! Writes a run as JUnit XML, for CI systems.

use std::collections::BTreeMap;

use quick_junit::{NonSuccessKind, SerializeError, TestCaseStatus, TestSuite};
use reshardcheck_support::text::{one_line, printable};

use crate::baseline::{Baseline, TestResult};
use crate::{CaseReport, Report};

/// The input of a JUnit report. With a baseline, a known failure is a skipped test and any deviation is a failed one.
pub struct Junit<'a> {
    pub report: &'a Report,
    /// The backend's last lines on standard output, by case id.
    pub stdout: BTreeMap<&'a str, &'a str>,
    /// The backend's last lines on standard error, by case id.
    pub stderr: BTreeMap<&'a str, &'a str>,
    pub baseline: Option<&'a Baseline>,
    /// The ids in the baseline that name no case.
    pub unknown_ids: &'a [String],
}

impl Junit<'_> {
    pub fn to_xml(&self) -> Result<String, SerializeError> {
        let mut suites: BTreeMap<String, TestSuite> = BTreeMap::new();
        let mut add = |suite: &str, mut test: quick_junit::TestCase| {
            test.set_classname(suite);
            let entry = suites.entry(suite.to_owned());
            entry
                .or_insert_with(|| TestSuite::new(suite))
                .add_test_case(test);
        };
        for case in &self.report.cases {
            add(&case.suite.to_string(), self.test_of(case));
        }
        for id in self.unknown_ids {
            add(
                "baseline",
                problem(id, NonSuccessKind::Failure, TestResult::UNKNOWN_ID),
            );
        }
        for case in &self.report.broken {
            add(
                "broken",
                problem(&case.id, NonSuccessKind::Error, &case.message),
            );
        }
        if let Some(incomplete) = &self.report.incomplete {
            let message = format!("{} not run: {}", incomplete.cases_left, incomplete.reason);
            add(
                "run",
                problem("incomplete", NonSuccessKind::Error, &message),
            );
        }
        let mut junit = quick_junit::Report::new(one_line(&self.report.backend.to_string()));
        junit.add_test_suites(suites.into_values());
        junit.to_string()
    }

    fn test_of(&self, case: &CaseReport) -> quick_junit::TestCase {
        let mut test = quick_junit::TestCase::new(one_line(&case.id), self.status_of(case));
        let mut output = Vec::new();
        if let Some(stdout) = self.stdout.get(&*case.id).filter(|text| !text.is_empty()) {
            output.push(stdout.to_string());
        }
        if let Some(rejection) = &case.rejection {
            output.push(format!("rejected: {}", rejection.message));
        }
        if !output.is_empty() {
            test.set_system_out(printable(&output.join("\n")));
        }
        if let Some(stderr) = self.stderr.get(&*case.id).filter(|text| !text.is_empty()) {
            test.set_system_err(printable(stderr));
        }
        test
    }

    fn status_of(&self, case: &CaseReport) -> TestCaseStatus {
        let comparison = self
            .baseline
            .map(|baseline| baseline.comparison(&case.id, case.verdict));
        let result = TestResult::of(case.verdict, comparison);
        let mut status = match result {
            TestResult::Passed => return TestCaseStatus::success(),
            TestResult::Unsupported | TestResult::KnownFailure(_) => TestCaseStatus::skipped(),
            TestResult::Failed(_) | TestResult::Deviates(_) => {
                TestCaseStatus::non_success(NonSuccessKind::Failure)
            }
        };
        status.set_type(case.verdict.name());
        status.set_message(one_line(&result.headline(case)));
        // Many CI systems show the text of a failure, and not its `message` attribute.
        if case.verdict.fails() || matches!(result, TestResult::Deviates(_)) {
            let mut text = result.explain(case);
            if let Some(command) = &case.rerun {
                text += &format!("\nrerun: {}", printable(command));
            }
            status.set_description(text);
        }
        status
    }
}

fn problem(name: &str, kind: NonSuccessKind, message: &str) -> quick_junit::TestCase {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_message(one_line(message));
    status.set_description(printable(message));
    quick_junit::TestCase::new(one_line(name), status)
}
