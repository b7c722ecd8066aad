//! Turns what a rank holds of a tensor into pieces with padding or views.

use std::collections::BTreeSet;

use reshardcheck_core::{PaddingSemantic, Piece, row_major_strides, unravel};

use super::held::{HeldAxis, Segment, shape_of};
use super::pieces::with_padding;
use super::storage::StoredShare;

/// An unbroken range of a tensor's axis, and where it is along the rank's.
#[derive(Clone, Copy)]
struct AxisRun {
    global: u64,
    local: u64,
    len: u64,
}

/// For each axis, where any rank's runs start or end. Source regions may be equal or disjoint but never partly
/// shared, so each is cut at all of these.
#[derive(Clone, Default)]
pub(super) struct Seams(Vec<BTreeSet<u64>>);

impl Seams {
    pub(super) fn add(&mut self, share: &[HeldAxis]) {
        self.0.resize(share.len(), BTreeSet::new());
        for (seams, held) in self.0.iter_mut().zip(share) {
            for run in runs(held) {
                seams.extend([run.global, run.global + run.len]);
            }
        }
    }

    fn divide(&self, dim: usize, mut run: AxisRun) -> Vec<AxisRun> {
        let mut divided = Vec::new();
        if let Some(seams) = self.0.get(dim) {
            for &seam in seams.range(run.global + 1..run.global + run.len) {
                let len = seam - run.global;
                divided.push(AxisRun { len, ..run });
                run = AxisRun {
                    global: seam,
                    local: run.local + len,
                    len: run.len - len,
                };
            }
        }
        divided.push(run);
        divided
    }
}

fn runs(held: &HeldAxis) -> Vec<AxisRun> {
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

/// An axis that holds no data has one empty run, after any padding before it.
fn runs_of_axis(held: &HeldAxis, dim: usize, seams: &Seams) -> Vec<AxisRun> {
    let mut divided: Vec<AxisRun> = runs(held)
        .into_iter()
        .flat_map(|run| seams.divide(dim, run))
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

/// One piece for each choice of a run on every axis.
pub(super) fn pieces_of(
    whole: &Piece,
    stored: &StoredShare,
    seams: &Seams,
    semantic: PaddingSemantic,
) -> Vec<Piece> {
    let axes = stored.share.iter().enumerate();
    let per_axis: Vec<Vec<AxisRun>> = axes
        .map(|(dim, held)| runs_of_axis(held, dim, seams))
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
