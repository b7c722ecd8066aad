//! Turns a rank's share of a tensor into pieces with padding or views.

use std::collections::BTreeSet;

use reshardcheck_core::{PaddingSemantic, Piece, row_major_strides, unravel};

use super::axis_share::{AxisShare, Segment, shape_of};
use super::pieces::with_padding;
use super::storage::StoredShare;

/// A contiguous range of a tensor's axis, and its position along the rank's axis.
#[derive(Clone, Copy)]
struct AxisRun {
    global: u64,
    local: u64,
    len: u64,
}

/// The positions on each axis where any rank's runs start or end. Source regions must be equal or
/// disjoint, so every region is cut at all of these.
#[derive(Clone, Default)]
pub(super) struct RunBoundaries(Vec<BTreeSet<u64>>);

impl RunBoundaries {
    pub(super) fn add(&mut self, share: &[AxisShare]) {
        self.0.resize(share.len(), BTreeSet::new());
        for (boundaries, held) in self.0.iter_mut().zip(share) {
            for run in runs(held) {
                boundaries.extend([run.global, run.global + run.len]);
            }
        }
    }

    fn divide(&self, dim: usize, mut run: AxisRun) -> Vec<AxisRun> {
        let mut divided = Vec::new();
        if let Some(boundaries) = self.0.get(dim) {
            for &boundary in boundaries.range(run.global + 1..run.global + run.len) {
                let len = boundary - run.global;
                divided.push(AxisRun { len, ..run });
                run = AxisRun {
                    global: boundary,
                    local: run.local + len,
                    len: run.len - len,
                };
            }
        }
        divided.push(run);
        divided
    }
}

fn runs(held: &AxisShare) -> Vec<AxisRun> {
    let mut runs: Vec<AxisRun> = Vec::new();
    let mut local = 0;
    for &Segment { start, len } in &held.segments {
        if let Some(global) = start
            && len > 0
        {
            match runs.last_mut() {
                Some(last)
                    if last.global + last.len == global && last.local + last.len == local =>
                {
                    last.len += len
                }
                _ => runs.push(AxisRun { global, local, len }),
            }
        }
        local += len;
    }
    runs
}

/// Returns the runs of one axis, cut at `boundaries`. An axis that holds no data has one empty run,
/// after any leading padding.
fn runs_of_axis(held: &AxisShare, dim: usize, boundaries: &RunBoundaries) -> Vec<AxisRun> {
    let mut divided: Vec<AxisRun> = runs(held)
        .into_iter()
        .flat_map(|run| boundaries.divide(dim, run))
        .collect();
    if divided.is_empty() {
        let local = match held.segments[..] {
            [before, _, ..] => before.len,
            _ => 0,
        };
        divided.push(AxisRun {
            global: held.anchor,
            local,
            len: 0,
        });
    }
    divided
}

/// Returns one piece for each combination of runs, one from every axis.
pub(super) fn pieces_of(
    whole: &Piece,
    stored: &StoredShare,
    boundaries: &RunBoundaries,
    semantic: PaddingSemantic,
) -> Vec<Piece> {
    let axes = stored.share.iter().enumerate();
    let per_axis: Vec<Vec<AxisRun>> = axes
        .map(|(dim, held)| runs_of_axis(held, dim, boundaries))
        .collect();
    let counts: Vec<u64> = per_axis.iter().map(|runs| runs.len() as u64).collect();
    let total: u64 = counts.iter().product();
    let mut pieces = Vec::new();
    for number in 0..total {
        let choice = unravel(number, &counts).into_iter().zip(&per_axis);
        let chosen: Vec<AxisRun> = choice.map(|(at, runs)| runs[at as usize]).collect();
        let each = |field: fn(&AxisRun) -> u64| Vec::from_iter(chosen.iter().map(field));
        let mut piece = whole
            .clone()
            .with_region(&each(|run| run.global), &each(|run| run.len));
        piece.payload_key = stored.key.clone();
        let before = each(|run| run.local);
        pieces.push(if total == 1 {
            padded_to_its_share(piece, &before, stored, semantic)
        } else {
            seen_through_a_view(piece, &before, stored)
        });
    }
    pieces
}

fn padded_to_its_share(
    piece: Piece,
    before: &[u64],
    stored: &StoredShare,
    semantic: PaddingSemantic,
) -> Piece {
    let shape = shape_of(&stored.share);
    let after: Vec<u64> = (0..shape.len())
        .map(|axis| shape[axis] - before[axis] - piece.element_extent[axis])
        .collect();
    let is_plain =
        stored.view.payload_shape == shape && stored.view.strides == row_major_strides(&shape);
    Piece {
        view: (!is_plain).then(|| stored.view.clone()),
        ..with_padding(piece, before, &after, semantic)
    }
}

fn seen_through_a_view(piece: Piece, before: &[u64], stored: &StoredShare) -> Piece {
    let mut view = stored.view.clone();
    let skipped = before.iter().zip(&view.strides);
    view.offset += skipped.map(|(count, stride)| count * stride).sum::<u64>();
    Piece {
        view: Some(view),
        ..piece
    }
}
