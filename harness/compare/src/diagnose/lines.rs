//! Finds where whole wrong rows or columns came from.

use super::fills::POISON;
use super::grid::{Direction, Grid};
use super::line_hashes::{IndexedTensors, LineHashes, LineMatch};
use super::match_evidence::MatchEvidence;
use super::moves::{MovedRange, TracedMoves};
use crate::TensorValues;

/// A search for the origins of the rows or columns of one wrong tensor.
pub(super) struct LineSearch<'s> {
    pub(super) actual: &'s LineHashes,
    /// The hashes of the right tensor, or `None` if no tensor of this shape was expected.
    pub(super) expected: Option<&'s LineHashes>,
    pub(super) grid: Grid,
    pub(super) width: usize,
    pub(super) evidence: MatchEvidence,
}

impl LineSearch<'_> {
    /// Traces by rows or by columns, whichever explains more. The earlier index wins a tie.
    pub(super) fn trace<'a>(&self, indexes: &[IndexedTensors<'_, 'a>]) -> TracedMoves<'a> {
        let by_rows = self.trace_along(Direction::Rows, indexes);
        if by_rows.is_complete {
            return by_rows;
        }
        by_rows.or_better(self.trace_along(Direction::Columns, indexes))
    }

    fn trace_along<'a>(
        &self,
        direction: Direction,
        indexes: &[IndexedTensors<'_, 'a>],
    ) -> TracedMoves<'a> {
        let hashes = self.actual.along(direction);
        let fills = [0, POISON]
            .map(|byte| LineHashes::of_constant(self.grid, direction, &vec![byte; self.width]));
        let is_right = |line: usize| {
            self.expected
                .is_some_and(|right| right.along(direction)[line] == hashes[line])
        };
        let known: u64 = indexes
            .iter()
            .map(|indexed| indexed.index.len(direction))
            .sum();
        let tries = known * hashes.len() as u64;
        let mut traced = TracedMoves {
            moves: Vec::new(),
            is_complete: true,
        };
        let mut line = 0;
        while line < hashes.len() {
            if is_right(line) || fills.contains(&hashes[line]) {
                line += 1;
                continue;
            }
            let found = longest_match(indexes, direction, &hashes[line..]);
            let len = found.as_ref().map_or(1, |(_, found)| found.len);
            let here = self.grid.lines(direction, line as u64..line as u64 + len);
            match found {
                Some((origin, found)) if self.evidence.is_significant(here.elements(), tries) => {
                    let grid = Grid::of(origin).expect("an indexed tensor has a grid");
                    let there = grid.lines(direction, found.first..found.first + len);
                    traced.moves.push(MovedRange {
                        here,
                        origin: origin.clone(),
                        there,
                    });
                }
                _ => traced.is_complete = false,
            }
            line += len as usize;
        }
        traced
    }
}

fn longest_match<'s, 'a>(
    indexes: &[IndexedTensors<'s, 'a>],
    direction: Direction,
    hashes: &[u64],
) -> Option<(&'s TensorValues<'a>, LineMatch)> {
    let matches = indexes.iter().filter_map(|indexed| {
        let found = indexed.index.longest_match(direction, hashes)?;
        Some((&indexed.tensors[found.tensor], found))
    });
    matches.min_by_key(|(_, found)| std::cmp::Reverse(found.len))
}
