//! What came of a case, and the rules that turn a backend's answers into a verdict.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reshardcheck_case::Suite;
use reshardcheck_report::{CaseReport, Picture, Rejection, SkippedBy, Verdict};

use crate::case::TestCase;
use crate::driver::Answer;
use crate::judge::Judgement;
use crate::snapshot::SourceChange;

/// A case's entry in the report, and what is too changeable to go there.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub report: CaseReport,
    /// The message, laid out for a terminal.
    pub lines: Vec<String>,
    pub stderr: String,
    pub kept: Option<PathBuf>,
    /// Of a failure: the ids of the jobs that the same process had before.
    pub earlier_jobs: Vec<String>,
    /// Of a failure: whether the backend did get to the end of the case or its control, and wrote something.
    pub wrote_output: bool,
}

impl Outcome {
    /// A pass, until something is found.
    pub(crate) fn new(case: &TestCase) -> Self {
        let report = CaseReport {
            id: case.id().to_owned(),
            suite: case.suite,
            damaged: case.is_damaged(),
            features: case.features(),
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
            stderr: String::new(),
            kept: None,
            earlier_jobs: Vec::new(),
            wrote_output: false,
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
        }
    }

    /// Adds the picture of the case's layout, which only a report needs.
    pub fn add_layout_picture(&mut self, case: &TestCase) {
        self.report.layout = Picture::of_layout(case.record());
    }

    /// Rules on what the backend said. That it has done a sound case says nothing yet.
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

    /// Whatever a backend answers, it must not touch what may be the only copy of a checkpoint.
    pub(crate) fn record_source_change(&mut self, change: &SourceChange) {
        let message = format!("it changed its source folder: {change}");
        if self.verdict().fails() {
            self.report.message += &format!(". Also: {message}");
            self.lines.push(format!("also: {message}"));
        } else {
            self.set_verdict(Verdict::Wrong, message);
        }
    }

    /// Whether the verdict on a damaged case means something only if the backend can do its control.
    pub(crate) fn depends_on_control(&self) -> bool {
        matches!(self.verdict(), Verdict::Pass | Verdict::Refused)
    }

    /// The backend cannot do the control at all.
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
        self.stderr = control.stderr;
        self.earlier_jobs = control.earlier_jobs;
        self.wrote_output = control.wrote_output;
    }

    /// The backend did the control before this rejection, and no longer does.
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
        self.stderr = control.stderr;
        self.wrote_output = true;
    }
}
