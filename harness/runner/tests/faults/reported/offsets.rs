//! Faults in which shards are put in the wrong place.

use std::collections::BTreeMap;

use reshardcheck_core::Piece;

use crate::fault::{Fault, on_load, on_parts, on_plan};
use crate::hints::{axis_size, coordinate, dim, placements};
use crate::loaded_job::{FragmentValues, LoadedJob};
use crate::steps::*;

pub(super) const FAULTS: &[Fault] = &[
    on_parts("rank-files-string-sorted", |parts| {
        join_by(parts, |part| part.payload_file.clone())
    })
    .reported("https://github.com/deepspeedai/DeepSpeed/pull/1822"),
    on_parts("floor-stride-offsets", |parts| {
        offset_by(parts, |shard| {
            shard.number * (shard.whole_len / shard.shards)
        })
    })
    .reported("https://github.com/pytorch/pytorch/pull/188947"),
    on_parts("offset-from-own-size", |parts| {
        offset_by(parts, |shard| shard.number * shard.own_len)
    })
    .reported("https://github.com/NVIDIA/Megatron-LM/issues/1584"),
    on_parts("global-shape-from-local", shape_from_the_first_shard)
        .reported("https://github.com/pytorch/pytorch/pull/123812"),
    on_load("global-shape-from-max-extent", shape_from_the_furthest_end)
        .reported("https://github.com/pytorch/pytorch/pull/189945"),
    on_parts("empty-shard-shadows-real", |parts| {
        dedup_by(parts, |part| part.element_offset.clone())
    })
    .reported("https://github.com/pytorch/pytorch/pull/150862"),
    on_plan(
        "nested-shard-order-swapped",
        first_mesh_axis_is_the_outer_cut,
    )
    .reported("https://github.com/pytorch/pytorch/pull/130760"),
    on_parts("first-shard-only", |parts| parts.truncate(1))
        .reported("https://github.com/huggingface/accelerate/pull/4206"),
    on_plan("padding-kept", keep_padding)
        .reported("https://github.com/NVIDIA-NeMo/Megatron-Bridge/issues/625"),
    on_plan("padded-size-as-source-stride", |job| {
        targets(job, step_by_the_padded_size)
    })
    .reported("https://github.com/vllm-project/vllm/pull/43863"),
    on_plan(
        "flat-offset-ignores-padding",
        walk_flat_buffers_without_padding,
    )
    .reported("https://github.com/deepspeedai/DeepSpeed/pull/1380"),
    on_parts("padding-only-on-last-rank", keep_all_but_the_last_padding)
        .reported("https://github.com/deepspeedai/DeepSpeed/pull/6974"),
    on_parts("shard-axis-assumed", join_on_the_first_axis)
        .reported("https://github.com/InternLM/lmdeploy/pull/4911"),
    on_plan("transpose-guessed-from-shape", |job| {
        sources(job, transpose_only_if_shapes_differ)
    })
    .reported("https://github.com/NVIDIA-NeMo/Megatron-Bridge/pull/3743"),
    on_plan("strides-ignored", |job| sources(job, assume_row_major))
        .reported("https://github.com/safetensors/safetensors/issues/825"),
    on_parts("last-box-per-rank", |parts| {
        last_by(parts, |part| rank(part))
    })
    .reported("docs/library-bugs.md"),
];

fn shape_from_the_first_shard(parts: &mut Vec<FragmentValues>) {
    if let Some(axis) = single_cut(parts) {
        let len = parts[0].element_extent[axis] * parts.len() as u64;
        resize_axis(parts, axis, len);
    }
}

fn shape_from_the_furthest_end(job: &mut LoadedJob) {
    let mut shapes: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for piece in source_pieces(job) {
        let shape = shapes.entry(piece.logical_tensor_id.clone()).or_default();
        shape.resize(piece.global_shape.len(), 0);
        for (axis, len) in shape.iter_mut().enumerate() {
            *len = piece.region().end(axis).max(*len);
        }
    }
    sources(job, |piece| {
        piece.global_shape = shapes[&piece.logical_tensor_id].clone()
    });
}

/// Takes a strided shard for a plain one, when a later mesh axis cuts the same axis of the tensor.
fn first_mesh_axis_is_the_outer_cut(job: &mut LoadedJob) {
    let hint = job.source_hint.clone();
    sources(job, |piece| {
        if let [outer, inner] = placements(&hint, piece)
            && outer["type"] == "strided_shard"
            && outer["dim"] == inner["dim"]
        {
            let outer_len = piece.global_shape[dim(outer)].div_ceil(axis_size(&hint, 0));
            let inner_len = outer_len.div_ceil(axis_size(&hint, 1));
            piece.element_offset[dim(outer)] =
                coordinate(&hint, piece, 0) * outer_len + coordinate(&hint, piece, 1) * inner_len;
        }
    });
}

/// Joins the padded shards along rows, and trims only the result.
fn keep_padding(job: &mut LoadedJob) {
    let mut padding_so_far = BTreeMap::new();
    job.source
        .sort_by_key(|fragment| fragment.piece.element_offset.clone());
    for fragment in &mut job.source {
        let piece = &mut fragment.piece;
        let is_row_shard = piece.view.is_none()
            && !piece.local_shape.is_empty()
            && piece.local_shape[1..] == piece.global_shape[1..];
        if is_row_shard && fragment.replica.member_count == 1 {
            let kept = padding_so_far
                .entry(piece.logical_tensor_id.clone())
                .or_insert(0);
            piece.element_offset[0] += *kept;
            *kept += piece.local_shape[0] - piece.element_extent[0];
            piece.element_extent[0] = piece.local_shape[0];
            piece.padding.before[0] = 0;
        }
    }
}

fn step_by_the_padded_size(piece: &mut Piece) {
    if piece.padding.after.first() > Some(&0) && piece.element_offset[0] > 0 {
        piece.element_offset[0] = rank(piece) * piece.local_shape[0];
    }
}

fn walk_flat_buffers_without_padding(job: &mut LoadedJob) {
    for sharing in shared_payloads(source_pieces(job).filter(|piece| is_flat(piece))) {
        let mut end = 0;
        // An alias has the place of the tensor that it shares its storage with.
        let mut moved = BTreeMap::new();
        for piece in sharing {
            let start = *moved.entry(view_offset(piece)).or_insert(end);
            end = start + piece.elements();
            with_view(piece, |view| view.offset = start);
        }
    }
}

/// Takes every shard but the last at its stored length, including its padding.
fn keep_all_but_the_last_padding(parts: &mut Vec<FragmentValues>) {
    let has_equal_payloads = parts
        .iter()
        .all(|part| part.payload_shape() == parts[0].payload_shape());
    if parts[0].global_shape.len() == 1 && single_cut(parts).is_some() && has_equal_payloads {
        parts.sort_by_key(|part| rank(part));
        let last = parts.len() - 1;
        let len = parts[0].payload_shape()[0] * last as u64 + parts[last].elements();
        resize_axis(parts, 0, len);
    }
}

fn join_on_the_first_axis(parts: &mut Vec<FragmentValues>) {
    if single_cut(parts).is_some() {
        parts.sort_by_key(|part| part.element_offset.clone());
        parts[0].values = parts.iter().flat_map(|part| part.values.clone()).collect();
        parts.truncate(1);
        let piece = &mut parts[0].fragment.piece;
        piece.element_offset.fill(0);
        piece.element_extent = piece.global_shape.clone();
    }
}

fn transpose_only_if_shapes_differ(piece: &mut Piece) {
    if piece.payload_shape() == piece.local_shape && view_offset(piece) == 0 {
        assume_row_major(piece);
    }
}
