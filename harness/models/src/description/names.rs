//! A table of names as it is written: a convention's file, or an architecture's addition to one.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::expression::Expression;
use crate::Variant;
use crate::model::module::Division;
use crate::naming::rule::Packing;

/// The text that replaces each `{name}` in keys.
pub(crate) type Prefixes = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NameTable {
    #[serde(default)]
    pub(crate) prefixes: Prefixes,
    /// The prefixes of the model as transformers holds it in memory, where they are not those that it saves.
    pub(crate) memory_prefixes: Option<Prefixes>,
    /// Further sets of prefixes, which are read and never written.
    #[serde(default)]
    pub(crate) other_prefixes: Vec<Prefixes>,
    /// What the keys of a layer's modules begin with. The first that fits a layer is written.
    pub(crate) layer_prefixes: Option<Vec<String>>,
    /// The same for Megatron's `HybridModel`.
    pub(crate) hybrid_layer_prefixes: Option<Vec<String>>,
    /// The beginnings of the roles that keep their Hugging Face names.
    pub(crate) keeps_hf_names: Option<Vec<String>>,
    /// The beginnings of the roles of which every rank holds a copy, however the module is otherwise cut.
    pub(crate) copied_roles: Option<Vec<String>>,
    /// False if the framework's pipeline stages hold more than their own layers and ends.
    pub(crate) writes_stages: Option<bool>,
    /// Parts of keys, each with what the framework saves in its place. The plain keys are read too.
    #[serde(default)]
    pub(crate) renames: Vec<[String; 2]>,
    #[serde(default)]
    pub(crate) rules: Vec<RuleEntry>,
}

/// One key of a state dict, and the roles of the modules that its tensor holds.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleEntry {
    pub(crate) key: String,
    pub(crate) holds: Vec<String>,
    /// Whether the key is complete as it stands, with no `.weight` after it.
    #[serde(default)]
    pub(crate) bare: bool,
    /// The key of the bias, where the weight's key is bare.
    pub(crate) bias_key: Option<String>,
    #[serde(default)]
    pub(crate) packing: Packing,
    /// The number of groups in a grouped tensor.
    pub(crate) groups: Option<Expression>,
    #[serde(default)]
    pub(crate) transposed: bool,
    #[serde(default)]
    pub(crate) reshaped: bool,
    /// How ranks cut the tensor, if not as they cut its first module.
    pub(crate) split: Option<Division>,
    pub(crate) variant: Option<Variant>,
    /// The role of a module that the layer must have for this key to be written.
    pub(crate) beside: Option<String>,
    /// Whether it is a norm that Megatron stores minus one under `layernorm_zero_centered_gamma`.
    #[serde(default)]
    pub(crate) norm: bool,
    /// Whether the queries and keys are in halves here, where transformers has their rotary pairs side by side.
    #[serde(default)]
    pub(crate) rotary_halves: bool,
    /// Whether, of the ranks that cut an expert, only the first has the bias and the others have zeros.
    #[serde(default)]
    pub(crate) bias_on_first_rank: bool,
}

impl NameTable {
    /// Lays `other` over this table. Its rules replace those for the same modules in the same variant.
    pub(crate) fn extend(&mut self, other: Self) {
        self.prefixes.extend(other.prefixes);
        self.other_prefixes.extend(other.other_prefixes);
        for rename in other.renames {
            if !self.renames.contains(&rename) {
                self.renames.push(rename);
            }
        }
        self.writes_stages = other.writes_stages.or(self.writes_stages);
        self.memory_prefixes = other.memory_prefixes.or(self.memory_prefixes.take());
        for (own, new) in [
            (&mut self.layer_prefixes, other.layer_prefixes),
            (&mut self.hybrid_layer_prefixes, other.hybrid_layer_prefixes),
            (&mut self.keeps_hf_names, other.keeps_hf_names),
            (&mut self.copied_roles, other.copied_roles),
        ] {
            *own = new.or(own.take());
        }
        let is_replaced = |old: &RuleEntry| other.rules.iter().any(|new| new.replaces(old));
        self.rules.retain(|old| !is_replaced(old));
        self.rules.extend(other.rules);
    }
}

impl RuleEntry {
    fn replaces(&self, other: &Self) -> bool {
        self.variant == other.variant && self.holds.iter().any(|role| other.holds.contains(role))
    }
}
