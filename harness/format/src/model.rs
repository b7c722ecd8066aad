//! The `model` of a case or a job: which model the tensors are, and how each side stores it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// The model whose tensors a case holds, under the names that transformers saves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Model {
    /// The content of its `config.json`.
    pub config: Map<String, Value>,
    pub source: Arrangement,
    pub target: Arrangement,
}

/// A framework's way to name, fuse and cut a model's tensors.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Convention {
    Hf,
    Megatron,
    Vllm,
    Torchtitan,
    Meta,
}

/// A convention at its parallel sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Arrangement {
    pub convention: Convention,
    /// Tensor-parallel ranks.
    #[serde(default = "one")]
    pub tp: u64,
    /// Pipeline stages.
    #[serde(default = "one")]
    pub pp: u64,
    /// Virtual stages on each pipeline rank.
    #[serde(default = "one")]
    pub vpp: u64,
    /// Expert-parallel ranks.
    #[serde(default = "one")]
    pub ep: u64,
    /// Tensor-parallel ranks of an expert.
    #[serde(default = "one")]
    pub etp: u64,
    /// Ranks that FSDP or ZeRO cuts over.
    #[serde(default = "one")]
    pub dp: u64,
}

fn one() -> u64 {
    1
}

impl Arrangement {
    /// The convention on one rank.
    pub fn whole(convention: Convention) -> Self {
        Self {
            convention,
            tp: 1,
            pp: 1,
            vpp: 1,
            ep: 1,
            etp: 1,
            dp: 1,
        }
    }
}
