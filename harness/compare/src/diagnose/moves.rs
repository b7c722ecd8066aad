//! Records elements that were found elsewhere, and summarises them as causes.

use std::collections::BTreeMap;

use super::cause::{Cause, Displacement};
use super::grid::{ElementRange, Grid};
use super::tensor_part::TensorPart;
use crate::TensorValues;

/// At most this many moves are listed. Any more are only counted.
const MOST_LISTED_MOVES: usize = 4;

/// Says that `here` in the wrong tensor holds the values that `origin` has at `there`.
#[derive(Clone)]
pub(super) struct MovedRange<'a> {
    pub(super) here: ElementRange,
    pub(super) origin: TensorValues<'a>,
    pub(super) there: ElementRange,
}

/// The moves that a search has found in one wrong tensor.
#[derive(Default)]
pub(super) struct TracedMoves<'a> {
    pub(super) moves: Vec<MovedRange<'a>>,
    /// Whether every wrong element is explained by a move or by a fill.
    pub(super) is_complete: bool,
}

/// The shape against which ranges are named. It is a tensor's shape, or that of one slice of a
/// stack.
#[derive(Clone, Copy)]
struct NamingShape<'s> {
    shape: &'s [u64],
    split: usize,
}

impl<'a> TracedMoves<'a> {
    pub(super) fn elements(&self) -> u64 {
        self.moves.iter().map(|found| found.here.elements()).sum()
    }

    pub(super) fn or_better(self, other: Self) -> Self {
        let worth = |traced: &Self| (traced.is_complete, traced.elements());
        if worth(&other) > worth(&self) {
            other
        } else {
            self
        }
    }

    /// Summarises the moves as causes. `is_permutation` says that the wrong elements of `actual`
    /// hold each other's values.
    pub(super) fn causes(&self, actual: &TensorValues, is_permutation: bool) -> Vec<Cause> {
        let mut naming_shape = NamingShape::of(actual);
        let mut moves = &self.moves[..];
        let mut slices = 1;
        if let Some(axis) = self.axis_of_like_slices(actual) {
            slices = naming_shape.shape[..axis].iter().product();
            naming_shape = NamingShape {
                shape: &naming_shape.shape[axis..],
                split: naming_shape.split - axis,
            };
            moves = &moves[..moves.len() / slices as usize];
        }
        let displacement = |found: &MovedRange| {
            let is_own = is_own(found, actual);
            let theirs = if is_own {
                naming_shape
            } else {
                NamingShape::of(&found.origin)
            };
            Displacement {
                here: naming_shape.part(&found.here),
                there: theirs.part(&found.there),
                origin: (!is_own).then(|| found.origin.name().to_owned()),
                slices,
            }
        };
        if moves.len() <= MOST_LISTED_MOVES {
            return listed(moves.iter().map(displacement).collect());
        }
        let mut by_origin: BTreeMap<&str, Vec<&MovedRange>> = BTreeMap::new();
        for found in moves {
            by_origin
                .entry(found.origin.name())
                .or_default()
                .push(found);
        }
        let counted = |moves: Vec<&MovedRange>| match moves[..] {
            [only] => Cause::Moved(displacement(only)),
            _ => Cause::ManyMoved {
                first: moves
                    .iter()
                    .take(2)
                    .map(|found| displacement(found))
                    .collect(),
                more: moves.len() - 2,
                is_permutation,
            },
        };
        by_origin
            .into_values()
            .take(MOST_LISTED_MOVES)
            .map(counted)
            .collect()
    }

    /// Returns the first axis of a slice, if the tensor is a stack whose slices all have the same
    /// moves.
    fn axis_of_like_slices(&self, actual: &TensorValues) -> Option<usize> {
        let grid = Grid::of(actual)?;
        if self.moves.is_empty() || !self.moves.iter().all(|found| is_own(found, actual)) {
            return None;
        }
        (1..grid.split).rev().find(|&axis| {
            let slices: u64 = actual.shape()[..axis].iter().product();
            slices > 1 && self.repeats(slices, grid.rows / slices)
        })
    }

    fn repeats(&self, slices: u64, rows_each: u64) -> bool {
        if !self.moves.len().is_multiple_of(slices as usize) {
            return false;
        }
        let pattern = &self.moves[..self.moves.len() / slices as usize];
        let is_shifted = |first: &ElementRange, other: &ElementRange, by: u64| match first.clone() {
            ElementRange::Block { rows, columns } if rows.end <= rows_each => {
                *other
                    == ElementRange::Block {
                        rows: rows.start + by..rows.end + by,
                        columns,
                    }
            }
            _ => false,
        };
        self.moves.iter().enumerate().all(|(at, found)| {
            let first = &pattern[at % pattern.len()];
            let by = (at / pattern.len()) as u64 * rows_each;
            is_shifted(&first.here, &found.here, by) && is_shifted(&first.there, &found.there, by)
        })
    }
}

fn is_own(found: &MovedRange, actual: &TensorValues) -> bool {
    found.origin.name() == actual.name() && found.origin.shape() == actual.shape()
}

/// Returns one cause for each displacement. Two displacements that undo each other become one swap.
fn listed(displacements: Vec<Displacement>) -> Vec<Cause> {
    let mut causes = Vec::new();
    for next in displacements {
        let is_reverse = |cause: &Cause| matches!(cause, Cause::Moved(earlier) if earlier.origin.is_none() && earlier.here == next.there && earlier.there == next.here);
        match causes.iter().position(is_reverse) {
            Some(at) if next.origin.is_none() => causes[at] = Cause::Swapped(next.reversed()),
            _ => causes.push(Cause::Moved(next)),
        }
    }
    causes
}

impl<'s> NamingShape<'s> {
    fn of(values: &'s TensorValues) -> Self {
        Self {
            shape: values.shape(),
            split: Grid::of(values).map_or(0, |grid| grid.split),
        }
    }

    fn part(self, range: &ElementRange) -> TensorPart {
        TensorPart::of_range(range, self.shape, self.split)
    }
}
