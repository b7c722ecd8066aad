//! Files, keys and names that are guessed, and descriptive fields that are trusted.

use std::collections::BTreeMap;

use reshardcheck_case::Fragment;
use reshardcheck_core::{Piece, Role};

use crate::flaw::{Fault, on_output, on_parts, on_plan, on_tensors, raises};
use crate::steps::*;
use crate::work::{Arrays, Output, Portion, Work};

pub(super) const FAULTS: &[Fault] = &[
    on_plan("file-from-shard-file-id", open_the_shard_file_id),
    raises("file-from-rank", |work| {
        any_source(work, |f| {
            f.piece.payload_file != format!("rank-{:05}.safetensors", rank(&f.piece))
        })
    }),
    raises("every-rank-needs-a-file", |work| {
        work.files.len() as u64 != work.world_size
    }),
    on_plan("one-file-per-rank", keep_the_last_file_of_each_rank),
    on_plan("hidden-files-skipped", |work| {
        work.files.retain(|name, _| !name.starts_with('.'))
    }),
    on_plan("tensor-name-tried-as-key", try_the_name_as_key),
    on_plan("keys-pooled-across-files", pool_keys),
    on_tensors("grouped-by-fqn", |work, all| {
        alias_by(work, all, |f| Some(f.fqn.clone()))
    }),
    on_output("written-under-fqn", |work, output| {
        rename_keys(output, |key| fqn_of(work, key))
    }),
    on_tensors("names-lower-cased", |work, all| {
        alias_by(work, all, |f| {
            Some(f.piece.logical_tensor_id.to_lowercase())
        })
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
    on_tensors("head-tied-by-name", |work, all| {
        alias_by(work, all, |f| is_embedding_or_head(f).then_some(()))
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
    on_tensors("adapter-component-dropped", |work, all| {
        drop_tensors(work, all, |f| f.component_id != "model")
    }),
    on_parts("grouped-by-component", keep_the_first_component),
    raises("null-digest-refused", |work| {
        any_source(work, |f| f.fragment_digest.is_none())
    }),
    on_parts("shards-deduplicated-by-digest", |parts| {
        one_for_each(parts, |f| f.fragment_digest)
    }),
    on_parts("one-box-per-replica-group-id", |parts| {
        one_for_each(parts, |f| f.replica.group_id.clone())
    }),
    raises("replica-padding-compared", replica_payloads_differ),
    raises("shared-payload-refused", |work| {
        any_pair(work, share_a_plain_payload)
    }),
    on_tensors("all-ties-are-one", |work, all| {
        alias_by(work, all, |f| f.tie_group_id.is_some().then_some(()))
    }),
    raises("ties-must-be-cut-alike", |work| {
        any_pair(work, are_tied_but_cut_differently)
    }),
    on_tensors("equal-tensors-written-once", write_equal_tensors_once),
];

fn open_the_shard_file_id(work: &mut Work) {
    for fragment in &mut work.source {
        fragment.piece.payload_file = fragment.shard_file_id.clone();
    }
}

fn keep_the_last_file_of_each_rank(work: &mut Work) {
    let files: BTreeMap<u64, String> = source_pieces(work)
        .map(|piece| (rank(piece), piece.payload_file.clone()))
        .collect();
    sources(work, |piece| {
        piece.payload_file = files[&rank(piece)].clone()
    });
}

fn try_the_name_as_key(work: &mut Work) {
    for Fragment { piece, .. } in &mut work.source {
        if piece.view.is_none()
            && work.files[&piece.payload_file].contains_key(&piece.logical_tensor_id)
        {
            piece.payload_key = piece.logical_tensor_id.clone();
        }
    }
}

/// A tensor that is stored whole is looked up in one table of every file's keys.
fn pool_keys(work: &mut Work) {
    for Fragment { piece, .. } in &mut work.source {
        let is_whole = piece.view.is_none() && piece.element_extent == piece.global_shape;
        let holder = work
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

fn fqn_of(work: &Work, name: &str) -> String {
    let found = work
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

fn offset_partition_axes_only(work: &mut Work) {
    for fragment in &mut work.source {
        for (axis, offset) in (0..).zip(&mut fragment.piece.element_offset) {
            if !fragment.partition_axes.contains(&axis) {
                *offset = 0;
            }
        }
    }
}

fn take_buffers_from_one_rank(parts: &mut Vec<Portion>) {
    if parts[0].fragment.role == Role::PersistentBuffer {
        parts.truncate(1);
    }
}

fn keep_the_first_component(parts: &mut Vec<Portion>) {
    let first = parts[0].fragment.component_id.clone();
    parts.retain(|part| part.fragment.component_id == first);
}

/// Parts without a key are all kept.
fn one_for_each<K: Ord>(parts: &mut Vec<Portion>, key: fn(&Fragment) -> Option<K>) {
    dedup_by(parts, |part| {
        key(&part.fragment).ok_or(part.fragment.fragment_id.clone())
    });
}

fn replica_payloads_differ(work: &Work) -> bool {
    any_pair(work, |a, b| {
        let are_replicas = a.replica.group_id.is_some()
            && a.replica.group_id == b.replica.group_id
            && a.fqn == b.fqn
            && a.piece.element_offset == b.piece.element_offset;
        are_replicas && a.piece.view.is_none() && work.payload(&a.piece) != work.payload(&b.piece)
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

fn write_equal_tensors_once(_: &Work, tensors: &mut Arrays) {
    for (name, array) in std::mem::take(tensors) {
        if !tensors.values().any(|written| *written == array) {
            tensors.insert(name, array);
        }
    }
}
