//! Defines the content of a sound case: its whole tensors and the layouts that they move between.

use reshardcheck_case::Model;
use serde_json::{Map, Value};

use crate::layout::Layout;
use crate::tensor::{Tensor, value_generators};
use crate::values::ValueGenerator;

/// The tensors, layouts and model of a sound case.
#[derive(Clone, Debug)]
pub(crate) struct CaseContent {
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) source: Layout,
    /// The target layout. If it is `None`, the case is a plain merge.
    pub(crate) target: Option<Layout>,
    pub(crate) model: Option<Model>,
    /// The `config.json` of the checkpoint that the tensors are from.
    pub(crate) config: Option<Map<String, Value>>,
    /// The seed for the low bits of the values.
    pub(crate) salt: u64,
}

impl CaseContent {
    /// Returns each tensor with the generator of its values.
    pub(crate) fn value_generators(&self) -> impl Iterator<Item = (&Tensor, ValueGenerator)> {
        self.tensors
            .iter()
            .zip(value_generators(&self.tensors, self.salt))
    }
}
