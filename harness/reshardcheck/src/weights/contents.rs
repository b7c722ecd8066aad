//! What was read at a path, and what was not.

use std::collections::BTreeMap;

use reshardcheck_format::Convention;
use reshardcheck_models::ModelConfig;
use reshardcheck_native::model_view::ModelView;
use reshardcheck_native::{Opened, Part};
use serde::{Deserialize, Serialize};

use super::choice::NameChoice;

/// All but the tensors. A digest that was saved before a field existed lacks it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Contents {
    /// Such as "PyTorch DCP".
    pub(crate) format: Option<String>,
    /// The part that was read, relative to the folder; "." for the folder itself.
    pub(crate) part: Option<String>,
    pub(crate) unread: Vec<UnreadPart>,
    /// Entries that are not tensors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) skipped: Vec<String>,
    /// Those of `skipped` that can be compared.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) values: BTreeMap<String, String>,
    /// Where the format cannot show that it is complete.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) caveats: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) model: Option<ModelContents>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UnreadPart {
    pub(crate) name: String,
    /// "model", "optimizer" or "trainer state".
    pub(crate) kind: String,
    pub(crate) format: String,
}

/// How the tensors were read as a model.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ModelContents {
    pub(crate) model_type: String,
    pub(crate) convention: Convention,
    /// Tensors that no rule accounts for, each with the reason.
    pub(crate) unaccounted: BTreeMap<String, String>,
    /// Tensors of another shape than the config implies, each with the two shapes.
    pub(crate) misshapen: BTreeMap<String, String>,
    /// Implied by the config, and not stored.
    pub(crate) missing: Vec<String>,
    /// Optimizer state, and buffers that loaders ignore.
    pub(crate) left_out: Vec<String>,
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

    pub(crate) fn has_unaccounted(&self) -> bool {
        self.model
            .as_ref()
            .is_some_and(|model| !model.unaccounted.is_empty())
    }

    /// Whether the tensors were read as a model, and are not the one that its config describes.
    pub(crate) fn is_other_model(&self) -> bool {
        self.has_unaccounted()
            || self
                .model
                .as_ref()
                .is_some_and(|model| !model.missing.is_empty() || !model.misshapen.is_empty())
    }
}
