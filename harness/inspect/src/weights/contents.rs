//! What was read at a path, and what was not.

use std::collections::BTreeMap;

use reshardcheck_formats::model_view::ModelView;
use reshardcheck_formats::{Opened, Part};
use reshardcheck_models::{Convention, ModelConfig};
use serde::{Deserialize, Serialize};

use super::choice::NameChoice;

/// All but the tensors. A digest that was saved before a field existed lacks it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Contents {
    /// Such as "PyTorch DCP".
    pub format: Option<String>,
    /// The part that was read, relative to the folder; "." for the folder itself.
    pub part: Option<String>,
    pub unread: Vec<UnreadPart>,
    /// Entries that are not tensors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
    /// Those of `skipped` that can be compared.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, String>,
    /// Where the format cannot show that it is complete.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelContents>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UnreadPart {
    pub name: String,
    /// "model", "optimizer" or "trainer state".
    pub kind: String,
    pub format: String,
}

/// How the tensors were read as a model.
#[derive(Clone, Serialize, Deserialize)]
pub struct ModelContents {
    pub model_type: String,
    pub convention: Convention,
    /// Tensors that no rule accounts for, each with the reason.
    pub unaccounted: BTreeMap<String, String>,
    /// Tensors of another shape than the config implies, each with the two shapes.
    pub misshapen: BTreeMap<String, String>,
    /// Implied by the config, and not stored.
    pub missing: Vec<String>,
    /// Optimizer state, and buffers that loaders ignore.
    pub left_out: Vec<String>,
}

impl UnreadPart {
    pub(super) fn of(part: &Part) -> Self {
        Self {
            name: part.name.clone(),
            kind: part.kind.to_string(),
            format: part.format.to_string(),
        }
    }
}

impl ModelContents {
    pub(super) fn of(view: &ModelView, config: &ModelConfig, names: &NameChoice) -> Self {
        let unaccounted = view
            .unaccounted
            .iter()
            .filter(|tensor| names.selects(&tensor.name));
        let misshapen = view
            .misshapen
            .iter()
            .filter(|tensor| names.selects(&tensor.name));
        Self {
            model_type: config.model_type().to_owned(),
            convention: view.convention,
            unaccounted: unaccounted
                .map(|tensor| (tensor.name.clone(), tensor.to_string()))
                .collect(),
            misshapen: misshapen
                .map(|tensor| (tensor.name.clone(), tensor.to_string()))
                .collect(),
            missing: view
                .missing
                .iter()
                .filter(|name| names.selects(name))
                .cloned()
                .collect(),
            left_out: view.left_out.clone(),
        }
    }
}

impl Contents {
    /// Takes what a reader has to say of the entries that are selected.
    pub(super) fn describe(&mut self, opened: &Opened, names: &NameChoice) {
        self.format = Some(opened.format.to_owned());
        self.skipped = opened
            .skipped
            .iter()
            .filter_map(|name| names.chosen(name))
            .collect();
        self.values = names.choose_among(opened.values.clone());
        self.caveats = opened.caveats.clone();
        self.warnings
            .extend(opened.flaws.iter().map(|flaw| flaw.message.clone()));
    }

    pub fn has_unaccounted(&self) -> bool {
        self.model
            .as_ref()
            .is_some_and(|model| !model.unaccounted.is_empty())
    }

    /// Whether the tensors were read as a model, and are not the one that its config describes.
    pub fn is_other_model(&self) -> bool {
        self.has_unaccounted()
            || self
                .model
                .as_ref()
                .is_some_and(|model| !model.missing.is_empty() || !model.misshapen.is_empty())
    }
}
