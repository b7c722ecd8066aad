//! Targets that are written wrongly.

use reshardcheck_case::MERGED_FILE;
use reshardcheck_core::{Dtype, Piece};

use crate::flaw::{Fault, on_output, on_parts, on_plan};
use crate::steps::*;
use crate::work::{Array, Output, Portion, Work, count};

pub(super) const FAULTS: &[Fault] = &[
    on_output("target-padding-uninitialised", |work, output| {
        fill_padding(work, output, |_, _| 1)
    }),
    on_output("target-padding-repeats-the-edge", |work, output| {
        fill_padding(work, output, |array, at| array.values[at.saturating_sub(1)])
    }),
    on_output("target-padding-is-a-number", |work, output| {
        fill_padding(work, output, neutral_number)
    }),
    on_plan("target-padding-left-out", |work| {
        targets(work, leave_out_padding)
    }),
    on_plan("target-padding-before-ignored", |work| {
        targets(work, |piece| piece.padding.before.fill(0))
    }),
    on_plan("target-strides-ignored", |work| {
        targets(work, assume_row_major)
    }),
    on_plan("target-view-offset-ignored", |work| {
        targets(work, |piece| with_view(piece, |view| view.offset = 0))
    }),
    on_plan("target-gets-the-first-piece", |work| {
        targets(work, |piece| piece.element_offset.fill(0))
    }),
    on_plan("target-replicas-written-once", |work| {
        dedup_by(&mut work.target, |piece| {
            (piece.logical_tensor_id.clone(), piece.region())
        })
    }),
    on_plan("target-slices-cached-by-offset", cache_slices_by_offset),
    on_plan("target-empty-boxes-skipped", |work| {
        work.target
            .retain(|piece| !piece.is_empty() || piece.global_shape.contains(&0))
    }),
    on_plan("target-payload-made-anew-per-box", |work| {
        last_by(&mut work.target, |piece| {
            [piece.payload_file.clone(), piece.payload_key.clone()]
        })
    }),
    on_plan("target-keyed-by-tensor", |work| {
        targets(work, key_by_tensor)
    }),
    on_plan("target-file-from-rank", |work| {
        targets(work, name_the_file_by_rank)
    }),
    on_output("files-copied-when-boxes-match", |work, output| {
        copy_payloads(work, output, |piece| has_the_region_there(work, piece))
    }),
    on_output("files-copied-when-shapes-match", |work, output| {
        copy_payloads(work, output, |_| true)
    }),
    on_parts("rows-unrolled-by-four", copy_rows_four_at_a_time),
];

/// This dtype has no zero, so a tensor of "nothing" is filled with scales of 1.
fn neutral_number(array: &Array, _: usize) -> u64 {
    if array.dtype == Dtype::Float8E8m0fnu {
        0x7f
    } else {
        0
    }
}

fn leave_out_padding(piece: &mut Piece) {
    if piece.view.is_none() {
        *piece = piece
            .clone()
            .with_region(&piece.element_offset, &piece.element_extent);
    }
}

fn cache_slices_by_offset(work: &mut Work) {
    let all = work.target.clone();
    for piece in work.target.iter_mut().filter(|piece| !piece.is_empty()) {
        let starts_alike = |other: &&Piece| {
            !other.is_empty()
                && other.logical_tensor_id == piece.logical_tensor_id
                && other.element_offset == piece.element_offset
        };
        piece.element_extent = all
            .iter()
            .rfind(starts_alike)
            .unwrap()
            .element_extent
            .clone();
    }
}

fn key_by_tensor(piece: &mut Piece) {
    if piece.view.is_none() {
        piece.payload_key = piece.logical_tensor_id.clone();
    }
}

fn name_the_file_by_rank(piece: &mut Piece) {
    if piece.payload_file != MERGED_FILE {
        piece.payload_file = format!("rank-{:05}.safetensors", rank(piece));
    }
}

fn has_the_region_there(work: &Work, piece: &Piece) -> bool {
    any_source(work, |f| {
        f.fqn == piece.logical_tensor_id
            && f.piece.payload_file == piece.payload_file
            && f.piece.region() == piece.region()
    })
}

/// Copies a source payload that has the file, key and shape of a target's.
fn copy_payloads(work: &Work, output: &mut Output, may_copy: impl Fn(&Piece) -> bool) {
    for piece in &work.target {
        if let Some(stored) = work.payload(piece)
            && stored.shape == piece.payload_shape()
            && may_copy(piece)
        {
            let file = output.entry(piece.payload_file.clone()).or_default();
            file.insert(piece.payload_key.clone(), stored.clone());
        }
    }
}

/// Fewer than four rows take a plain loop. The unrolled one has none for what is left over.
fn copy_rows_four_at_a_time(parts: &mut Vec<Portion>) {
    for part in parts {
        if let [rows, ref inner @ ..] = part.element_extent[..]
            && rows >= 4
        {
            let copied = rows as usize / 4 * 4 * count(inner);
            part.values.truncate(copied);
        }
    }
}
