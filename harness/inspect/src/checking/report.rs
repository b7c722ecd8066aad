//! What `check` concludes of a path, and its JSON.

use std::path::{Path, PathBuf};

use reshardcheck_formats::PartKind;
use serde::Serialize;
use serde_json::{Value, json};

use super::finding::{CheckFinding, Severity};

#[derive(Debug)]
pub struct CheckReport {
    /// The folder that files are named from.
    pub root: PathBuf,
    pub parts: Vec<CheckedPart>,
    pub unread: Vec<UncheckedPart>,
    /// In the order of their causes.
    pub findings: Vec<CheckFinding>,
}

#[derive(Debug, Serialize)]
pub struct CheckedPart {
    pub name: String,
    pub kind: PartKind,
    pub format: String,
    pub step: Option<String>,
    /// `None` if it is too damaged to tell.
    pub tensors: Option<usize>,
    pub bytes: u64,
    /// The `model_type` whose tensors and shapes it was held to.
    pub architecture: Option<&'static str>,
    /// What its format, or its config, cannot show.
    pub caveats: Vec<String>,
}

/// A part, or an entry of one, in a variant that is not read.
#[derive(Debug, Serialize)]
pub struct UncheckedPart {
    pub name: String,
    pub reason: String,
}

impl CheckReport {
    pub fn count(&self, severity: Severity) -> usize {
        let findings = self.findings.iter();
        findings
            .filter(|it| it.cause.severity() == severity)
            .count()
    }

    /// With `is_strict` a warning counts as an error does.
    pub fn is_sound(&self, is_strict: bool) -> bool {
        self.count(Severity::Error) == 0 && (!is_strict || self.findings.is_empty())
    }

    pub fn to_json(&self, is_strict: bool) -> Value {
        let findings: Vec<Value> = self
            .findings
            .iter()
            .map(|it| self.finding_json(it))
            .collect();
        json!({
            "sound": self.is_sound(is_strict),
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
