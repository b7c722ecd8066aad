//! Defines the record of a run, and reads its file.

use std::fmt;
use std::path::{Path, PathBuf};

use reshardcheck_case::{SCHEMA_VERSION, to_canonical_json};
use reshardcheck_core::Digest;
use reshardcheck_support::SystemError;
use reshardcheck_support::files::read_text;
use reshardcheck_support::text::quoted;
use serde::{Deserialize, Serialize};

use super::entry::{CaseReport, Verdict};
use super::options::RunOptions;
use super::upgrade::upgrade;

const SCHEMA_ID: &str = "reshardcheck.report";

/// The record of a run. It holds no times and no scratch paths, so equal runs give equal bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Report {
    #[cfg_attr(feature = "schemas", schemars(extend("const" = SCHEMA_ID)))]
    schema_id: String,
    schema_version: String,
    pub backend: Identity,
    /// One line from a worker's hello that says what the backend runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "RunOptions::is_default")]
    pub options: RunOptions,
    /// The flags of `run` that name the backend and the options, quoted for a POSIX shell.
    // The schema describes stored files too, and those of the first release lack this field.
    #[cfg_attr(feature = "schemas", schemars(default))]
    pub backend_flags: String,
    /// The digest of the cases that were selected, in all parts of a split run.
    pub corpus_digest: Digest,
    /// Which part of a split run this report is. A whole run has no such field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Partition>,
    /// Why the run ended before every case had a verdict, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<Incomplete>,
    /// The selected cases that could not be run because of a fault of their own, sorted by id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub broken: Vec<BrokenCase>,
    /// The cases that were run, sorted by id.
    pub cases: Vec<CaseReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Identity {
    pub name: String,
    pub version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Partition {
    /// The number of this part, from 1 to `count`.
    pub index: u64,
    pub count: u64,
    /// The number of cases in all parts.
    pub total_cases: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Incomplete {
    pub reason: String,
    /// How many of the selected cases have no verdict.
    pub cases_left: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[error("{message}")]
pub struct BrokenCase {
    pub id: String,
    pub message: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    System(#[from] SystemError),
    #[error("{} is not a report: {cause}", path.display())]
    Malformed {
        path: PathBuf,
        cause: serde_json::Error,
    },
    #[error(
        "{} is not a report: it is {} version {}, not {SCHEMA_ID} 1.x",
        path.display(),
        quoted(id),
        quoted(version)
    )]
    OtherSchema {
        path: PathBuf,
        id: String,
        version: String,
    },
}

#[derive(Deserialize)]
struct ReportEnvelope {
    schema_id: String,
    schema_version: String,
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.name, self.version)
    }
}

impl Report {
    /// The largest file that is read as a report, in any of its forms.
    pub const LIMIT_BYTES: u64 = 128 << 20;

    pub fn new(backend: Identity, corpus_digest: Digest, mut cases: Vec<CaseReport>) -> Self {
        cases.sort_by(|a, b| a.id.cmp(&b.id));
        Self {
            schema_id: SCHEMA_ID.to_owned(),
            schema_version: SCHEMA_VERSION.to_owned(),
            backend,
            description: None,
            backend_flags: String::new(),
            options: RunOptions::default(),
            corpus_digest,
            partition: None,
            incomplete: None,
            broken: Vec::new(),
            cases,
        }
    }

    pub fn read(path: &Path) -> Result<Self, ReportError> {
        let text = read_text(path, Self::LIMIT_BYTES, "a report")?;
        let malformed = |cause| ReportError::Malformed {
            path: path.to_owned(),
            cause,
        };
        let envelope: ReportEnvelope = serde_json::from_str(&text).map_err(malformed)?;
        if envelope.schema_id != SCHEMA_ID || !envelope.schema_version.starts_with("1.") {
            return Err(ReportError::OtherSchema {
                path: path.to_owned(),
                id: envelope.schema_id,
                version: envelope.schema_version,
            });
        }
        let mut document = serde_json::from_str(&text).map_err(malformed)?;
        upgrade(&mut document);
        serde_json::from_value(document).map_err(malformed)
    }

    pub fn to_json(&self) -> Vec<u8> {
        to_canonical_json(self)
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        let of_verdict = self.cases.iter().filter(|case| case.verdict == verdict);
        of_verdict.count()
    }

    /// Counts the verdicts, as in "3 passed, 2 failed (1 wrong, 1 crashed), 4 unsupported", and the cases that have
    /// none.
    pub fn summary(&self) -> String {
        let mut failed = 0;
        let mut kinds = Vec::new();
        for verdict in Verdict::all().filter(|verdict| verdict.fails()) {
            let count = self.count(verdict);
            failed += count;
            if count > 0 {
                kinds.push(format!("{count} {verdict}"));
            }
        }
        let mut summary = format!("{} passed, {failed} failed", self.count(Verdict::Pass));
        if failed > 0 {
            summary += &format!(" ({})", kinds.join(", "));
        }
        summary += &format!(", {} unsupported", self.count(Verdict::Unsupported));
        if !self.broken.is_empty() {
            summary += &format!(", {} broken", self.broken.len());
        }
        if let Some(incomplete) = &self.incomplete {
            summary += &format!(", {} not run", incomplete.cases_left);
        }
        summary
    }
}
