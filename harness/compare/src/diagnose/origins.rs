//! Indexes the right tensors of one dtype, from which wrong values may have come.

use std::collections::HashMap;

use rayon::prelude::*;
use reshardcheck_support::SystemError;

use super::elements::hash_bytes;
use super::grid::Grid;
use super::line_hashes::{IndexedTensors, LineHashes, LineIndex};
use crate::TensorValues;

/// The index holds at most this many rows and columns, at 24 bytes each. That covers about 80 GiB
/// of a large model.
const INDEXED_LINES: u64 = 1 << 23;
/// This many leading elements are hashed to find the tensors that might be equal.
const PREFIX_LEN: u64 = 256;
/// At most this many tensors with the same leading elements are compared in full.
const MOST_FULL_COMPARISONS: usize = 4;

/// The right tensors of one dtype. Each index is built on first use and then serves every wrong
/// tensor.
pub(super) struct OriginIndex<'a> {
    /// The tensors, sorted by name.
    pub(super) tensors: Vec<TensorValues<'a>>,
    lines: Option<LineIndex>,
    by_prefix: Option<HashMap<PrefixKey, Vec<usize>>>,
}

/// A tensor's shape and the hash of its leading elements.
#[derive(PartialEq, Eq, Hash)]
struct PrefixKey {
    shape: Vec<u64>,
    hash: u64,
}

impl PrefixKey {
    fn of(values: &TensorValues) -> Result<Self, SystemError> {
        let bytes = values.to_vec(0..values.elements().min(PREFIX_LEN))?;
        Ok(Self {
            shape: values.shape().to_vec(),
            hash: hash_bytes(&bytes),
        })
    }
}

impl<'a> OriginIndex<'a> {
    pub(super) fn new(mut tensors: Vec<TensorValues<'a>>) -> Self {
        tensors.retain(|values| values.elements() > 0);
        tensors.sort_by(|a, b| a.name().cmp(b.name()));
        Self {
            tensors,
            lines: None,
            by_prefix: None,
        }
    }

    /// Returns a tensor that equals `values` and has another name.
    pub(super) fn twin_of(
        &mut self,
        values: &TensorValues,
    ) -> Result<Option<&TensorValues<'a>>, SystemError> {
        let by_prefix = match &mut self.by_prefix {
            Some(made) => made,
            empty => empty.insert(index_prefixes(&self.tensors)?),
        };
        let alike = by_prefix.get(&PrefixKey::of(values)?).into_iter().flatten();
        let others = alike
            .map(|&at| &self.tensors[at])
            .filter(|other| other.name() != values.name());
        for other in others.take(MOST_FULL_COMPARISONS) {
            if other.equals(values)? {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    pub(super) fn indexed(&mut self) -> Result<IndexedTensors<'_, 'a>, SystemError> {
        let index = match &mut self.lines {
            Some(made) => made,
            empty => empty.insert(index_lines(&self.tensors)?),
        };
        Ok(IndexedTensors {
            index,
            tensors: &self.tensors,
        })
    }

    /// Returns all the tensors, starting with those whose names sort nearest to `name`.
    pub(super) fn around(&self, name: &str) -> impl Iterator<Item = &TensorValues<'a>> {
        let middle = self.tensors.partition_point(|values| values.name() < name);
        let sides = move |step: usize| [Some(middle + step), middle.checked_sub(step + 1)];
        let positions = (0..self.tensors.len()).flat_map(sides).flatten();
        positions.filter_map(|at| self.tensors.get(at))
    }
}

fn index_prefixes(tensors: &[TensorValues]) -> Result<HashMap<PrefixKey, Vec<usize>>, SystemError> {
    let mut index: HashMap<_, Vec<_>> = HashMap::new();
    for (at, values) in tensors.iter().enumerate() {
        index.entry(PrefixKey::of(values)?).or_default().push(at);
    }
    Ok(index)
}

fn index_lines(tensors: &[TensorValues]) -> Result<LineIndex, SystemError> {
    let mut lines = 0;
    let fitting = tensors.iter().take_while(|values| {
        lines += Grid::of(values).map_or(0, |grid| grid.rows + grid.columns);
        lines <= INDEXED_LINES
    });
    let hashes = tensors[..fitting.count()].par_iter().map(LineHashes::of);
    Ok(LineIndex::new(hashes.collect::<Result<_, _>>()?))
}
