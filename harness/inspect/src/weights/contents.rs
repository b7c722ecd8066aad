//! What was read at a path, and what was not.

use std::collections::BTreeMap;

use reshardcheck_formats::model_view::ModelView;
use reshardcheck_formats::{Opened, Part};
use reshardcheck_models::Convention;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::choice::NameChoice;
use super::model_config::FoundConfig;

/// Everything that was found at a path, except the tensors.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Contents {
    /// The name of the format, such as "PyTorch DCP".
    pub format: Option<String>,
    /// The part that was read, relative to the folder; "." for the folder itself.
    pub part: Option<String>,
    pub unread: Vec<UnreadPart>,
    /// The names of the entries that are not tensors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
    /// The text of each skipped entry that can be compared.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, String>,
    /// Sentences that say where the format cannot show that it is complete.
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
    /// The kind of the part: "model", "optimizer" or "trainer state".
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
    /// The tensors that the config implies and the checkpoint lacks.
    pub missing: Vec<String>,
    /// The tensors that are no weights: optimizer state, and buffers that loaders ignore.
    pub left_out: Vec<String>,
    /// `None` if the checkpoint has neither a config nor settings, or if the digest was saved without them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<OwnConfig>,
}

/// What a checkpoint's own config and settings say of its model.
#[derive(Clone, Serialize, Deserialize)]
pub struct OwnConfig {
    pub fields: Map<String, Value>,
    /// The defaults of a model that is not built in, so that a saved digest can be compared without Python.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defaults: Option<Map<String, Value>>,
    /// The paths of the fields about which the checkpoint says nothing, whatever `fields` has for them.
    pub unstated: Vec<String>,
    /// The settings that no field can hold, with their values.
    pub inexpressible: BTreeMap<String, Value>,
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
    pub(super) fn of(view: &ModelView, found: &FoundConfig, names: &NameChoice) -> Self {
        let inexpressible = found.inexpressible.iter();
        let is_built_in = found.config.description().text().is_none();
        let config = OwnConfig {
            fields: found.config.json_as_read().clone(),
            defaults: (!is_built_in).then(|| found.config.defaults().clone()),
            unstated: found.unstated.clone(),
            inexpressible: inexpressible
                .map(|it| (it.argument.to_owned(), it.value.clone()))
                .collect(),
        };
        let unaccounted = view
            .unaccounted
            .iter()
            .filter(|tensor| names.selects(&tensor.name));
        let misshapen = view
            .misshapen
            .iter()
            .filter(|tensor| names.selects(&tensor.name));
        Self {
            model_type: found.config.model_type().to_owned(),
            config: (!found.is_only_borrowed()).then_some(config),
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
