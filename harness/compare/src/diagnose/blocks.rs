//! Traces blocks and flat runs: it looks for the first few wrong elements among the right ones, grows
//! that match as far as it holds, and goes on from the next element that is still unexplained.

use std::cmp::Reverse;
use std::ops::Range;

use rayon::prelude::*;
use reshardcheck_support::SystemError;

use super::chance::Chance;
use super::elements::{common_len, patterns};
use super::fills::FillValues;
use super::grid::{Grid, Patch};
use super::moves::{Traced, Transplant};
use crate::TensorValues;
use crate::read::geometry::steps;

/// Each block costs one pass over the tensors that are searched.
const MOST_BLOCKS: usize = 16;
const PROBE_LEN: u64 = 32;
/// The best matches of a probe, which are grown.
const CANDIDATES: usize = 8;

pub(super) struct BlockSearch<'s, 'a> {
    pub(super) actual: &'s TensorValues<'s>,
    /// `None` if no tensor of its shape was expected.
    pub(super) expected: Option<&'s TensorValues<'s>>,
    /// In the order in which they are searched.
    pub(super) donors: Vec<TensorValues<'a>>,
    pub(super) fills: FillValues<'s>,
    pub(super) chance: Chance,
}

/// The flat positions of one element in the wrong tensor and in a donor.
#[derive(Clone, Copy)]
struct Anchor {
    here: u64,
    there: u64,
}

/// The better sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ProbeMatch {
    len: Reverse<usize>,
    position: u64,
}

impl<'a> BlockSearch<'_, 'a> {
    pub(super) fn trace(mut self) -> Result<Traced<'a>, SystemError> {
        let mut moves = Vec::new();
        let mut position = 0;
        while let Some(next) = self.next_unexplained(position, &moves)? {
            position = next;
            let found = match moves.len() < MOST_BLOCKS {
                true => self.find(position)?,
                false => None,
            };
            match found {
                Some(found) => moves.push(found),
                None => {
                    return Ok(Traced {
                        moves,
                        is_complete: false,
                    });
                }
            }
        }
        Ok(Traced {
            moves,
            is_complete: true,
        })
    }

    fn next_unexplained(
        &self,
        from: u64,
        moves: &[Transplant],
    ) -> Result<Option<u64>, SystemError> {
        let grid = Grid::of(self.actual);
        for block in steps(from..self.actual.elements(), self.actual.block_len()) {
            let actual = read(self.actual, block.clone())?;
            let expected = self
                .expected
                .map(|values| read(values, block.clone()))
                .transpose()?;
            let mut position = block.start;
            while position < block.end {
                let at = (position - block.start) as usize;
                let is_right = expected
                    .as_ref()
                    .is_some_and(|right| right[at] == actual[at]);
                if is_right || self.fills.fill_of(actual[at]).is_some() {
                    position += 1;
                    continue;
                }
                match moves
                    .iter()
                    .find_map(|found| found.here.end_from(position, grid))
                {
                    Some(end) => position = end,
                    None => return Ok(Some(position)),
                }
            }
        }
        Ok(None)
    }

    /// The largest block around `here` that the first donor with a telling one has.
    fn find(&mut self, here: u64) -> Result<Option<Transplant<'a>>, SystemError> {
        let probe = read(
            self.actual,
            here..self.actual.elements().min(here + PROBE_LEN),
        )?;
        let mut tries = 0;
        for (rank, donor) in self.donors.iter().enumerate() {
            tries += donor.elements();
            let mut grown = Vec::new();
            for there in best_matches(donor, &probe)? {
                let anchor = Anchor { here, there };
                grown.extend(grow_block(self.actual, donor, anchor)?);
                grown.push(grow_run(self.actual, donor, anchor)?);
            }
            let largest = grown
                .into_iter()
                .min_by_key(|found| Reverse(found.here.elements()));
            if let Some(found) =
                largest.filter(|found| self.chance.is_telling(found.here.elements(), tries))
            {
                // The next block is likely to come from the same tensor.
                self.donors[..=rank].rotate_right(1);
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

fn read(values: &TensorValues, range: Range<u64>) -> Result<Vec<u64>, SystemError> {
    Ok(patterns(&values.to_vec(range)?, values.dtype().width()))
}

/// The positions in `donor` at which the most of `probe` is found.
fn best_matches(donor: &TensorValues, probe: &[u64]) -> Result<Vec<u64>, SystemError> {
    let blocks: Vec<_> = steps(0..donor.elements(), donor.block_len()).collect();
    let of_blocks = blocks
        .into_par_iter()
        .map(|block| best_matches_in(donor, block, probe));
    let mut best = of_blocks.collect::<Result<Vec<_>, _>>()?.concat();
    best.sort_unstable();
    Ok(best
        .iter()
        .take(CANDIDATES)
        .map(|found| found.position)
        .collect())
}

fn best_matches_in(
    donor: &TensorValues,
    block: Range<u64>,
    probe: &[u64],
) -> Result<Vec<ProbeMatch>, SystemError> {
    let elements = read(
        donor,
        block.start..donor.elements().min(block.end + PROBE_LEN),
    )?;
    let mut best = Vec::new();
    for (at, position) in block.enumerate() {
        if elements[at] != probe[0] {
            continue;
        }
        let found = ProbeMatch {
            len: Reverse(common_len(probe, &elements[at..])),
            position,
        };
        if best.get(CANDIDATES - 1).is_none_or(|worst| found < *worst) {
            best.insert(best.partition_point(|other| *other < found), found);
            best.truncate(CANDIDATES);
        }
    }
    Ok(best)
}

/// How many elements from the anchor on are equal, up to `most`.
fn equal_after(
    actual: &TensorValues,
    donor: &TensorValues,
    anchor: Anchor,
    most: u64,
) -> Result<u64, SystemError> {
    let mut equal = 0;
    while equal < most {
        // Most matches are accidents and end at once, so the steps start small.
        let len = (4 * equal).clamp(1 << 10, 1 << 17).min(most - equal);
        let ours = actual.to_vec(anchor.here + equal..anchor.here + equal + len)?;
        let theirs = donor.to_vec(anchor.there + equal..anchor.there + equal + len)?;
        if ours != theirs {
            return Ok(equal + (common_len(&ours, &theirs) / actual.dtype().width()) as u64);
        }
        equal += len;
    }
    Ok(equal)
}

/// How many elements before the anchor are equal, up to `most`. A block may begin with a few that are
/// right or zero by chance.
fn equal_before(
    actual: &TensorValues,
    donor: &TensorValues,
    anchor: Anchor,
    most: u64,
) -> Result<u64, SystemError> {
    let len = most.min(PROBE_LEN);
    let ours = read(actual, anchor.here - len..anchor.here)?;
    let theirs = read(donor, anchor.there - len..anchor.there)?;
    Ok(common_len(ours.iter().rev(), theirs.iter().rev()) as u64)
}

fn grow_run<'a>(
    actual: &TensorValues,
    donor: &TensorValues<'a>,
    anchor: Anchor,
) -> Result<Transplant<'a>, SystemError> {
    let room = (actual.elements() - anchor.here).min(donor.elements() - anchor.there);
    let after = equal_after(actual, donor, anchor, room)?;
    let before = equal_before(actual, donor, anchor, anchor.here.min(anchor.there))?;
    let run = |position: u64| Patch::Run(position - before..position + after);
    Ok(Transplant {
        here: run(anchor.here),
        donor: donor.clone(),
        there: run(anchor.there),
    })
}

