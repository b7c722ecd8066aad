//! Finds where wrong blocks and flat runs of elements came from.
//!
//! The search looks for the first few wrong elements in the right tensors, and grows each match as
//! far as it holds. It then continues from the next element that is still unexplained.

use std::cmp::Reverse;
use std::ops::Range;

use rayon::prelude::*;
use reshardcheck_support::SystemError;

use super::elements::{bit_patterns, common_len};
use super::fills::FillValues;
use super::grid::{ElementRange, Grid};
use super::match_evidence::MatchEvidence;
use super::moves::{MovedRange, TracedMoves};
use crate::TensorValues;
use crate::read::geometry::split_range;

/// The search stops after this many blocks, because each costs a pass over the searched tensors.
const MOST_BLOCKS: usize = 16;
const PROBE_LEN: u64 = 32;
/// This many of a probe's best matches are grown into blocks.
const MATCHES_GROWN: usize = 8;

/// A search for the origins of the blocks and flat runs of one wrong tensor.
pub(super) struct BlockSearch<'s, 'a> {
    pub(super) actual: &'s TensorValues<'s>,
    /// The right tensor, or `None` if no tensor of this shape was expected.
    pub(super) expected: Option<&'s TensorValues<'s>>,
    /// The right tensors that the blocks may have come from, in the order in which they are
    /// searched.
    pub(super) origins: Vec<TensorValues<'a>>,
    pub(super) fills: FillValues<'s>,
    pub(super) evidence: MatchEvidence,
}

/// The flat positions of one element in the wrong tensor (`here`) and in a right one (`there`).
#[derive(Clone, Copy)]
struct MatchedPosition {
    here: u64,
    there: u64,
}

/// A place where the start of a probe was found. A longer match sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ProbeMatch {
    len: Reverse<usize>,
    position: u64,
}

