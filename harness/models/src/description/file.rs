//! One description file as it is written, before it inherits anything.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::expression::Expression;
use super::names::NameTable;
use crate::Convention;
use crate::model::module::{Division, Scope};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DescriptionFile {
    /// The version of the format. It is 1 where it is left out.
    pub(super) format: Option<u64>,
    pub(super) model_type: Option<String>,
    pub(super) class: Option<String>,
    #[serde(default)]
    pub(super) extends: Vec<String>,
    pub(super) conventions: Option<Vec<Convention>>,
    pub(super) text_section: Option<String>,
    pub(super) pairs_rotary_rows: Option<bool>,
    pub(super) in_memory: Option<InMemory>,
    #[serde(default)]
    pub(super) extras: Vec<String>,
    pub(super) defaults: Option<Map<String, Value>>,
    pub(super) example: Option<Map<String, Value>>,
    #[serde(default)]
    pub(super) tiny: BTreeMap<String, Expression>,
    #[serde(default)]
    pub(super) dimensions: BTreeMap<String, Dimension>,
    #[serde(default)]
    pub(super) layer_kinds: BTreeMap<String, Expression>,
    #[serde(default)]
    pub(super) modules: BTreeMap<String, ModuleEntry>,
    #[serde(default)]
    pub(super) names: BTreeMap<Convention, NameTable>,
}

/// What an optimizer sees of a model in transformers, and no saved file shows.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct InMemory {
    /// The words in the parameters' names. Of two with one parent, the earlier is registered first.
    /// `OUTER.WORD` stands for that word only inside the module `OUTER`.
    pub(crate) order: Vec<String>,
    /// The modules of the class `LayerNorm` whose names do not show that they are norms.
    #[serde(default)]
    pub(crate) layer_norms: Vec<String>,
}

/// A number or a flag that shapes depend on.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Dimension {
    /// The field of the config that holds the number.
    pub(crate) field: Option<String>,
    /// The field of the config that holds true or false, which count as 1 and 0.
    pub(crate) flag: Option<String>,
    /// Other spellings of the field.
    #[serde(default)]
    pub(crate) also: Vec<String>,
    /// The value where there is no field, or where the config and the defaults give the field none.
    pub(crate) value: Option<Expression>,
    #[serde(default)]
    pub(crate) may_be_zero: bool,
    /// Whether a config that leaves the field out is refused, although the field has a default.
    #[serde(default)]
    pub(crate) required: bool,
}

impl Dimension {
    /// Every spelling of its field, the usual one first.
    pub(crate) fn spellings(&self) -> impl Iterator<Item = &str> {
        let usual = self.field.iter().chain(&self.flag);
        usual.chain(&self.also).map(String::as_str)
    }
}

/// What a file says of one module. What it leaves out is inherited.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModuleEntry {
    pub(crate) shape: Option<Vec<Expression>>,
    pub(crate) per: Option<Scope>,
    /// The kind of layer that has the module. Without it, every layer does.
    pub(crate) on: Option<String>,
    /// How many there are of a module outside the decoder's layers, such as in a vision tower.
    pub(crate) count: Option<Expression>,
    pub(crate) when: Option<Expression>,
    pub(crate) bias: Option<Expression>,
    pub(crate) split: Option<Division>,
    /// The number of heads or groups, which tensor parallelism must not cut through.
    pub(crate) heads: Option<Expression>,
    /// Whether ranks that outnumber those heads hold copies of whole heads.
    pub(crate) copies_heads: Option<bool>,
    /// Whether each head's rows are followed by as many rows of its output gate.
    pub(crate) gated: Option<bool>,
    pub(crate) buffer: Option<bool>,
    /// Whether the norm multiplies by one plus its weight.
    pub(crate) zero_centered: Option<bool>,
    /// Whether the module serves only multi-token prediction.
    pub(crate) prediction: Option<bool>,
}

impl ModuleEntry {
    /// This entry, with what it leaves out taken from `inherited`.
    pub(super) fn over(self, inherited: Self) -> Self {
        Self {
            shape: self.shape.or(inherited.shape),
            per: self.per.or(inherited.per),
            on: self.on.or(inherited.on),
            count: self.count.or(inherited.count),
            when: self.when.or(inherited.when),
            bias: self.bias.or(inherited.bias),
            split: self.split.or(inherited.split),
            heads: self.heads.or(inherited.heads),
            copies_heads: self.copies_heads.or(inherited.copies_heads),
            gated: self.gated.or(inherited.gated),
            buffer: self.buffer.or(inherited.buffer),
            zero_centered: self.zero_centered.or(inherited.zero_centered),
            prediction: self.prediction.or(inherited.prediction),
        }
    }

    pub(crate) fn scope(&self) -> Scope {
        self.per.unwrap_or(Scope::Start)
    }

    pub(super) fn formulas(&self) -> impl Iterator<Item = &Expression> {
        let others = [&self.count, &self.when, &self.bias, &self.heads];
        let shape = self.shape.iter().flatten();
        shape.chain(others.into_iter().flatten())
    }
}
