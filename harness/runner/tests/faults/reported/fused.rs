//! Faults in which fused, stacked or quantised tensors are taken apart wrongly.

use std::collections::BTreeMap;

use reshardcheck_case::Fragment;
use reshardcheck_core::{Piece, View, row_major_strides};
use serde_json::Value;

use crate::fault::{Fault, on_parts, on_plan, on_tensors};
use crate::hints::{axis_size, coordinate, dim, number, placement, placements};
use crate::loaded_job::{FragmentValues, LoadedJob};
use crate::steps::*;

pub(super) const FAULTS: &[Fault] = &[
    on_parts("fused-split-as-one-block", join_as_stored)
        .reported("https://github.com/NVIDIA/Megatron-LM/pull/520"),
    on_plan("many-parts-concatenated", |job| {
        join_fused_as_stored(job, |_, fused| !fused["parts"][3].is_null())
    })
    .reported("https://github.com/NVIDIA-NeMo/Megatron-Bridge/issues/2013"),
    on_plan("fused-scale-cut-as-one-block", |job| {
        join_fused_as_stored(job, |piece, _| is_scale(piece))
    })
    .reported("https://github.com/vllm-project/vllm/pull/34476"),
    on_plan("qkv-group-interleave-ignored", read_groups_as_parts_in_turn)
        .reported("https://github.com/NVIDIA-NeMo/RL/pull/2802"),
    on_plan("grouped-qkv-chunked", deal_out_groups_in_equal_chunks)
        .reported("https://github.com/vllm-project/vllm/pull/46755"),
    on_plan("kv-replica-wrong-head", deal_heads_in_turn)
        .reported("https://github.com/sgl-project/sglang/pull/20967"),
    on_plan("expert-ids-string-sorted", stack_in_the_order_of_names)
        .reported("https://github.com/pytorch/torchtitan/pull/1918"),
    on_tensors("local-index-as-global", |job, all| {
        alias_by(job, all, own_key)
    })
    .reported("https://github.com/NVIDIA/Megatron-LM/issues/7452"),
    on_tensors("layer-number-two-digits", |job, all| {
        alias_by(job, all, with_two_digits)
    })
    .reported("https://github.com/deepspeedai/DeepSpeed/issues/3305"),
    on_plan("block-scale-misaligned", round_blocks_up)
        .reported("https://github.com/vllm-project/vllm/issues/52997"),
    on_plan("scale-columns-not-cut", |job| {
        targets(job, cut_scales_by_rows_only)
    })
    .reported("https://github.com/vllm-project/vllm-omni/pull/5761"),
    on_plan("repeated-box-first-slot-only", fill_the_first_slot_only)
        .reported("https://github.com/vllm-project/vllm/pull/38517"),
];

fn is_scale(piece: &Piece) -> bool {
    piece.logical_tensor_id.contains("scale")
}

fn join_as_stored(parts: &mut Vec<FragmentValues>) {
    if parts.iter().all(|part| part.view.is_some()) {
        join_by(parts, |part| (rank(part), view_offset(part)));
    }
}

/// Joins the ranks' payloads end to end, for the fused tensors that `is_unknown` says the backend
/// does not recognise.
fn join_fused_as_stored(job: &mut LoadedJob, is_unknown: fn(&Piece, &Value) -> bool) {
    let hint = job.source_hint.clone();
    job.source
        .sort_by_key(|fragment| (rank(&fragment.piece), view_offset(&fragment.piece)));
    let mut ends = BTreeMap::new();
    for piece in source_pieces(job) {
        if let [fused] = placements(&hint, piece)
            && fused["type"] == "fused"
            && is_unknown(piece, fused)
        {
            let end = ends.entry(piece.logical_tensor_id.clone()).or_insert(0);
            piece.element_offset[dim(fused)] = *end;
            *end += piece.element_extent[dim(fused)];
        }
    }
}

fn read_groups_as_parts_in_turn(job: &mut LoadedJob) {
    for sharing in shared_payloads(source_pieces(job)) {
        if is_one_tensor(&sharing) {
            repack_by(sharing, |piece| piece.element_offset.clone());
        }
    }
}

