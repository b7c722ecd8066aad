//! Faults in which tensors are lost, changed or taken for others, or in which checks are not made.

use half::bf16;
use reshardcheck_core::{Dtype, Piece, Role};

use crate::fault::{
    Fault, on_load, on_parts, on_tensors, payload_is_sound, raises, replicas_agree,
};
use crate::loaded_job::{Array, Arrays, FragmentValues, LoadedJob};
use crate::steps::*;

const SEEN_HERE: &str = "docs/library-bugs.md";

pub(super) const FAULTS: &[Fault] = &[
    on_parts("replicas-concatenated", concatenate_replicas)
        .reported("https://github.com/verl-project/verl/pull/7610"),
    on_tensors("scalar-treated-as-vector", give_scalars_an_axis)
        .reported("https://github.com/verl-project/verl/pull/7610"),
    on_parts("equal-shards-taken-as-replicas", keep_one_of_equal_shards)
        .reported("https://github.com/EvolvingLMMs-Lab/lmms-engine/pull/160"),
    replicas_agree("divergent-replicas-ignored", |_| true)
        .reported("https://github.com/NVIDIA/Megatron-LM/pull/6858"),
    on_tensors("keys-from-rank-zero-only", list_tensors_on_rank_zero)
        .reported("https://github.com/NVIDIA-NeMo/Automodel/pull/2096"),
    on_tensors("tied-alias-dropped", keep_one_name_of_each_tie)
        .reported("https://github.com/deepspeedai/DeepSpeed/issues/1896"),
    on_tensors("false-tie", |job, all| {
        alias_by(job, all, |f| f.shared_storage_id.clone())
    })
    .reported("https://github.com/deepspeedai/DeepSpeed/pull/3033"),
    on_tensors("unlisted-tensors-dropped", keep_what_the_optimizer_has)
        .reported("https://github.com/deepspeedai/DeepSpeed/issues/3090"),
    on_tensors("blanket-dtype-cast", |_, all| {
        map_bits(all, through_bfloat16)
    })
    .reported("https://github.com/ByteDance-Seed/VeOmni/pull/935"),
    raises("float-only-item-size", |job| {
        any_source(job, |f| !f.piece.dtype.is_float())
    })
    .reported("https://github.com/pytorch/pytorch/issues/192485"),
    payload_is_sound("missing-data-filled", |piece, array| {
        array.is_none_or(|array| array.matches(piece))
    })
    .reported("https://github.com/sgl-project/sglang/pull/32279"),
    on_load("stale-files-globbed", glob_files)
        .reported("https://github.com/sgl-project/sglang/pull/35107")
        .caught_by("bad-extra-shard"),
    on_parts("scalar-zeroed", copy_nothing_of_scalars).reported(SEEN_HERE),
    on_parts("complex-half-width", copy_half_of_complex).reported(SEEN_HERE),
    replicas_agree("replicas-compared-as-numbers", |members| {
        replicas_by(members, equal_as_numbers)
    })
    .reported(SEEN_HERE),
    payload_is_sound("short-shard-shifts", flat_buffer_may_have_any_length).reported(SEEN_HERE),
];

fn concatenate_replicas(parts: &mut Vec<FragmentValues>) {
    let copies = parts[0].fragment.replica.member_count;
    if let Some(&rows) = parts[0].global_shape.first()
        && copies > 1
    {
        for FragmentValues { fragment, .. } in parts.iter_mut() {
            fragment.piece.element_offset[0] += rows * fragment.replica.member_index;
        }
        resize_axis(parts, 0, rows * copies);
    }
}

fn give_scalars_an_axis(_: &LoadedJob, tensors: &mut Arrays) {
    for array in tensors.values_mut().filter(|array| array.shape.is_empty()) {
        array.shape = vec![1];
    }
}

fn keep_one_of_equal_shards(parts: &mut Vec<FragmentValues>) {
    if parts
        .iter()
        .all(|part| part.values == parts[0].values && !part.is_empty())
    {
        parts.truncate(1);
        let piece = &mut parts[0].fragment.piece;
        piece.global_shape = piece.element_extent.clone();
        piece.element_offset.fill(0);
    }
}

fn list_tensors_on_rank_zero(job: &LoadedJob, tensors: &mut Arrays) {
    tensors.retain(|name, _| {
        any_source(job, |f| {
            f.piece.logical_tensor_id == *name && rank(&f.piece) == 0
        })
    });
}

fn keep_one_name_of_each_tie(job: &LoadedJob, tensors: &mut Arrays) {
    drop_tensors(job, tensors, |alias| {
        alias.tie_group_id.is_some()
            && any_source(job, |f| {
                f.tie_group_id == alias.tie_group_id && f.fqn < alias.fqn
            })
    });
}

fn keep_what_the_optimizer_has(job: &LoadedJob, tensors: &mut Arrays) {
    if any_source(job, |f| is_flat(&f.piece)) {
        drop_tensors(job, tensors, |f| f.piece.view.is_none());
    } else {
        drop_tensors(job, tensors, |f| f.role != Role::Parameter);
    }
}

fn through_bfloat16(dtype: Dtype, bits: u64) -> u64 {
    round_trip(dtype, bits, |value| bf16::from_f32(value as f32).to_f64())
}

/// Reads files that no fragment names last, so that they overwrite payloads with the same keys.
fn glob_files(job: &mut LoadedJob) {
    let mut stale = Arrays::new();
    for (name, arrays) in std::mem::take(&mut job.files) {
        if any_source(job, |f| f.piece.payload_file == name) {
            job.files.insert(name, arrays);
        } else {
            stale.extend(arrays);
        }
    }
    for (key, array) in job.files.values_mut().flatten() {
        if let Some(stale) = stale.get(key) {
            *array = stale.clone();
        }
    }
}

fn copy_nothing_of_scalars(parts: &mut Vec<FragmentValues>) {
    for part in parts.iter_mut().filter(|part| part.global_shape.is_empty()) {
        part.values.clear();
    }
}

fn copy_half_of_complex(parts: &mut Vec<FragmentValues>) {
    for part in parts
        .iter_mut()
        .filter(|part| part.dtype == Dtype::Complex64)
    {
        part.values.truncate(part.values.len() / 2);
    }
}

fn flat_buffer_may_have_any_length(piece: &Piece, array: Option<&Array>) -> bool {
    array.is_some_and(|array| {
        array.is_whole() && (array.matches(piece) || array.dtype == piece.dtype && is_flat(piece))
    })
}
