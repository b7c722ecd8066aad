//! Faults in which files, keys and names are guessed, or descriptive fields are trusted.

use std::collections::BTreeMap;

use reshardcheck_case::Fragment;
use reshardcheck_core::{Piece, Role};

use crate::fault::{Fault, on_output, on_parts, on_plan, on_tensors, raises};
use crate::loaded_job::{Arrays, FragmentValues, LoadedJob, Output};
use crate::steps::*;

pub(super) const FAULTS: &[Fault] = &[
    on_plan("file-from-shard-file-id", open_the_shard_file_id),
    raises("file-from-rank", |job| {
        any_source(job, |f| {
            f.piece.payload_file != format!("rank-{:05}.safetensors", rank(&f.piece))
        })
    }),
    raises("every-rank-needs-a-file", |job| {
        job.files.len() as u64 != job.world_size
    }),
    on_plan("one-file-per-rank", keep_the_last_file_of_each_rank),
    on_plan("hidden-files-skipped", |job| {
        job.files.retain(|name, _| !name.starts_with('.'))
    }),
    on_plan("tensor-name-tried-as-key", try_the_name_as_key),
    on_plan("keys-pooled-across-files", pool_keys),
    on_tensors("grouped-by-fqn", |job, all| {
        alias_by(job, all, |f| Some(f.fqn.clone()))
    }),
    on_output("written-under-fqn", |job, output| {
        rename_keys(output, |key| fqn_of(job, key))
    }),
    on_tensors("names-lower-cased", |job, all| {
        alias_by(job, all, |f| Some(f.piece.logical_tensor_id.to_lowercase()))
    }),
    on_output("names-trimmed", |_, output| {
        rename_keys(output, |key| key.trim().to_owned())
    }),
    on_output("names-made-file-safe", |_, output| {
        rename_keys(output, |key| key.replace('/', "_"))
    }),
    on_output("names-read-as-latin-1", |_, output| {
        rename_keys(output, |key| key.bytes().map(char::from).collect())
    }),
    on_output("names-cut-at-255", |_, output| {
        rename_keys(output, |key| key.chars().take(255).collect())
    }),
    on_output("module-prefix-stripped", |_, output| {
        rename_keys(output, |key| key.trim_start_matches("module.").to_owned())
    }),
    on_tensors("optimizer-state-dropped", |_, all| {
        all.retain(|name, _| !name.starts_with("optimizer"))
    }),
    on_tensors("head-tied-by-name", |job, all| {
        alias_by(job, all, |f| is_embedding_or_head(f).then_some(()))
    }),
    on_parts("joined-in-record-order", |parts| {
        join_by(parts, |part| part.fragment.fragment_id.clone())
    }),
    on_parts("joined-in-rank-order", |parts| {
        join_by(parts, |part| rank(part))
    }),
    on_parts("joined-by-tp-coordinate", |parts| {
        join_by(parts, |part| tp_coordinate(part))
    }),
    on_plan("partition-axes-trusted", offset_partition_axes_only),
    on_parts("buffers-taken-from-one-rank", take_buffers_from_one_rank),
    on_tensors("adapter-component-dropped", |job, all| {
        drop_tensors(job, all, |f| f.component_id != "model")
    }),
    on_parts("grouped-by-component", keep_the_first_component),
    raises("null-digest-refused", |job| {
        any_source(job, |f| f.fragment_digest.is_none())
    }),
    on_parts("shards-deduplicated-by-digest", |parts| {
        one_for_each(parts, |f| f.fragment_digest)
    }),
    on_parts("one-box-per-replica-group-id", |parts| {
        one_for_each(parts, |f| f.replica.group_id.clone())
    }),
    raises("replica-padding-compared", replica_payloads_differ),
    raises("shared-payload-refused", |job| {
        any_pair(job, share_a_plain_payload)
    }),
    on_tensors("all-ties-are-one", |job, all| {
        alias_by(job, all, |f| f.tie_group_id.is_some().then_some(()))
    }),
    raises("ties-must-be-cut-alike", |job| {
        any_pair(job, are_tied_but_cut_differently)
    }),
    on_tensors("equal-tensors-written-once", write_equal_tensors_once),
];

fn open_the_shard_file_id(job: &mut LoadedJob) {
    for fragment in &mut job.source {
        fragment.piece.payload_file = fragment.shard_file_id.clone();
    }
}

