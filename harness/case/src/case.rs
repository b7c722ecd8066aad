//! Defines the content of `case.json`, in the base schema and in the extended one.

use std::collections::BTreeMap;

use reshardcheck_core::{Detail, Dtype};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Fragment, Model, Target};

pub const CASE_FILE: &str = "case.json";

/// The files of a case folder, held in memory by name.
pub type CaseFiles = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub enum Schema {
    #[serde(rename = "obliteratus.checkpoint-fixture-case")]
    Base,
    #[serde(rename = "reshardcheck.case")]
    Extended,
}

/// The `case.json` of a case folder. The optional fields belong to the extended schema.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Case {
    pub schema_id: Schema,
    pub schema_version: String,
    pub case_id: String,
    pub world_size: u64,
    pub features: Vec<String>,
    pub components: Vec<String>,
    pub topology: Topology,
    pub fragments: Vec<Fragment>,
    pub oracle_file: String,
    pub oracles: Vec<Oracle>,
    pub expected_manifest_digest: String,
    /// One sentence on the bug that the case is there to catch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The layout hint, which gives the rules that the fragments were cut by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expect>,
    /// The model that the tensors make up, in a case of the `models` suite.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Model>,
    /// The `config.json` of the checkpoint that the tensors were taken from, in a case without `model`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Map<String, Value>>,
}

/// The sizes of the source's and the target's parallel axes, in any form. They are only a
/// description, and are not checked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Topology {
    pub source: Map<String, Value>,
    pub target: Map<String, Value>,
}

/// The right value of one whole tensor.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Oracle {
    pub logical_tensor_id: String,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub payload_key: String,
    pub sha256: String,
}

/// The refusal that is the right answer to a damaged case.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Expect {
    pub code: String,
    pub detail: Detail,
    /// The id of the valid case that this one was damaged from.
    pub control: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<StageAction>,
}

/// Damage that a repository cannot store, and that is therefore done to the temporary copy of a
/// job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum StageAction {
    /// Moves the file out of the source folder and leaves a symbolic link to it.
    Symlink { file: String },
    /// Replaces the file with a FIFO.
    Fifo { file: String },
    /// Replaces the file with an empty folder.
    Directory { file: String },
    /// Cuts the file to this size, or grows it with a hole.
    Resize { file: String, bytes: u64 },
    /// Replaces the first fragment record of `job.json` with lists that are nested this deep.
    Nest { depth: u32 },
    /// Replaces the first occurrence of a text in `job.json`.
    EditJob { find: String, replace: String },
}

/// The group of cases that a case belongs to.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Suite {
    Exact,
    Refuse,
    Manifest,
    Large,
    Models,
}

impl Suite {
    /// Returns the suite of a case that expects this refusal, or `None` if no job can carry the
    /// fault.
    pub fn of_refusal(detail: Detail) -> Option<Self> {
        use Detail::*;
        match detail {
            CoverageGap
            | CoverageOverlap
            | MissingShard
            | TruncatedShard
            | ReplicaDigestMismatch
            | TieGroupContentMismatch
            | PayloadKeyMissing
            | PayloadShapeMismatch
            | PayloadDtypeMismatch => Some(Self::Refuse),
            OracleMissing
            | OracleDigestMismatch
            | OracleContentMismatch
            | ZeroTensorRepresentationAmbiguous
            | TargetInvalid
            | FormatUnsupported
            | ExpectationNotMet
            | ChecksumMismatch => None,
            _ => Some(Self::Manifest),
        }
    }
}

impl Case {
    /// Returns the `config.json` that lies beside the case's staged source, if there is one.
    pub fn staged_config(&self) -> Option<&Map<String, Value>> {
        let of_model = self.model.as_ref().map(|model| &model.config);
        of_model.or(self.config.as_ref())
    }

    /// Returns the case's target. A case that states none gets the target of a plain merge.
    pub fn full_target(&self) -> Target {
        match &self.target {
            Some(target) => target.clone(),
            None if self.expect.is_none() || self.oracles.is_empty() => {
                Target::merge_of(&self.fragments)
            }
            // The oracles are used because damaged fragments may have lost a tensor or be wrong
            // about it.
            None => Target::merge(
                self.oracles
                    .iter()
                    .map(|oracle| (&*oracle.logical_tensor_id, oracle.dtype, &*oracle.shape)),
            ),
        }
    }
}
