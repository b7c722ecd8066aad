//! Collects all that the judge saw in one output, and puts it into words.

use std::collections::BTreeMap;

use reshardcheck_compare::Conversion;
use reshardcheck_core::Digest;
use reshardcheck_report::Picture;
use reshardcheck_support::text::counted;

use super::finding::Finding;

pub struct Judgement {
    /// The digest of each stored tensor, by file and key.
    pub outputs: BTreeMap<String, BTreeMap<String, Digest>>,
    /// What is wrong with the output, or `None` if it is right.
    pub findings: Option<Findings>,
}

/// What is wrong with an output. The first finding is told in full.
#[derive(Clone, Debug)]
pub struct Findings {
    first: Finding,
    second: Option<Finding>,
    more: usize,
    /// The flags with which the output would be right.
    hint: Option<Conversion>,
}

/// The result of one look at an output, the most telling finding first.
#[derive(Default)]
pub(super) struct Observations {
    pub(super) outputs: BTreeMap<String, BTreeMap<String, Digest>>,
    pub(super) findings: Vec<Finding>,
}

impl Observations {
    pub(super) fn of(finding: Finding) -> Self {
        Self {
            findings: vec![finding],
            ..Self::default()
        }
    }

    pub(super) fn record(&mut self, file: &str, key: &str, digest: Digest) {
        let digests = self.outputs.entry(file.to_owned()).or_default();
        digests.insert(key.to_owned(), digest);
    }

    pub(super) fn conclude(self, hint: Option<Conversion>) -> Judgement {
        let mut rest = self.findings;
        let findings = (!rest.is_empty()).then(|| {
            let first = rest.remove(0);
            // One of another kind says more: a stray name beside a missing one shows a renaming.
            let kind = std::mem::discriminant::<Finding>;
            let other = rest.iter().find(|finding| kind(finding) != kind(&first));
            Findings {
                second: other.or(rest.first()).cloned(),
                more: rest.len().saturating_sub(1),
                first,
                hint,
            }
        });
        Judgement {
            outputs: self.outputs,
            findings,
        }
    }
}

impl Findings {
    /// Returns the findings on one line.
    pub fn message(&self) -> String {
        let mut message = self.first.clauses().join("; ");
        for (label, text) in ["Diagnosis", "Hint", "Also"].iter().zip(self.remarks()) {
            message.extend(text.map(|text| format!(". {label}: {text}")));
        }
        message
    }

    /// Returns the findings as lines for a terminal.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = self.first.clauses();
        for line in &mut lines[1..] {
            line.insert_str(0, "  ");
        }
        for (label, text) in ["diagnosis", "hint", "also"].iter().zip(self.remarks()) {
            lines.extend(text.map(|text| format!("{label}: {text}")));
        }
        lines
    }

    pub fn diagnosis(&self) -> Vec<String> {
        self.first
            .causes()
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    /// Returns the tensor that the first finding is about, if it is about one.
    pub fn tensor(&self) -> Option<&str> {
        match &self.first {
            Finding::WrongValues(wrong) => Some(&wrong.picture.tensor),
            Finding::MissingTensor(tensor)
            | Finding::MissingKey { tensor, .. }
            | Finding::Misshapen { tensor, .. }
            | Finding::WronglyCut { tensor, .. } => Some(tensor),
            _ => None,
        }
    }

    pub fn picture(&self) -> Option<Picture> {
        match &self.first {
            Finding::WrongValues(wrong) => Some(wrong.picture.clone()),
            _ => None,
        }
    }

    /// Returns the diagnosis, the hint and the other findings.
    fn remarks(&self) -> [Option<String>; 3] {
        let diagnosis = Some(self.diagnosis().join("; ")).filter(|text| !text.is_empty());
        let hint = self
            .hint
            .as_ref()
            .map(|hint| format!("if that is meant, it passes with {}", hint.as_flags()));
        let others = self.second.as_ref().map(|second| match self.more {
            0 => second.clauses().join("; "),
            more => format!(
                "{}, and {}",
                second.clauses().join("; "),
                counted(more, "more fault")
            ),
        });
        [diagnosis, hint, others]
    }
}
