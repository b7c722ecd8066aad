//! Turns what a rank holds of a tensor into boxes with padding or views.

use std::collections::BTreeSet;

use reshardcheck_format::{PaddingSemantic, Piece, View, row_major_strides, unravel};

use super::pieces::{Side, with_padding};
use super::placement::{Held, Segment};

/// Where a rank's part of a tensor is within a stored tensor.
pub(super) struct Storage {
    pub(super) key: String,
    pub(super) view: View,
}

pub(super) fn shape_of(part: &[Held]) -> Vec<u64> {
    part.iter().map(Held::len).collect()
}

/// An unbroken range of a tensor's axis, and where it is along the rank's.
#[derive(Clone, Copy)]
struct Run {
    global: u64,
    local: u64,
    len: u64,
}

fn runs(held: &Held, seams: Option<&BTreeSet<u64>>) -> Vec<Run> {
    let (mut runs, mut local) = (Vec::<Run>::new(), 0);
    for &Segment { start, len } in &held.segments {
        match (start.filter(|_| len > 0), runs.last_mut()) {
            (Some(global), Some(last))
                if (last.global + last.len, last.local + last.len) == (global, local) =>
            {
                last.len += len
            }
            (Some(global), _) => runs.push(Run { global, local, len }),
            (None, _) => {}
        }
        local += len;
    }
    let divide = |run: Run| {
        let end = run.global + run.len;
        let ends = seams
            .into_iter()
            .flat_map(move |seams| seams.range(run.global + 1..end).copied())
            .chain([end]);
        ends.scan(run.global, move |start, end| {
            let global = std::mem::replace(start, end);
            Some(Run {
                global,
                local: run.local + global - run.global,
                len: end - global,
            })
        })
    };
    runs.into_iter().flat_map(divide).collect()
}

/// Source boxes may be equal or disjoint but never partly shared, so each is cut wherever any rank's is.
pub(super) fn seams<'a>(parts: impl Iterator<Item = &'a [Held]>, side: Side) -> Vec<BTreeSet<u64>> {
    let mut seams: Vec<BTreeSet<u64>> = Vec::new();
    for part in parts.filter(|_| side == Side::Source) {
        seams.resize(part.len(), BTreeSet::new());
        for (seams, held) in seams.iter_mut().zip(part) {
            seams.extend(
                runs(held, None)
                    .iter()
                    .flat_map(|run| [run.global, run.global + run.len]),
            );
        }
    }
    seams
}

pub(super) fn pieces_of(
    whole: &Piece,
    part: &[Held],
    seams: &[BTreeSet<u64>],
    storage: &Storage,
    semantic: PaddingSemantic,
) -> Vec<Piece> {
    let local_shape = shape_of(part);
    let mut per_axis: Vec<Vec<Run>> = part
        .iter()
        .enumerate()
        .map(|(dim, held)| runs(held, seams.get(dim)))
        .collect();
    for (runs, held) in per_axis
        .iter_mut()
        .zip(part)
        .filter(|(runs, _)| runs.is_empty())
    {
        let local = held
            .segments
            .first()
            .filter(|_| held.segments.len() > 1)
            .map_or(0, |before| before.len);
        runs.push(Run {
            global: held.anchor,
            local,
            len: 0,
        });
    }
    let counts: Vec<u64> = per_axis.iter().map(|runs| runs.len() as u64).collect();
    let total: u64 = counts.iter().product();
    let piece = |number: u64| {
        let chosen: Vec<Run> = unravel(number, &counts)
            .into_iter()
            .zip(&per_axis)
            .map(|(at, runs)| runs[at as usize])
            .collect();
        let each = |field: fn(&Run) -> u64| chosen.iter().map(field).collect::<Vec<_>>();
        let piece = Piece {
            payload_key: storage.key.clone(),
            ..whole.clone()
        }
        .with_box(&each(|run| run.global), &each(|run| run.len));
        let mut view = storage.view.clone();
        if total > 1 {
            view.offset += chosen
                .iter()
                .zip(&view.strides)
                .map(|(run, stride)| run.local * stride)
                .sum::<u64>();
            return Piece {
                view: Some(view),
                ..piece
            };
        }
        let after: Vec<u64> = chosen
            .iter()
            .zip(&local_shape)
            .map(|(run, len)| len - run.local - run.len)
            .collect();
        let is_plain =
            view.payload_shape == local_shape && view.strides == row_major_strides(&local_shape);
        Piece {
            view: (!is_plain).then_some(view),
            ..with_padding(piece, &each(|run| run.local), &after, semantic)
        }
    };
    (0..total).map(piece).collect()
}
