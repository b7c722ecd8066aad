//! Defines the outcome of a case, and the rules that turn a backend's answers into a verdict.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reshardcheck_case::Suite;
use reshardcheck_report::{CaseReport, Picture, Rejection, SkippedBy, Verdict};

use crate::case::TestCase;
use crate::driver::{Answer, Printed};
use crate::judge::Judgement;
use crate::snapshot::SourceChange;

/// A case's entry in the report, with the details that vary too much between runs to go into a report.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub report: CaseReport,
    /// The message, laid out for a terminal.
    pub lines: Vec<String>,
    pub printed: Printed,
    pub kept: Option<PathBuf>,
    /// The ids of the jobs that the same process had before this one. Only a failure records them.
    pub earlier_jobs: Vec<String>,
    /// Whether a backend that failed did finish the case or its control, and wrote something.
    pub wrote_output: bool,
    /// The tensor that the judge's first finding is about.
    failed_tensor: Option<String>,
}

impl Outcome {
    /// Starts a case's outcome, which is a pass until a fault is recorded.
    pub(crate) fn new(case: &TestCase) -> Self {
        let report = CaseReport {
            id: case.id().to_owned(),
            suite: case.suite,
            damaged: case.is_damaged(),
            features: case.features(),
            architecture: case.architecture().map(str::to_owned),
            verdict: Verdict::Pass,
            message: String::new(),
            description: case.description.clone(),
            elements: case.elements(),
            manifest_digest: case.record().expected_manifest_digest.clone(),
            outputs: BTreeMap::new(),
            diagnosis: Vec::new(),
            layout: None,
            picture: None,
            rejection: None,
            skipped_by: None,
            rerun: None,
        };
        Self {
            report,
            lines: Vec::new(),
            printed: Printed::default(),
            kept: None,
            earlier_jobs: Vec::new(),
            wrote_output: false,
            failed_tensor: None,
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.report.verdict
    }

    pub(crate) fn set_verdict(&mut self, verdict: Verdict, message: String) {
        self.report.verdict = verdict;
        self.report.skipped_by = None;
        self.lines = vec![message.clone()];
        self.report.message = message;
    }

    pub(crate) fn skip(&mut self, by: SkippedBy, reason: String) {
        self.set_verdict(Verdict::Unsupported, reason);
        self.report.skipped_by = Some(by);
    }

    pub(crate) fn record_judgement(&mut self, judgement: Judgement) {
        self.report.outputs = judgement.outputs;
        if let Some(findings) = judgement.findings {
            self.set_verdict(Verdict::Wrong, findings.message());
            self.lines = findings.lines();
            self.report.diagnosis = findings.diagnosis();
            self.report.picture = findings.picture();
            self.failed_tensor = findings.tensor().map(str::to_owned);
        }
    }

    /// Adds the picture of the case's layout, which only a report needs.
    pub fn add_layout_picture(&mut self, case: &TestCase) {
        let tensor = self
            .failed_tensor
            .as_deref()
            .or_else(|| case.damaged_tensor());
        self.report.layout = Picture::of_layout(case.record(), tensor);
    }

    /// Sets the verdict that follows from the backend's answer. For a sound case that it has done, the judge decides
    /// instead.
    pub(crate) fn record_answer(&mut self, case: &TestCase, answer: Answer) {
        match answer {
            Answer::Unsupported(reason) => self.skip(SkippedBy::Backend, reason),
            Answer::Crashed(how) => self.set_verdict(Verdict::Crashed, how),
            Answer::TimedOut => {
                let message = "it gave no answer within the time limit";
                self.set_verdict(Verdict::Timeout, message.to_owned());
            }
            Answer::Rejected { message, code } => {
                self.record_rejection(case, Rejection { message, code })
            }
            Answer::Done => {
                if let Some(expect) = &case.record().expect {
                    let message =
                        format!("it said done to a case that is damaged ({})", expect.detail);
                    self.set_verdict(Verdict::Accepted, message);
                }
            }
        }
    }

    fn record_rejection(&mut self, case: &TestCase, rejection: Rejection) {
        let said = &rejection.message;
        match (&case.record().expect, &rejection.code) {
            (None, _) => self.set_verdict(
                Verdict::Refused,
                format!("it rejected a valid case: {said}"),
            ),
            (Some(expect), Some(code)) if case.suite == Suite::Manifest && *code != expect.code => {
                let right = format!("{} ({})", expect.code, expect.detail);
                let message = format!("it gave the code {code}, not {right}: {said}");
                self.set_verdict(Verdict::Refused, message);
            }
            _ => {}
        }
        self.report.rejection = Some(rejection);
    }

    /// Records that the backend changed its source. That fails whatever it answered, as it may be a checkpoint's only
    /// copy.
    pub(crate) fn record_source_change(&mut self, change: &SourceChange) {
        let message = format!("it changed its source folder: {change}");
        if self.verdict().fails() {
            self.report.message += &format!(". Also: {message}");
            self.lines.push(format!("also: {message}"));
        } else {
            self.set_verdict(Verdict::Wrong, message);
        }
    }

    /// Tells whether the verdict on a damaged case counts only if the backend passes the case's control.
    pub(crate) fn depends_on_control(&self) -> bool {
        matches!(self.verdict(), Verdict::Pass | Verdict::Refused)
    }

    /// Cancels a rejection, because the backend did not pass the control beforehand.
    pub(crate) fn record_failed_control(&mut self, control: Outcome) {
        let CaseReport {
            id,
            verdict,
            message,
            ..
        } = control.report;
        if verdict == Verdict::Unsupported {
            let reason = format!("its control is unsupported: {message}");
            return self.skip(SkippedBy::Control, reason);
        }
        self.set_verdict(
            Verdict::Inconclusive,
            format!(
                "it rejected this case, but its verdict on the valid control, {id}, is {verdict}"
            ),
        );
        self.printed = control.printed;
        self.earlier_jobs = control.earlier_jobs;
        self.wrote_output = control.wrote_output;
    }

    /// Cancels a rejection, because the backend passed the control before it and fails the control after it.
    pub(crate) fn record_control_failing_afterwards(&mut self, control: Outcome) {
        let CaseReport {
            id,
            verdict,
            message,
            ..
        } = control.report;
        self.set_verdict(
            Verdict::Inconclusive,
            format!(
                "it rejected this case, and then no longer passed the valid control, {id} ({verdict}: {message})"
            ),
        );
        self.printed = control.printed;
        self.wrote_output = true;
    }
}
