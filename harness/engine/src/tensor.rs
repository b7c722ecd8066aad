//! A checkpoint's fragments, grouped by logical tensor and by replica group.

use std::collections::{BTreeMap, HashMap};

use reshardcheck_format::{Fragment, Piece, element_count};

pub(crate) struct Tensor<'a> {
    /// The first fragment, which speaks for the tensor.
    pub(crate) first: &'a Fragment,
    /// Indices of the fragments, one list for each replica group or unreplicated fragment.
    pub(crate) groups: Vec<Vec<usize>>,
}

impl<'a> Tensor<'a> {
    /// Sorted by id.
    pub(crate) fn all(fragments: &'a [Fragment]) -> Vec<Self> {
        let mut tensors: BTreeMap<&str, Self> = BTreeMap::new();
        let mut replica_groups = HashMap::new();
        for (index, fragment) in fragments.iter().enumerate() {
            let Piece {
                logical_tensor_id: name,
                element_offset,
                element_extent,
                ..
            } = &fragment.piece;
            let groups = &mut tensors
                .entry(name)
                .or_insert_with(|| Self {
                    first: fragment,
                    groups: Vec::new(),
                })
                .groups;
            let position = match &fragment.replica.group_id {
                Some(id) => *replica_groups
                    .entry((name, id, element_offset, element_extent))
                    .or_insert(groups.len()),
                None => groups.len(),
            };
            match groups.get_mut(position) {
                Some(group) => group.push(index),
                None => groups.push(vec![index]),
            }
        }
        tensors.into_values().collect()
    }

    pub(crate) fn name(&self) -> &'a str {
        &self.first.piece.logical_tensor_id
    }

    pub(crate) fn shape(&self) -> &'a [u64] {
        &self.first.piece.global_shape
    }

    pub(crate) fn width(&self) -> usize {
        self.first.piece.dtype.width()
    }

    pub(crate) fn bytes(&self) -> u64 {
        element_count(self.shape())
            .unwrap_or(u64::MAX)
            .saturating_mul(self.width() as u64)
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = usize> {
        self.groups.iter().flatten().copied()
    }
}

pub(crate) fn find<'t, 'a>(tensors: &'t [Tensor<'a>], name: &str) -> Option<&'t Tensor<'a>> {
    tensors
        .binary_search_by_key(&name, |tensor| tensor.name())
        .ok()
        .map(|position| &tensors[position])
}
