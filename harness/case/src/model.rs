//! Defines the `model` field of a case or a job, which says what model the tensors make up and how
//! each side stores it.

use reshardcheck_models::Arrangement;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The model whose tensors a case holds, under the names that transformers saves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Model {
    /// The content of the model's `config.json`.
    pub config: Map<String, Value>,
    pub source: Arrangement,
    pub target: Arrangement,
}
