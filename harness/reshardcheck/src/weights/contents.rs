//! What was read at a path, and what was not.

use std::collections::BTreeMap;

use reshardcheck_native::Part;
use serde::{Deserialize, Serialize};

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
    pub(crate) convention: reshardcheck_format::Convention,
    /// Tensors that no rule accounts for, each with the reason.
    pub(crate) unaccounted: BTreeMap<String, String>,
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

impl Contents {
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
                .is_some_and(|model| !model.missing.is_empty())
    }
}
