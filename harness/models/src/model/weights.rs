//! The tensors that transformers saves for a config.

use std::collections::HashMap;

use crate::model::module::{Module, Parameter};
use crate::naming::key_pattern::KeyAddress;

/// One tensor that transformers saves. A tied model has none for its head.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Weight {
    pub name: String,
    pub shape: Vec<u64>,
    /// Its layer of the decoder.
    pub layer: Option<u64>,
    /// Its number in another list, such as the blocks of a vision tower.
    pub block: Option<u64>,
    /// Its expert, unless it holds none or all of them.
    pub expert: Option<u64>,
    pub modules: Vec<Module>,
    pub parameter: Parameter,
    /// Whether it serves only multi-token prediction. transformers drops such tensors when it loads.
    pub is_prediction: bool,
    pub(super) is_buffer: bool,
}

impl Weight {
    /// Whether it is no parameter, so that FSDP leaves a copy on every rank.
    pub fn is_buffer(&self) -> bool {
        self.is_buffer
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WeightList {
    pub(crate) all: Vec<Weight>,
    /// A weight that holds all experts is listed under no expert.
    pub(super) positions: HashMap<(Module, KeyAddress), usize>,
}

impl WeightList {
    /// Tensors that belong to no module, each a name, a shape and whether it is a buffer.
    pub(crate) fn plain(tensors: Vec<(String, Vec<u64>, bool)>) -> Self {
        let weight = |(name, shape, is_buffer)| Weight {
            name,
            shape,
            layer: None,
            block: None,
            expert: None,
            modules: Vec::new(),
            parameter: Parameter::Weight,
            is_prediction: false,
            is_buffer,
        };
        Self {
            all: tensors.into_iter().map(weight).collect(),
            positions: HashMap::new(),
        }
    }

    pub(crate) fn position_of(&self, module: Module, address: KeyAddress) -> Option<usize> {
        let of_all_experts = KeyAddress {
            expert: None,
            ..address
        };
        let own = self.positions.get(&(module, address));
        (own.or_else(|| self.positions.get(&(module, of_all_experts)))).copied()
    }
}
