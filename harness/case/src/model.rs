//! Defines the `model` field of a case or a job, which says what model the tensors make up and how
//! each side stores it.

use reshardcheck_models::{Arrangement, Description, ModelConfig, ModelError};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The model whose tensors a case holds, under the names that transformers saves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Model {
    /// The content of the model's `config.json`.
    pub config: Map<String, Value>,
    /// The description of the model's architecture, as TOML. A built-in family needs none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub source: Arrangement,
    pub target: Arrangement,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub surroundings: Option<Surroundings>,
}

/// Something that lies around a model's weights and must not mislead a converter. It is there only
/// when the case is staged in a real format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Surroundings {
    /// The source also has a newer step than the one that its tracker file names.
    NewerStep,
    /// The output folder holds an earlier export in one file.
    EarlierExport,
    /// The output folder holds an earlier export in numbered files with an index.
    EarlierShardedExport,
    /// Megatron's `num_query_groups` is 1, but `group_query_attention` is off, so it has no effect.
    UnusedQueryGroups,
    /// Megatron's `layernorm_zero_centered_gamma` is set, so its files hold each norm's weight minus one.
    ZeroCenteredNorms,
}

impl Model {
    /// Reads the config by the description that the case carries, or else by the built-in one.
    pub fn described(&self) -> Result<ModelConfig, ModelError> {
        match &self.description {
            Some(text) => {
                let description = Description::parse(text, "the case's description")?;
                ModelConfig::described(&self.config, description)
            }
            None => ModelConfig::parse(&self.config),
        }
    }
}
