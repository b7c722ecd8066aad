//! A part's weights by name, for the checks that read no bytes.

use std::collections::BTreeMap;
use std::ops::Bound;

use reshardcheck_core::LogicalTensor;

use super::names;

/// The optimizer's state is left out.
pub(super) struct WeightTable<'a>(BTreeMap<&'a str, &'a LogicalTensor>);

impl<'a> WeightTable<'a> {
    pub(super) fn of(tensors: &'a [LogicalTensor]) -> Self {
        let weights = tensors
            .iter()
            .filter(|it| !names::is_optimizer_state(&it.name));
        Self(weights.map(|tensor| (&*tensor.name, tensor)).collect())
    }

    pub(super) fn get(&self, name: &str) -> Option<&'a LogicalTensor> {
        self.0.get(name).copied()
    }

    /// Whether the tensor is stored, as it is or in a quantiser's form.
    pub(super) fn holds(&self, name: &str) -> bool {
        let stem = name.strip_suffix("weight").unwrap_or(name);
        self.0.contains_key(name)
            || !name.ends_with("bias") && self.endings(stem).any(names::may_stand_for_weight)
    }

    /// In the order of their names.
    pub(super) fn iter(&self) -> impl Iterator<Item = &'a LogicalTensor> + Clone {
        self.0.values().copied()
    }

    /// The rest of each name that starts with `stem`.
    pub(super) fn endings(&self, stem: &str) -> impl Iterator<Item = &'a str> {
        let from = self
            .0
            .range::<str, _>((Bound::Included(stem), Bound::Unbounded));
        from.map_while(move |(name, _)| name.strip_prefix(stem))
    }
}

#[cfg(test)]
pub(super) fn tensors_named(names: &[impl AsRef<str>]) -> Vec<LogicalTensor> {
    let dtype = reshardcheck_core::Dtype::Float32;
    names
        .iter()
        .map(|name| LogicalTensor::new(name.as_ref(), dtype, &[2, 2]))
        .collect()
}
