//! The result of checking a path, and its JSON.

use std::path::{Path, PathBuf};

use reshardcheck_formats::PartKind;
use reshardcheck_formats::model_view::ViewError;
use reshardcheck_support::text::quoted;
use serde::Serialize;
use serde_json::{Value, json};

use super::finding::{CheckFinding, Severity};
use crate::describing::DescribeError;
use reshardcheck_models::ModelError;
use reshardcheck_models::settings::GgufError;

#[derive(Debug, Default)]
pub struct CheckReport {
    /// The folder that files are named from.
    pub root: PathBuf,
    pub parts: Vec<CheckedPart>,
    pub unread: Vec<UncheckedPart>,
    /// The models that were not held to the tensors of an architecture.
    pub not_held: Vec<NotHeld>,
    /// The findings, in the order of their causes.
    pub findings: Vec<CheckFinding>,
}

#[derive(Debug, Serialize)]
pub struct CheckedPart {
    pub name: String,
    pub kind: PartKind,
    pub format: String,
    pub step: Option<String>,
    /// The number of tensors, or `None` if the part is too damaged to tell.
    pub tensors: Option<usize>,
    pub bytes: u64,
    /// The `model_type` whose tensors and shapes the part was held to.
    pub architecture: Option<&'static str>,
    /// Sentences on what the part's format or config cannot show.
    pub caveats: Vec<String>,
}

/// A part, or an entry of one, in a variant that is not read.
#[derive(Debug, Serialize)]
pub struct UncheckedPart {
    pub name: String,
    pub reason: String,
}

/// A model of which it is not known whether it has the tensors that it should.
#[derive(Debug)]
pub struct NotHeld {
    pub part: String,
    pub reason: NotHeldReason,
}

/// Why a model was not held to the tensors of an architecture.
#[derive(Debug, thiserror::Error)]
pub enum NotHeldReason {
    #[error("there is no readable config.json to hold it to. Put one beside it, or give --like")]
    NoConfig,
    #[error("its config.json is not valid")]
    InvalidConfig,
    #[error("it is an adapter, one shard or a file of further weights, and so no whole model")]
    NoWholeModel,
    #[error("{0}")]
    OtherAdapter(String),
    #[error(transparent)]
    Undescribed(DescribeError),
    #[error(transparent)]
    View(ViewError),
    #[error(transparent)]
    Gguf(GgufError),
    #[error("it has names that its architecture does not, such as {}. Give a --description or --like", quoted(.0))]
    UnknownName(String),
}

/// The conclusion of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckVerdict {
    Sound,
    /// Nothing is wrong with what was checked, but something could not be checked.
    PartlyChecked,
    NotSound,
    /// Nothing is wrong with what was checked, but the check itself failed, as when Python hangs.
    Failed,
}

impl NotHeldReason {
    /// Returns whether describing the model went wrong, as opposed to there being no description.
    pub fn is_failure(&self) -> bool {
        match self {
            Self::Undescribed(DescribeError::Model(ModelError::MissingField { .. })) => false,
            Self::Undescribed(error) => !matches!(error, DescribeError::Unavailable(_)),
            _ => false,
        }
    }
}

impl CheckReport {
    pub fn count(&self, severity: Severity) -> usize {
        let findings = self.findings.iter();
        findings
            .filter(|it| it.cause.severity() == severity)
            .count()
    }

    /// Returns the verdict. With `is_strict`, a warning counts as an error does.
    pub fn verdict(&self, is_strict: bool) -> CheckVerdict {
        if self.count(Severity::Error) > 0 || is_strict && !self.findings.is_empty() {
            CheckVerdict::NotSound
        } else if self.not_held.iter().any(|it| it.reason.is_failure()) {
            CheckVerdict::Failed
        } else if self.not_held.is_empty() && self.unread.is_empty() {
            CheckVerdict::Sound
        } else {
            CheckVerdict::PartlyChecked
        }
    }

    pub fn to_json(&self, is_strict: bool) -> Value {
        let findings: Vec<Value> = self
            .findings
            .iter()
            .map(|it| self.finding_json(it))
            .collect();
        let not_held = self.not_held.iter();
        let not_held = not_held.map(|it| json!({"part": it.part, "reason": it.reason.to_string()}));
        let verdict = self.verdict(is_strict);
        json!({
            "verdict": verdict,
            "sound": matches!(verdict, CheckVerdict::Sound | CheckVerdict::PartlyChecked),
            "not_held": not_held.collect::<Vec<Value>>(),
            "parts": self.parts,
            "unread": self.unread,
            "findings": findings,
        })
    }

    fn finding_json(&self, finding: &CheckFinding) -> Value {
        let files: Vec<String> = finding.files.iter().map(|it| self.name_of(it)).collect();
        json!({
            "kind": finding.cause.to_string(),
            "severity": finding.cause.severity(),
            "message": finding.message,
            "advice": finding.cause.advice(),
            "part": finding.part,
            "files": files,
            "tensors": finding.tensors,
        })
    }

    fn name_of(&self, file: &Path) -> String {
        let inside = file.strip_prefix(&self.root).unwrap_or(file);
        inside.to_string_lossy().into_owned()
    }
}
