//! The JSON report, and everything that is made from it.

mod comparison;
mod grouping;
mod html;
mod junit;
mod markdown;
mod merge;
mod picture;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

pub use grouping::{Group, group_failures};
pub use html::to_html;
pub use junit::to_junit;
pub use markdown::to_markdown;
pub use merge::merge_parts;
pub(crate) use picture::Canvas;
pub use picture::Picture;
use reshardcheck_format::{Digest, Error, SCHEMA_VERSION, Suite};
use reshardcheck_support::text::{decode, quoted};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TestCase;

const SCHEMA_ID: &str = "reshardcheck.report";

/// The record of a run. It holds no times and no scratch paths, so equal runs give equal bytes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    #[schemars(extend("const" = SCHEMA_ID))]
    schema_id: String,
    schema_version: String,
    pub backend: Identity,
    /// Of the cases that were selected, in all parts of a split run.
    pub corpus_digest: Digest,
    /// Present in one part of a split run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Partition>,
    /// Sorted by id.
    pub cases: Vec<CaseReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub name: String,
    pub version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Partition {
    /// From 1 to `count`.
    pub index: u64,
    pub count: u64,
    /// The number of cases in all parts.
    pub total_cases: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CaseReport {
    pub id: String,
    pub suite: Suite,
    pub features: Vec<String>,
    pub verdict: Verdict,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// In all the case's logical tensors.
    #[serde(default)]
    pub elements: u64,
    #[serde(default)]
    pub manifest_digest: String,
    /// The digest of each tensor that the backend wrote, by file and key.
    #[serde(default)]
    pub outputs: BTreeMap<String, BTreeMap<String, Digest>>,
    /// The causes that the wrong bytes show. They are in `message` too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diagnosis: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub picture: Option<Picture>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Unsupported,
    Wrong,
    Accepted,
    Refused,
    Crashed,
    Timeout,
    Inconclusive,
}

impl Verdict {
    pub const ALL: [Self; 8] = [
        Self::Pass,
        Self::Unsupported,
        Self::Wrong,
        Self::Accepted,
        Self::Refused,
        Self::Crashed,
        Self::Timeout,
        Self::Inconclusive,
    ];

    pub fn name(self) -> &'static str {
        [
            "pass",
            "unsupported",
            "wrong",
            "accepted",
            "refused",
            "crashed",
            "timeout",
            "inconclusive",
        ][self as usize]
    }

    pub fn fails(self) -> bool {
        !matches!(self, Self::Pass | Self::Unsupported)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.name, self.version)
    }
}

impl CaseReport {
    /// The entry of a case that has not been run yet, which therefore shows nothing.
    pub(crate) fn of(case: &TestCase) -> Self {
        Self {
            id: case.id().to_owned(),
            suite: case.suite,
            features: case.features(),
            verdict: Verdict::Inconclusive,
            message: String::new(),
            description: case.description.clone(),
            elements: case.elements(),
            manifest_digest: case.case.expected_manifest_digest.clone(),
            outputs: BTreeMap::new(),
            diagnosis: Vec::new(),
            picture: None,
        }
    }
}

impl Report {
    pub fn new(
        backend: Identity,
        corpus_digest: Digest,
        partition: Option<Partition>,
        mut cases: Vec<CaseReport>,
    ) -> Self {
        cases.sort_by(|a, b| a.id.cmp(&b.id));
        Self {
            schema_id: SCHEMA_ID.to_owned(),
            schema_version: SCHEMA_VERSION.to_owned(),
            backend,
            corpus_digest,
            partition,
            cases,
        }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Envelope {
            schema_id: String,
            schema_version: String,
        }
        let bytes = std::fs::read(path).map_err(Error::io("read", path))?;
        let parse = |text: String| {
            let Envelope {
                schema_id,
                schema_version,
            } = serde_json::from_str(&text).map_err(|error| error.to_string())?;
            if schema_id != SCHEMA_ID || !schema_version.starts_with("1.") {
                return Err(format!(
                    "it is {} version {}, not {SCHEMA_ID} 1.x",
                    quoted(&schema_id),
                    quoted(&schema_version)
                ));
            }
            serde_json::from_str(&text).map_err(|error| error.to_string())
        };
        decode(bytes)
            .and_then(parse)
            .map_err(|why| Error::Failed(format!("{} is not a report: {why}", path.display())))
    }

    pub fn to_json(&self) -> Vec<u8> {
        reshardcheck_format::to_canonical_json(self)
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.cases
            .iter()
            .filter(|case| case.verdict == verdict)
            .count()
    }

    fn failure_groups(&self) -> Vec<Group<'_>> {
        let failures: Vec<_> = self
            .cases
            .iter()
            .filter(|case| case.verdict.fails())
            .collect();
        group_failures(&failures, &self.cases)
    }

    /// "3 passed, 2 failed (1 wrong, 1 crashed), 4 unsupported".
    pub fn summary(&self) -> String {
        let failures: Vec<_> = Verdict::ALL
            .into_iter()
            .filter(|&verdict| verdict.fails() && self.count(verdict) > 0)
            .collect();
        let kinds: Vec<String> = failures
            .iter()
            .map(|&verdict| format!("{} {verdict}", self.count(verdict)))
            .collect();
        let kinds = if kinds.is_empty() {
            String::new()
        } else {
            format!(" ({})", kinds.join(", "))
        };
        let failed: usize = failures.iter().map(|&verdict| self.count(verdict)).sum();
        format!(
            "{} passed, {failed} failed{kinds}, {} unsupported",
            self.count(Verdict::Pass),
            self.count(Verdict::Unsupported)
        )
    }
}
