//! Faults in which the target is written wrongly.

use reshardcheck_case::MERGED_FILE;
use reshardcheck_core::{Dtype, Piece};

use crate::fault::{Fault, on_output, on_parts, on_plan};
use crate::loaded_job::{Array, FragmentValues, LoadedJob, Output, count};
use crate::steps::*;

pub(super) const FAULTS: &[Fault] = &[
    on_output("target-padding-uninitialised", |job, output| {
        fill_padding(job, output, |_, _| 1)
    }),
    on_output("target-padding-repeats-the-edge", |job, output| {
        fill_padding(job, output, |array, at| array.values[at.saturating_sub(1)])
    }),
    on_output("target-padding-is-a-number", |job, output| {
        fill_padding(job, output, neutral_number)
    }),
    on_plan("target-padding-left-out", |job| {
        targets(job, leave_out_padding)
    }),
    on_plan("target-padding-before-ignored", |job| {
        targets(job, |piece| piece.padding.before.fill(0))
    }),
    on_plan("target-strides-ignored", |job| {
        targets(job, assume_row_major)
    }),
    on_plan("target-view-offset-ignored", |job| {
        targets(job, |piece| with_view(piece, |view| view.offset = 0))
    }),
    on_plan("target-gets-the-first-piece", |job| {
        targets(job, |piece| piece.element_offset.fill(0))
    }),
    on_plan("target-replicas-written-once", |job| {
        dedup_by(&mut job.target, |piece| {
            (piece.logical_tensor_id.clone(), piece.region())
        })
    }),
    on_plan("target-slices-cached-by-offset", cache_slices_by_offset),
    on_plan("target-empty-boxes-skipped", |job| {
        job.target
            .retain(|piece| !piece.is_empty() || piece.global_shape.contains(&0))
    }),
    on_plan("target-payload-made-anew-per-box", |job| {
        last_by(&mut job.target, |piece| {
            [piece.payload_file.clone(), piece.payload_key.clone()]
        })
    }),
    on_plan("target-keyed-by-tensor", |job| targets(job, key_by_tensor)),
    on_plan("target-file-from-rank", |job| {
        targets(job, name_the_file_by_rank)
    }),
    on_output("files-copied-when-boxes-match", |job, output| {
        copy_payloads(job, output, |piece| has_the_region_there(job, piece))
    }),
    on_output("files-copied-when-shapes-match", |job, output| {
        copy_payloads(job, output, |_| true)
    }),
    on_parts("rows-unrolled-by-four", copy_rows_four_at_a_time),
];

/// Returns the padding value of a writer that fills with a neutral number. `float8_e8m0fnu` has no
/// zero, so it gets scales of 1.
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

fn cache_slices_by_offset(job: &mut LoadedJob) {
    let all = job.target.clone();
    for piece in job.target.iter_mut().filter(|piece| !piece.is_empty()) {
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

fn has_the_region_there(job: &LoadedJob, piece: &Piece) -> bool {
    any_source(job, |f| {
        f.fqn == piece.logical_tensor_id
            && f.piece.payload_file == piece.payload_file
            && f.piece.region() == piece.region()
    })
}

/// Copies a source payload that has the file, key and shape of a target's.
fn copy_payloads(job: &LoadedJob, output: &mut Output, may_copy: impl Fn(&Piece) -> bool) {
    for piece in &job.target {
        if let Some(stored) = job.payload(piece)
            && stored.shape == piece.payload_shape()
            && may_copy(piece)
        {
            let file = output.entry(piece.payload_file.clone()).or_default();
            file.insert(piece.payload_key.clone(), stored.clone());
        }
    }
}

/// Copies rows four at a time, and drops the rows that are left over. Fewer than four rows take a
/// plain loop.
fn copy_rows_four_at_a_time(parts: &mut Vec<FragmentValues>) {
    for part in parts {
        if let [rows, ref inner @ ..] = part.element_extent[..]
            && rows >= 4
        {
            let copied = rows as usize / 4 * 4 * count(inner);
            part.values.truncate(copied);
        }
    }
}