fn keep_the_last_file_of_each_rank(job: &mut LoadedJob) {
    let files: BTreeMap<u64, String> = source_pieces(job)
        .map(|piece| (rank(piece), piece.payload_file.clone()))
        .collect();
    sources(job, |piece| {
        piece.payload_file = files[&rank(piece)].clone()
    });
}

fn try_the_name_as_key(job: &mut LoadedJob) {
    for Fragment { piece, .. } in &mut job.source {
        if piece.view.is_none()
            && job.files[&piece.payload_file].contains_key(&piece.logical_tensor_id)
        {
            piece.payload_key = piece.logical_tensor_id.clone();
        }
    }
}

/// Looks up a tensor that is stored whole in one table of every file's keys.
fn pool_keys(job: &mut LoadedJob) {
    for Fragment { piece, .. } in &mut job.source {
        let is_whole = piece.view.is_none() && piece.element_extent == piece.global_shape;
        let holder = job
            .files
            .iter()
            .rfind(|(_, arrays)| arrays.contains_key(&piece.payload_key));
        if let Some((file, _)) = holder
            && is_whole
            && piece.payload_key == piece.logical_tensor_id
        {
            piece.payload_file = file.clone();
        }
    }
}

fn rename_keys(output: &mut Output, rename: impl Fn(&str) -> String) {
    for arrays in output.values_mut() {
        for (key, array) in std::mem::take(arrays) {
            arrays.insert(rename(&key), array);
        }
    }
}

fn fqn_of(job: &LoadedJob, name: &str) -> String {
    let found = job
        .source
        .iter()
        .find(|f| f.piece.logical_tensor_id == name);
    found.map_or(name, |fragment| &fragment.fqn).to_owned()
}

fn is_embedding_or_head(Fragment { fqn, .. }: &Fragment) -> bool {
    fqn.ends_with("weight") && (fqn.contains("embed") || fqn.contains("lm_head"))
}

fn tp_coordinate(piece: &Piece) -> Option<u64> {
    let found = piece
        .topology_coordinates
        .iter()
        .find(|(name, _)| name == "tp");
    found.map(|&(_, index)| index)
}

fn offset_partition_axes_only(job: &mut LoadedJob) {
    for fragment in &mut job.source {
        for (axis, offset) in (0..).zip(&mut fragment.piece.element_offset) {
            if !fragment.partition_axes.contains(&axis) {
                *offset = 0;
            }
        }
    }
}

fn take_buffers_from_one_rank(parts: &mut Vec<FragmentValues>) {
    if parts[0].fragment.role == Role::PersistentBuffer {
        parts.truncate(1);
    }
}

fn keep_the_first_component(parts: &mut Vec<FragmentValues>) {
    let first = parts[0].fragment.component_id.clone();
    parts.retain(|part| part.fragment.component_id == first);
}

/// Keeps one part for each key, and every part that has no key.
fn one_for_each<K: Ord>(parts: &mut Vec<FragmentValues>, key: fn(&Fragment) -> Option<K>) {
    dedup_by(parts, |part| {
        key(&part.fragment).ok_or(part.fragment.fragment_id.clone())
    });
}

fn replica_payloads_differ(job: &LoadedJob) -> bool {
    any_pair(job, |a, b| {
        let are_replicas = a.replica.group_id.is_some()
            && a.replica.group_id == b.replica.group_id
            && a.fqn == b.fqn
            && a.piece.element_offset == b.piece.element_offset;
        are_replicas && a.piece.view.is_none() && job.payload(&a.piece) != job.payload(&b.piece)
    })
}

fn share_a_plain_payload(a: &Fragment, b: &Fragment) -> bool {
    a.piece.view.is_none()
        && a.fragment_id != b.fragment_id
        && a.piece.payload_file == b.piece.payload_file
        && a.piece.payload_key == b.piece.payload_key
}

fn are_tied_but_cut_differently(a: &Fragment, b: &Fragment) -> bool {
    a.tie_group_id.is_some()
        && a.tie_group_id == b.tie_group_id
        && a.partition_axes != b.partition_axes
}

fn write_equal_tensors_once(_: &LoadedJob, tensors: &mut Arrays) {
    for (name, array) in std::mem::take(tensors) {
        if !tensors.values().any(|written| *written == array) {
            tensors.insert(name, array);
        }
    }
}