impl<'a> BlockSearch<'_, 'a> {
    pub(super) fn trace(mut self) -> Result<TracedMoves<'a>, SystemError> {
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
                    return Ok(TracedMoves {
                        moves,
                        is_complete: false,
                    });
                }
            }
        }
        Ok(TracedMoves {
            moves,
            is_complete: true,
        })
    }

    fn next_unexplained(
        &self,
        from: u64,
        moves: &[MovedRange],
    ) -> Result<Option<u64>, SystemError> {
        let grid = Grid::of(self.actual);
        for block in split_range(from..self.actual.elements(), self.actual.block_len()) {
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

    /// Returns the largest matching block around position `here`, from the first origin in which
    /// the match is unlikely to be an accident.
    fn find(&mut self, here: u64) -> Result<Option<MovedRange<'a>>, SystemError> {
        let probe = read(
            self.actual,
            here..self.actual.elements().min(here + PROBE_LEN),
        )?;
        let mut tries = 0;
        for (rank, origin) in self.origins.iter().enumerate() {
            tries += origin.elements();
            let mut grown = Vec::new();
            for there in best_matches(origin, &probe)? {
                let anchor = MatchedPosition { here, there };
                grown.extend(grow_block(self.actual, origin, anchor)?);
                grown.push(grow_run(self.actual, origin, anchor)?);
            }
            let largest = grown
                .into_iter()
                .min_by_key(|found| Reverse(found.here.elements()));
            if let Some(found) =
                largest.filter(|found| self.evidence.is_significant(found.here.elements(), tries))
            {
                // The next block is likely to come from the same tensor.
                self.origins[..=rank].rotate_right(1);
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

fn read(values: &TensorValues, range: Range<u64>) -> Result<Vec<u64>, SystemError> {
    Ok(bit_patterns(&values.to_vec(range)?, values.dtype().width()))
}

/// Returns the positions in `origin` at which the longest prefixes of `probe` are found.
fn best_matches(origin: &TensorValues, probe: &[u64]) -> Result<Vec<u64>, SystemError> {
    let blocks: Vec<_> = split_range(0..origin.elements(), origin.block_len()).collect();
    let of_blocks = blocks
        .into_par_iter()
        .map(|block| best_matches_in(origin, block, probe));
    let mut best = of_blocks.collect::<Result<Vec<_>, _>>()?.concat();
    best.sort_unstable();
    Ok(best
        .iter()
        .take(MATCHES_GROWN)
        .map(|found| found.position)
        .collect())
}

fn best_matches_in(
    origin: &TensorValues,
    block: Range<u64>,
    probe: &[u64],
) -> Result<Vec<ProbeMatch>, SystemError> {
    let elements = read(
        origin,
        block.start..origin.elements().min(block.end + PROBE_LEN),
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
        if best
            .get(MATCHES_GROWN - 1)
            .is_none_or(|worst| found < *worst)
        {
            best.insert(best.partition_point(|other| *other < found), found);
            best.truncate(MATCHES_GROWN);
        }
    }
    Ok(best)
}

/// Counts the equal elements from `anchor` onwards, up to `most`.
fn equal_after(
    actual: &TensorValues,
    origin: &TensorValues,
    anchor: MatchedPosition,
    most: u64,
) -> Result<u64, SystemError> {
    let mut equal = 0;
    while equal < most {
        // Most matches are accidents and end at once, so the steps start small.
        let len = (4 * equal).clamp(1 << 10, 1 << 17).min(most - equal);
        let ours = actual.to_vec(anchor.here + equal..anchor.here + equal + len)?;
        let theirs = origin.to_vec(anchor.there + equal..anchor.there + equal + len)?;
        if ours != theirs {
            return Ok(equal + (common_len(&ours, &theirs) / actual.dtype().width()) as u64);
        }
        equal += len;
    }
    Ok(equal)
}

/// Counts the equal elements before `anchor`, up to `most`. A block may begin with a few elements
/// that are right or zero by chance.
fn equal_before(
    actual: &TensorValues,
    origin: &TensorValues,
    anchor: MatchedPosition,
    most: u64,
) -> Result<u64, SystemError> {
    let len = most.min(PROBE_LEN);
    let ours = read(actual, anchor.here - len..anchor.here)?;
    let theirs = read(origin, anchor.there - len..anchor.there)?;
    Ok(common_len(ours.iter().rev(), theirs.iter().rev()) as u64)
}

fn grow_run<'a>(
    actual: &TensorValues,
    origin: &TensorValues<'a>,
    anchor: MatchedPosition,
) -> Result<MovedRange<'a>, SystemError> {
    let room = (actual.elements() - anchor.here).min(origin.elements() - anchor.there);
    let after = equal_after(actual, origin, anchor, room)?;
    let before = equal_before(actual, origin, anchor, anchor.here.min(anchor.there))?;
    let run = |position: u64| ElementRange::Run(position - before..position + after);
    Ok(MovedRange {
        here: run(anchor.here),
        origin: origin.clone(),
        there: run(anchor.there),
    })
}

/// Returns the largest block of equal elements that has `anchor` in its first row.
fn grow_block<'a>(
    actual: &TensorValues,
    origin: &TensorValues<'a>,
    anchor: MatchedPosition,
) -> Result<Option<MovedRange<'a>>, SystemError> {
    let Some((ours, theirs)) = Grid::of(actual).zip(Grid::of(origin)) else {
        return Ok(None);
    };
    let our_column = anchor.here % ours.columns;
    let their_column = anchor.there % theirs.columns;
    let mut before = our_column.min(their_column);
    let mut after = (ours.columns - our_column).min(theirs.columns - their_column);
    let mut best: Option<MovedRange> = None;
    let mut row_anchor = anchor;
    let mut rows = 0;
    while row_anchor.here < actual.elements() && row_anchor.there < origin.elements() {
        after = equal_after(actual, origin, row_anchor, after)?;
        if after == 0 {
            break;
        }
        before = equal_before(actual, origin, row_anchor, before)?;
        rows += 1;
        if best
            .as_ref()
            .is_none_or(|best| rows * (before + after) > best.here.elements())
        {
            let block = |position: u64, grid: Grid| ElementRange::Block {
                rows: position / grid.columns..position / grid.columns + rows,
                columns: position % grid.columns - before..position % grid.columns + after,
            };
            best = Some(MovedRange {
                here: block(anchor.here, ours),
                origin: origin.clone(),
                there: block(anchor.there, theirs),
            });
        }
        row_anchor.here += ours.columns;
        row_anchor.there += theirs.columns;
    }
    Ok(best)
}
