//! A listing: the kind of description that gives each tensor of one config with its shape in plain numbers.
//!
//! `reshardcheck describe` reads one from transformers for any model that is not built in. Unlike a family's
//! description it knows no modules, so it serves only the `hf` convention. `docs/descriptions.md` defines the file.

mod entry;
mod file;
mod sizes;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use regex_lite::Regex;
use serde_json::{Map, Value};

pub(crate) use self::file::is_listing;
pub use self::sizes::refuse_absurd_sizes;
use crate::error::ModelError;
use crate::layout::block::Block;

/// The tensors of one model, under the names that transformers saves and those that it has in memory.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub(crate) model_type: String,
    /// What a model with a head puts before its base model's names, such as `model.`.
    base_prefix: String,
    /// Patterns for the stored tensors that transformers drops on purpose.
    ignored: Vec<Regex>,
    pub(crate) defaults: Map<String, Value>,
    /// The config whose sizes the shapes have. It is empty if the file does not say.
    made_for: Map<String, Value>,
    /// That config as transformers reads it, with what it leaves out worked out and older spellings replaced.
    pub(crate) read_as: Option<Map<String, Value>>,
    tensors: Vec<ListedTensor>,
    /// The position in `tensors` for each saved name, and for each name that is tied to one.
    saved: HashMap<String, usize>,
    in_memory: HashMap<String, TensorInMemory>,
    /// Further names that transformers loads, each with the saved name or the name in memory that it stands for.
    renames: HashMap<String, String>,
}

/// One tensor that transformers saves.
#[derive(Clone, Debug)]
pub struct ListedTensor {
    pub name: String,
    pub shape: Vec<u64>,
    pub is_buffer: bool,
    /// Whether transformers loads the model without it.
    pub is_optional: bool,
}

/// One tensor of the model's `state_dict()`, and the regions of saved tensors that it holds.
#[derive(Clone, Debug)]
pub struct TensorInMemory {
    pub shape: Vec<u64>,
    pub blocks: Vec<Block>,
}

/// What a stored name stands for. One name can be both, and then the two may differ in their layout.
#[derive(Clone, Copy, Debug)]
pub struct Meanings<'a> {
    /// A position in [`Listing::tensors`].
    pub saved: Option<usize>,
    pub in_memory: Option<&'a TensorInMemory>,
    /// Whether the name is a base model's, which lacks the prefix.
    pub lacks_base_prefix: bool,
}

impl Listing {
    pub fn tensors(&self) -> &[ListedTensor] {
        &self.tensors
    }

    /// Looks a name up as `from_pretrained` does, which adds or removes the base model's prefix as needed.
    pub fn meanings_of(&self, name: &str) -> Option<Meanings<'_>> {
        let name = self.renames.get(name).map_or(name, String::as_str);
        let exact = |name: &str, lacks_base_prefix| {
            let meanings = Meanings {
                saved: self.saved.get(name).copied(),
                in_memory: self.in_memory.get(name),
                lacks_base_prefix,
            };
            (meanings.saved.is_some() || meanings.in_memory.is_some()).then_some(meanings)
        };
        exact(name, false)
            .or_else(|| exact(&format!("{}{name}", self.base_prefix), true))
            .or_else(|| exact(name.strip_prefix(&self.base_prefix)?, false))
    }

    /// Returns whether a saved name belongs to the base model, and not to a head.
    pub fn is_in_base_model(&self, name: &str) -> bool {
        name.starts_with(&self.base_prefix)
    }

    /// Returns whether transformers drops a stored tensor of this name on purpose.
    pub fn is_ignored(&self, name: &str) -> bool {
        self.ignored.iter().any(|pattern| pattern.is_match(name))
    }

    /// Returns every name of a tensor that has several, apart from the one that is saved.
    pub fn tied_names(&self) -> impl Iterator<Item = &str> {
        let names = self.saved.iter();
        names
            .filter(|&(name, &position)| self.tensors[position].name != *name)
            .map(|(name, _)| name.as_str())
    }

    /// Adds what transformers said of one config and one checkpoint's names, which the file does not hold.
    pub fn set_reading(&mut self, config: Map<String, Value>, renames: HashMap<String, String>) {
        self.read_as = Some(config);
        self.renames = renames;
    }

    /// Fails if a config has other sizes than the one that the shapes were listed for.
    pub(crate) fn check_fits(&self, config: &Map<String, Value>) -> Result<(), ModelError> {
        match sizes::first_other_size(&self.made_for, config) {
            Some(difference) => Err(difference),
            None => Ok(()),
        }
    }
}