/// Returns the rows of a fused tensor, ordered KV head by KV head.
fn rows_by_group(fused: &Value) -> Vec<u64> {
    let parts = fused["parts"].as_array().unwrap();
    let groups = parts
        .iter()
        .map(|part| number(&part["heads"]))
        .min()
        .unwrap();
    let mut rows = Vec::new();
    for group in 0..groups {
        let mut part_start = 0;
        for size in parts.iter().map(|part| number(&part["size"])) {
            let start = part_start + group * size / groups;
            rows.extend(start..start + size / groups);
            part_start += size;
        }
    }
    rows
}

/// Gives each rank an equal share of the grouped rows. For a target that stores its parts in turn,
/// that is right only if each rank has one KV head.
fn deal_out_groups_in_equal_chunks(job: &mut LoadedJob) {
    let mut target = Vec::new();
    for piece in std::mem::take(&mut job.target) {
        let source = placement(&job.source_hint, &piece, "fused");
        let is_grouped = source.is_some_and(|fused| fused["interleave"] == true && dim(fused) == 0);
        let (true, [fused]) = (is_grouped, placements(&job.target_hint, &piece)) else {
            target.push(piece);
            continue;
        };
        if fused["type"] != "fused" {
            target.push(piece);
            continue;
        }
        let rows = rows_by_group(fused);
        let share = rows.len() / axis_size(&job.target_hint, 0) as usize;
        for (stored_row, &row) in (0..).zip(&rows[rank(&piece) as usize * share..][..share]) {
            target.push(one_row(&piece, row, stored_row));
        }
    }
    job.target = target;
}

fn one_row(piece: &Piece, row: u64, stored_row: u64) -> Piece {
    let strides = row_major_strides(piece.payload_shape());
    let mut one = piece.clone();
    one.element_offset[0] = row;
    one.element_extent[0] = 1;
    one.view = Some(View {
        offset: stored_row * strides[0],
        payload_shape: piece.payload_shape().to_vec(),
        strides,
    });
    one
}

/// With more ranks than heads, gives rank r head r mod heads, where it should get head r / (ranks /
/// heads).
fn deal_heads_in_turn(job: &mut LoadedJob) {
    let hint = job.target_hint.clone();
    targets(job, |piece| {
        if let [fused] = placements(&hint, piece)
            && let Some([part]) = fused["parts"].as_array().map(Vec::as_slice)
            && number(&part["heads"]) < axis_size(&hint, 0)
        {
            let head = rank(piece) % number(&part["heads"]);
            piece.element_offset[dim(fused)] = head * piece.element_extent[dim(fused)];
        }
    });
}

fn stack_in_the_order_of_names(job: &mut LoadedJob) {
    for sharing in shared_payloads(&mut job.target) {
        if is_stack(&sharing) {
            repack_by(sharing, |piece| piece.logical_tensor_id.clone());
        }
    }
}

fn own_key(fragment: &Fragment) -> Option<String> {
    let piece = &fragment.piece;
    piece.view.is_none().then(|| piece.payload_key.clone())
}

/// Returns the name that results if a layer's number is read from a field of two digits.
fn with_two_digits(fragment: &Fragment) -> Option<String> {
    let (before, rest) = fragment.fqn.split_once("layers.")?;
    let (layer, after) = rest.split_once('.')?;
    Some(format!("{before}{layer:.2}.{after}"))
}

/// Takes a rank's first scale to be ceil(first row / block), which is right only on the edge of a
/// block.
fn round_blocks_up(job: &mut LoadedJob) {
    let hint = job.target_hint.clone();
    targets(job, |piece| {
        if let [scales] = placements(&hint, piece)
            && scales["type"] == "block_scale"
        {
            let share = number(&scales["rows"]).div_ceil(axis_size(&hint, 0));
            let first_row = coordinate(&hint, piece, 0) * share;
            piece.element_offset[dim(scales)] = first_row.div_ceil(number(&scales["block"]));
        }
    });
}

fn cut_scales_by_rows_only(piece: &mut Piece) {
    if is_scale(piece) && piece.global_shape.len() == 2 {
        piece.element_offset[1] = 0;
    }
}

fn fill_the_first_slot_only(job: &mut LoadedJob) {
    dedup_by(&mut job.target, |piece| {
        let names = [
            &piece.payload_file,
            &piece.payload_key,
            &piece.logical_tensor_id,
        ];
        (names.map(String::clone), piece.region())
    });
}
