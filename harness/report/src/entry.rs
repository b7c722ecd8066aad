//! Defines one case's entry in a report.

use std::collections::BTreeMap;

use reshardcheck_case::Suite;
use reshardcheck_core::Digest;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::picture::Picture;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct CaseReport {
    pub id: String,
    pub suite: Suite,
    /// Whether the case is damaged, so that the right answer is a rejection.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub damaged: bool,
    pub features: Vec<String>,
    /// The `model_type` of a model case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
    pub verdict: Verdict,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The number of elements in all the case's logical tensors.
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
    /// The layout of one tensor: the one that failed or is damaged if that is known, or else the most cut one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Picture>,
    /// The layout of one tensor that was wrong, and where it was wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub picture: Option<Picture>,
    /// What the backend said if it rejected the case, whether rightly or not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejection: Option<Rejection>,
    /// What kept an unsupported case from being judged. The reason is in `message`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped_by: Option<SkippedBy>,
    /// A command for a POSIX shell that runs the case again. A case that passed has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
}

/// What a backend said when it rejected a case, which tells a check from an accident.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Rejection {
    /// The backend's reason. For a command, this is its exit status and the last line that it printed.
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

/// What kept a case from being judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum SkippedBy {
    /// The backend said that it does not support the case.
    Backend,
    /// The backend rejected the case, but does not support its control.
    Control,
    /// The source format cannot hold the case or its damage, or `--rename` would join two of its tensors.
    Format,
    /// The operating system cannot stage the damage.
    System,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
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
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    pub fn fails(self) -> bool {
        !matches!(self, Self::Pass | Self::Unsupported)
    }
}
