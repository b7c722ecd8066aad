//! A rule: one key of a state dict, and the modules that its tensor holds.

use serde::Deserialize;

use crate::Variant;
use crate::model::module::{Division, Module, Parameter, Scope};
use crate::naming::key_pattern::{KeyAddress, KeyPattern};

/// A rule with its keys spelled out. Where a key lacks the number that its modules need, the tensor has a
/// leading axis for the layers or the experts.
#[derive(Clone, Debug)]
pub struct KeyRule {
    pub(crate) weight_key: KeyPattern,
    pub(crate) bias_key: Option<KeyPattern>,
    pub modules: Vec<Module>,
    pub(crate) scope: Scope,
    /// Whether its modules are in a numbered list: the decoder's layers, or the blocks of a vision tower.
    pub(crate) is_numbered: bool,
    /// The number of axes that the weight of each of its modules has.
    pub(crate) module_axes: usize,
    pub(crate) packing: Packing,
    /// The number of groups, which is 1 unless the packing is grouped.
    pub(crate) groups: u64,
    /// Whether a matrix is stored as [in, out].
    pub(crate) is_transposed: bool,
    /// Whether the tensor is stored as a matrix, whatever axes it has.
    pub is_reshaped: bool,
    pub(crate) division: Division,
    /// The variant that it is written under. Every rule is read.
    pub(crate) variant: Option<Variant>,
    /// A module that the layer must have for it to be written.
    pub(crate) beside: Option<Module>,
    /// Whether it is a norm that Megatron stores minus one under `layernorm_zero_centered_gamma`.
    pub(crate) is_norm: bool,
    /// Whether the queries and keys are in halves here, where transformers has their rotary pairs side by side.
    pub(crate) has_rotary_halves: bool,
    pub(crate) has_bias_on_first_rank: bool,
}

/// How several modules share a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Packing {
    /// All rows of the first module, then all of the next. A rank holds its share of each.
    #[default]
    Joined,
    /// The same rows, of which a rank holds one run.
    JoinedAsOne,
    /// Each group's share of every module in turn, such as a KV head's queries, key and value.
    Grouped,
    /// One row of each module in turn.
    Interleaved,
    /// The modules lie along an axis of their own.
    Stacked,
}

impl KeyRule {
    pub fn is_expert(&self) -> bool {
        self.scope == Scope::Expert
    }

    pub(crate) fn has_layer_axis(&self) -> bool {
        self.is_numbered && !self.weight_key.has_layer_number()
    }

    pub fn has_expert_axis(&self) -> bool {
        self.is_expert() && !self.weight_key.has_expert_number()
    }

    pub(crate) fn pattern(&self, parameter: Parameter) -> Option<&KeyPattern> {
        match parameter {
            Parameter::Weight => Some(&self.weight_key),
            Parameter::Bias => self.bias_key.as_ref(),
        }
    }

    /// Whether, of the ranks that cut an expert, only the first has this parameter. The others have zeros, so
    /// that the sum over the ranks has it once.
    pub fn is_zero_after_first_rank(&self, parameter: Parameter) -> bool {
        self.has_bias_on_first_rank && parameter == Parameter::Bias
    }

    /// Whether a rank holds a share of each module, and not one run of the rows.
    pub fn is_cut_by_module(&self) -> bool {
        self.packing == Packing::Joined && self.division == Division::Rows
    }

    /// The axis that tensor parallelism cuts in a tensor with this many axes. `None` if ranks hold copies.
    pub fn cut_axis(&self, parameter: Parameter, axes: usize) -> Option<usize> {
        let transposed = usize::from(self.is_transposed);
        let from_the_end = match (self.division, parameter) {
            (Division::Copied, _) | (Division::Columns, Parameter::Bias) => return None,
            (Division::Rows, Parameter::Bias) => 1,
            (Division::Rows, _) => self.module_axes - transposed,
            (Division::Columns, _) => self.module_axes - 1 + transposed,
        };
        axes.checked_sub(from_the_end).filter(|&axis| axis < axes)
    }

    /// The key at an address. A rule that has no key for a bias gives that of the weight.
    pub fn key_at(&self, address: KeyAddress) -> String {
        let pattern = self.pattern(address.parameter);
        pattern.unwrap_or(&self.weight_key).key_at(address)
    }
}