/// The largest block of equal elements that has the anchor in its first row.
fn grow_block<'a>(
    actual: &TensorValues,
    donor: &TensorValues<'a>,
    anchor: Anchor,
) -> Result<Option<Transplant<'a>>, SystemError> {
    let Some((ours, theirs)) = Grid::of(actual).zip(Grid::of(donor)) else {
        return Ok(None);
    };
    let our_column = anchor.here % ours.columns;
    let their_column = anchor.there % theirs.columns;
    let mut before = our_column.min(their_column);
    let mut after = (ours.columns - our_column).min(theirs.columns - their_column);
    let mut best: Option<Transplant> = None;
    let mut row_anchor = anchor;
    let mut rows = 0;
    while row_anchor.here < actual.elements() && row_anchor.there < donor.elements() {
        after = equal_after(actual, donor, row_anchor, after)?;
        if after == 0 {
            break;
        }
        before = equal_before(actual, donor, row_anchor, before)?;
        rows += 1;
        if best
            .as_ref()
            .is_none_or(|best| rows * (before + after) > best.here.elements())
        {
            let block = |position: u64, grid: Grid| Patch::Block {
                rows: position / grid.columns..position / grid.columns + rows,
                columns: position % grid.columns - before..position % grid.columns + after,
            };
            best = Some(Transplant {
                here: block(anchor.here, ours),
                donor: donor.clone(),
                there: block(anchor.there, theirs),
            });
        }
        row_anchor.here += ours.columns;
        row_anchor.there += theirs.columns;
    }
    Ok(best)
}
