//! The description of an architecture: a TOML file that says which tensors a config implies.
//!
//! `docs/descriptions.md` defines the format. The built-in descriptions are in `data/`.

mod built_in;
mod expression;
mod file;
mod inheritance;
mod names;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod transformers_tests;
mod validation;

use std::collections::BTreeMap;
use std::sync::Arc;

use regex_lite::Regex;
use serde_json::{Map, Value};

pub use self::built_in::model_types;
pub(crate) use self::built_in::{convention_names, standard_modules};
pub(crate) use self::expression::{Expression, Variables};
pub(crate) use self::file::{Dimension, InMemory, ModuleEntry};
pub(crate) use self::names::{NameTable, RuleEntry};
use crate::Convention;
use crate::error::ModelError;
use crate::listing::{Listing, is_listing};
use crate::model::module::interned;

/// An architecture, with everything that its file inherits filled in.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub(crate) model_type: &'static str,
    /// The class that `architectures` names in a config.
    pub(crate) class: String,
    pub(crate) conventions: Vec<Convention>,
    /// The field of the config under which the language model's settings lie, if they are nested.
    pub(crate) text_section: Option<String>,
    /// Whether Meta and torchtitan keep the rotary pairs of a head side by side.
    pub(crate) pairs_rotary_rows: bool,
    pub(crate) in_memory: Option<InMemory>,
    /// Patterns for stored tensors that are no weights of the model, and that its loader passes over.
    pub(crate) extras: Vec<Regex>,
    pub(crate) defaults: Map<String, Value>,
    /// The fields that a config made from nothing but sizes starts with.
    pub(crate) example: Map<String, Value>,
    /// New values for the config's other fields when its sizes are made small.
    pub(crate) tiny: BTreeMap<String, Expression>,
    pub(crate) dimensions: BTreeMap<String, Dimension>,
    /// For each kind of layer, the condition under which a layer is of that kind.
    pub(crate) layer_kinds: BTreeMap<String, Expression>,
    pub(crate) modules: BTreeMap<String, ModuleEntry>,
    /// The names that this architecture adds to each convention. Those of `hf` say which modules it has.
    pub(crate) names: BTreeMap<Convention, NameTable>,
    /// The tensors of one config, if the description lists those in place of modules.
    pub(crate) listing: Option<Listing>,
    /// The text of the file, unless the description is built in.
    text: Option<String>,
}

impl Description {
    /// The built-in description of a `model_type`.
    pub fn built_in(model_type: &str) -> Result<Arc<Self>, ModelError> {
        built_in::architecture(model_type)
    }

    /// The file of a built-in description, for a user to start from.
    pub fn built_in_text(model_type: &str) -> Option<&'static str> {
        built_in::architecture_text(model_type)
    }

    /// Reads a user's description. `origin` names its file in messages.
    pub fn parse(text: &str, origin: &str) -> Result<Arc<Self>, ModelError> {
        if is_listing(text) {
            return Ok(Self::of_listing(
                Listing::parse(text, origin)?,
                text.to_owned(),
            ));
        }
        let mut description = validation::checked(text, origin)?;
        description.text = Some(text.to_owned());
        Ok(Arc::new(description))
    }

    pub fn model_type(&self) -> &'static str {
        self.model_type
    }

    /// What transformers gives each field that a config leaves out.
    pub fn defaults(&self) -> &Map<String, Value> {
        &self.defaults
    }

    /// The text that a case must carry to be read again. A built-in description needs none.
    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// Wraps a listing, which was read from `text`, as a description with no modules.
    pub fn of_listing(listing: Listing, text: String) -> Arc<Self> {
        Arc::new(Self {
            model_type: interned(&listing.model_type),
            conventions: vec![Convention::Hf],
            defaults: listing.defaults.clone(),
            listing: Some(listing),
            text: Some(text),
            ..Self::default()
        })
    }
}
