//! The `model` of a case or a job: which model the tensors are, and how each side stores it.

use reshardcheck_models::Arrangement;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The model whose tensors a case holds, under the names that transformers saves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Model {
    /// The content of its `config.json`.
    pub config: Map<String, Value>,
    pub source: Arrangement,
    pub target: Arrangement,
}
