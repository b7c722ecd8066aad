//! The right tensors of one dtype, from which wrong values may have come.

use std::collections::HashMap;

use rayon::prelude::*;
use reshardcheck_support::SystemError;

use super::elements::hash_bytes;
use super::fingerprints::{Fingerprints, Indexed, LineIndex};
use super::grid::Grid;
use crate::TensorValues;

/// Rows and columns in the index, at 24 bytes each. That is about 80 GiB of a large model.
const INDEXED_LINES: u64 = 1 << 23;
/// Tensors that might be equal are told apart by this many elements.
const OPENING_LEN: u64 = 256;
/// Of tensors that open alike, this many are compared in full.
const TWINS_TRIED: usize = 4;

/// Its indexes are made when first needed, and then serve every wrong tensor.
pub(super) struct Donors<'a> {
    /// By name.
    pub(super) tensors: Vec<TensorValues<'a>>,
    lines: Option<LineIndex>,
    by_opening: Option<HashMap<Opening, Vec<usize>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Opening {
    shape: Vec<u64>,
    hash: u64,
}

impl Opening {
    fn of(values: &TensorValues) -> Result<Self, SystemError> {
        let bytes = values.to_vec(0..values.elements().min(OPENING_LEN))?;
        Ok(Self {
            shape: values.shape().to_vec(),
            hash: hash_bytes(&bytes),
        })
    }
}

impl<'a> Donors<'a> {
    pub(super) fn new(mut tensors: Vec<TensorValues<'a>>) -> Self {
        tensors.retain(|values| values.elements() > 0);
        tensors.sort_by(|a, b| a.name().cmp(b.name()));
        Self {
            tensors,
            lines: None,
            by_opening: None,
        }
    }

    /// A tensor of another name that equals `values`.
    pub(super) fn twin_of(
        &mut self,
        values: &TensorValues,
    ) -> Result<Option<&TensorValues<'a>>, SystemError> {
        let by_opening = match &mut self.by_opening {
            Some(made) => made,
            empty => empty.insert(index_openings(&self.tensors)?),
        };
        let alike = by_opening.get(&Opening::of(values)?).into_iter().flatten();
        let others = alike
            .map(|&at| &self.tensors[at])
            .filter(|other| other.name() != values.name());
        for other in others.take(TWINS_TRIED) {
            if other.equals(values)? {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    pub(super) fn indexed(&mut self) -> Result<Indexed<'_, 'a>, SystemError> {
        let index = match &mut self.lines {
            Some(made) => made,
            empty => empty.insert(index_lines(&self.tensors)?),
        };
        Ok(Indexed {
            index,
            tensors: &self.tensors,
        })
    }

    /// All of them, those first whose names sort nearest to `name`.
    pub(super) fn around(&self, name: &str) -> impl Iterator<Item = &TensorValues<'a>> {
        let middle = self.tensors.partition_point(|values| values.name() < name);
        let sides = move |step: usize| [Some(middle + step), middle.checked_sub(step + 1)];
        let positions = (0..self.tensors.len()).flat_map(sides).flatten();
        positions.filter_map(|at| self.tensors.get(at))
    }
}

fn index_openings(tensors: &[TensorValues]) -> Result<HashMap<Opening, Vec<usize>>, SystemError> {
    let mut index: HashMap<_, Vec<_>> = HashMap::new();
    for (at, values) in tensors.iter().enumerate() {
        index.entry(Opening::of(values)?).or_default().push(at);
    }
    Ok(index)
}

fn index_lines(tensors: &[TensorValues]) -> Result<LineIndex, SystemError> {
    let mut lines = 0;
    let fitting = tensors.iter().take_while(|values| {
        lines += Grid::of(values).map_or(0, |grid| grid.rows + grid.columns);
        lines <= INDEXED_LINES
    });
    let prints = tensors[..fitting.count()].par_iter().map(Fingerprints::of);
    Ok(LineIndex::new(prints.collect::<Result<_, _>>()?))
}
