//! A part's weights by name, for the checks that read no bytes.

use std::collections::BTreeMap;
use std::ops::Bound;

use reshardcheck_core::LogicalTensor;
use reshardcheck_models::name_guesses::is_training_state;

/// The tensors of a part, without the state of the optimizer and the trainer.
pub(super) struct WeightTable<'a>(BTreeMap<&'a str, &'a LogicalTensor>);

impl<'a> WeightTable<'a> {
    pub(super) fn of(tensors: &'a [LogicalTensor]) -> Self {
        let weights = tensors.iter().filter(|it| !is_training_state(&it.name));
        Self(weights.map(|tensor| (&*tensor.name, tensor)).collect())
    }

    /// Returns the tensors in the order of their names.
    pub(super) fn iter(&self) -> impl Iterator<Item = &'a LogicalTensor> + Clone {
        self.0.values().copied()
    }

    /// Returns the rest of each name that starts with `stem`.
    pub(super) fn endings(&self, stem: &str) -> impl Iterator<Item = &'a str> {
        let from = self
            .0
            .range::<str, _>((Bound::Included(stem), Bound::Unbounded));
        from.map_while(move |(name, _)| name.strip_prefix(stem))
    }
}
