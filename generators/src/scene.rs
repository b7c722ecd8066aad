//! What a sound case is made of: whole tensors, and the layouts that they move between.

use reshardcheck_case::Model;

use crate::layout::Layout;
use crate::tensor::{Tensor, sequences};
use crate::values::Sequence;

#[derive(Clone, Debug)]
pub(crate) struct Scene {
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) source: Layout,
    /// Without one, the case is a plain merge.
    pub(crate) target: Option<Layout>,
    pub(crate) model: Option<Model>,
    /// Sets the low bits of the values.
    pub(crate) salt: u64,
}

impl Scene {
    /// Each tensor with its values.
    pub(crate) fn sequences(&self) -> impl Iterator<Item = (&Tensor, Sequence)> {
        self.tensors.iter().zip(sequences(&self.tensors, self.salt))
    }
}
