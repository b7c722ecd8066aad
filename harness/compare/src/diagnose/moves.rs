//! Elements that were found elsewhere, and how to sum them up.

use std::collections::BTreeMap;

use super::cause::{Cause, Displacement};
use super::grid::{Grid, Patch};
use super::spot::Spot;
use crate::TensorValues;

/// More moves than this are counted, not listed.
const LISTED: usize = 4;

/// `here` holds what `donor` should have `there`.
#[derive(Clone)]
pub(super) struct Transplant<'a> {
    pub(super) here: Patch,
    pub(super) donor: TensorValues<'a>,
    pub(super) there: Patch,
}

#[derive(Default)]
pub(super) struct Traced<'a> {
    pub(super) moves: Vec<Transplant<'a>>,
    /// Whether every wrong element is moved or is a fill.
    pub(super) is_complete: bool,
}

/// The shape in which patches are named: a tensor's, or that of one of its like slices.
#[derive(Clone, Copy)]
struct Frame<'s> {
    shape: &'s [u64],
    split: usize,
}

impl<'a> Traced<'a> {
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

    /// `is_permutation` says that the wrong elements of `actual` hold each other's values.
    pub(super) fn causes(&self, actual: &TensorValues, is_permutation: bool) -> Vec<Cause> {
        let mut frame = Frame::of(actual);
        let mut moves = &self.moves[..];
        let mut slices = 1;
        if let Some(axis) = self.axis_of_like_slices(actual) {
            slices = frame.shape[..axis].iter().product();
            frame = Frame {
                shape: &frame.shape[axis..],
                split: frame.split - axis,
            };
            moves = &moves[..moves.len() / slices as usize];
        }
        let displacement = |found: &Transplant| {
            let is_own = is_own(found, actual);
            let theirs = if is_own {
                frame
            } else {
                Frame::of(&found.donor)
            };
            Displacement {
                here: frame.spot(&found.here),
                there: theirs.spot(&found.there),
                donor: (!is_own).then(|| found.donor.name().to_owned()),
                slices,
            }
        };
        if moves.len() <= LISTED {
            return listed(moves.iter().map(displacement).collect());
        }
        let mut by_donor: BTreeMap<&str, Vec<&Transplant>> = BTreeMap::new();
        for found in moves {
            by_donor.entry(found.donor.name()).or_default().push(found);
        }
        let counted = |moves: Vec<&Transplant>| match moves[..] {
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
        by_donor.into_values().take(LISTED).map(counted).collect()
    }

    /// If the tensor is a stack of slices that each have the same moves within them: a slice's first axis.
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
        let is_shifted = |first: &Patch, other: &Patch, by: u64| match first.clone() {
            Patch::Block { rows, columns } if rows.end <= rows_each => {
                *other
                    == Patch::Block {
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

fn is_own(found: &Transplant, actual: &TensorValues) -> bool {
    found.donor.name() == actual.name() && found.donor.shape() == actual.shape()
}

/// A cause for each, or for each two that undo each other.
fn listed(displacements: Vec<Displacement>) -> Vec<Cause> {
    let mut causes = Vec::new();
    for next in displacements {
        let is_reverse = |cause: &Cause| matches!(cause, Cause::Moved(earlier) if earlier.donor.is_none() && earlier.here == next.there && earlier.there == next.here);
        match causes.iter().position(is_reverse) {
            Some(at) if next.donor.is_none() => causes[at] = Cause::Swapped(next.reversed()),
            _ => causes.push(Cause::Moved(next)),
        }
    }
    causes
}

impl<'s> Frame<'s> {
    fn of(values: &'s TensorValues) -> Self {
        Self {
            shape: values.shape(),
            split: Grid::of(values).map_or(0, |grid| grid.split),
        }
    }

    fn spot(self, patch: &Patch) -> Spot {
        Spot::of_patch(patch, self.shape, self.split)
    }
}
