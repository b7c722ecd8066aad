//! Valid but inconvenient records: the descriptive fields say nothing useful, or point the wrong way.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_format::{
    Fragment, PaddingSemantic, Piece, View, element_count, row_major_strides,
};

use crate::draft::{Draft, Stored};
use crate::values::{POISON, mix};

/// A change that keeps a case valid, made to its records before the shards are cut.
pub(crate) type Quirk = fn(&mut Draft);

fn each(draft: &mut Draft, change: impl Fn(&mut Fragment)) {
    draft.case.fragments.iter_mut().for_each(change);
}

fn each_target(draft: &mut Draft, change: impl Fn(&mut Piece)) {
    draft
        .case
        .target
        .iter_mut()
        .flat_map(|target| &mut target.fragments)
        .for_each(change);
}

/// Names each rank's source file.
pub(crate) fn name_files(draft: &mut Draft, name: impl Fn(u64) -> String) {
    each(draft, |fragment| {
        let file = name(fragment.piece.rank().unwrap_or(0));
        fragment.shard_digest_ref = format!("source-digest:{file}");
        (fragment.shard_file_id, fragment.piece.payload_file) = (file.clone(), file);
    });
}

pub(crate) fn name_target_files(draft: &mut Draft, name: impl Fn(u64) -> String) {
    each_target(draft, |piece| {
        piece.payload_file = name(piece.rank().unwrap_or(0))
    });
}

pub(crate) fn unpadded_file_numbers(draft: &mut Draft) {
    name_files(draft, |rank| format!("rank-{rank}.safetensors"));
    name_target_files(draft, |rank| format!("rank-{rank}.safetensors"));
}

pub(crate) fn files_in_reverse(draft: &mut Draft) {
    let last = draft.case.world_size - 1;
    name_files(draft, |rank| format!("part-{:03}.safetensors", last - rank));
}

pub(crate) fn records_shuffled(draft: &mut Draft) {
    for (number, fragment) in (0..).zip(&mut draft.case.fragments) {
        fragment.fragment_id = format!("{:08x}-{number}", mix(number) >> 32);
    }
    if let Some(target) = &mut draft.case.target {
        let mut number = 100..;
        target
            .fragments
            .sort_by_cached_key(|_| number.next().map(mix));
    }
}

pub(crate) fn records_reversed(draft: &mut Draft) {
    for (number, fragment) in draft.case.fragments.iter_mut().rev().enumerate() {
        fragment.fragment_id = format!("f{number:03}");
    }
    draft
        .case
        .target
        .iter_mut()
        .for_each(|target| target.fragments.reverse());
}

/// Keys that are neither tensor names nor fragment ids.
pub(crate) fn opaque_keys(draft: &mut Draft) {
    let rename = |pieces: Vec<&mut Piece>| {
        let keys: BTreeSet<String> = pieces
            .iter()
            .map(|piece| piece.payload_key.clone())
            .collect();
        let numbers: BTreeMap<&String, usize> = keys.iter().rev().zip(0..).collect();
        pieces
            .into_iter()
            .for_each(|piece| piece.payload_key = format!("slot{}", numbers[&piece.payload_key]));
    };
    rename(
        draft
            .case
            .fragments
            .iter_mut()
            .map(|fragment| &mut fragment.piece)
            .collect(),
    );
    rename(
        draft
            .case
            .target
            .iter_mut()
            .flat_map(|target| &mut target.fragments)
            .collect(),
    );
    // The hint would name the old keys.
    (draft.case.layout, draft.hint_is_evident) = (None, true);
    draft
        .case
        .target
        .iter_mut()
        .for_each(|target| target.layout = None);
}

pub(crate) fn no_partition_axes(draft: &mut Draft) {
    each(draft, |fragment| fragment.partition_axes.clear());
}

pub(crate) fn misleading_partition_axes(draft: &mut Draft) {
    each(draft, |fragment| {
        let uncut = (0..fragment.piece.global_shape.len() as u64)
            .rev()
            .filter(|axis| !fragment.partition_axes.contains(axis));
        fragment.partition_axes = uncut.collect();
    });
}

pub(crate) fn misleading_coordinates(draft: &mut Draft) {
    let last = draft.case.world_size - 1;
    each(draft, |fragment| {
        let rank = fragment.piece.rank().unwrap_or(0);
        fragment.piece.topology_coordinates = vec![
            ("tp".into(), last - rank),
            ("rank".into(), rank),
            ("Node".into(), 7),
        ];
    });
}

pub(crate) fn misleading_shard_ids(draft: &mut Draft) {
    let world = draft.case.world_size;
    each(draft, |fragment| {
        fragment.shard_file_id = format!(
            "rank-{:05}.safetensors",
            (fragment.piece.rank().unwrap_or(0) + 1) % world
        );
        fragment.evidence_refs = ["z", "a", "M", "a"].map(str::to_owned).into();
    });
}

pub(crate) fn one_fqn(draft: &mut Draft) {
    each(draft, |fragment| {
        fragment.fqn = "layers.0.weight".to_owned()
    });
}

pub(crate) fn wrapped_fqns(draft: &mut Draft) {
    each(draft, |fragment| {
        fragment.fqn = format!("module.{}", fragment.fqn)
    });
}

pub(crate) fn one_storage_id(draft: &mut Draft) {
    each(draft, |fragment| {
        fragment.shared_storage_id = Some("storage0".to_owned())
    });
}

pub(crate) fn one_replica_group_id(draft: &mut Draft) {
    each(draft, |fragment| {
        fragment
            .replica
            .group_id
            .iter_mut()
            .for_each(|id| *id = "dp".to_owned())
    });
}

pub(crate) fn replica_members_reversed(draft: &mut Draft) {
    each(draft, |Fragment { replica, .. }| {
        replica.member_index = replica.member_count - 1 - replica.member_index
    });
}

pub(crate) fn poison_differs_by_rank(draft: &mut Draft) {
    draft.poison = |rank| POISON + (rank % 16) as u8;
}

pub(crate) fn padding_declared_everywhere(draft: &mut Draft) {
    each(draft, |fragment| {
        fragment.piece.padding.semantic = PaddingSemantic::ModelMappingDeclared
    });
    each_target(draft, |piece| {
        piece.padding.semantic = PaddingSemantic::ModelMappingDeclared
    });
}

/// Each shard also holds, unnamed, a tensor under every key that only other shards use.
pub(crate) fn stale_keys(draft: &mut Draft) {
    let pieces: Vec<&Piece> = draft
        .case
        .fragments
        .iter()
        .map(|fragment| &fragment.piece)
        .collect();
    for (host, guest) in pieces
        .iter()
        .flat_map(|host| pieces.iter().map(move |guest| (host, guest)))
    {
        if !pieces.iter().any(|piece| {
            (&piece.payload_file, &piece.payload_key) == (&host.payload_file, &guest.payload_key)
        }) {
            let shape = guest.payload_shape().to_vec();
            let bytes = vec![1; element_count(&shape).unwrap_or(0) as usize * guest.dtype.width()];
            let shard = draft.shards.entry(host.payload_file.clone()).or_default();
            shard.insert(
                guest.payload_key.clone(),
                Stored {
                    dtype: guest.dtype,
                    shape,
                    bytes,
                },
            );
        }
    }
}

/// Stores each plain source fragment through a view made from its local shape.
pub(crate) fn view_source(draft: &mut Draft, view: fn(&[u64]) -> View) {
    if draft
        .case
        .fragments
        .iter()
        .all(|fragment| fragment.piece.view.is_none())
    {
        each(draft, |Fragment { piece, .. }| {
            piece.view = Some(view(&piece.local_shape))
        });
        draft.case.layout = None;
    }
}

pub(crate) fn view_target(draft: &mut Draft, view: fn(&[u64]) -> View) {
    if let Some(target) = draft
        .case
        .target
        .as_mut()
        .filter(|target| target.fragments.iter().all(|piece| piece.view.is_none()))
    {
        target
            .fragments
            .iter_mut()
            .for_each(|piece| piece.view = Some(view(&piece.local_shape)));
        target.layout = None;
    }
}

/// Three elements into a flat payload, with two to spare.
pub(crate) fn offset_view(shape: &[u64]) -> View {
    View {
        offset: 3,
        payload_shape: vec![element_count(shape).unwrap_or(0) + 5],
        strides: row_major_strides(shape),
    }
}

/// Every other element.
pub(crate) fn stepped_view(shape: &[u64]) -> View {
    let strides = row_major_strides(shape)
        .iter()
        .map(|stride| stride * 2)
        .collect();
    View {
        offset: 1,
        payload_shape: [shape, &[2]].concat(),
        strides,
    }
}

/// The middle of a payload that is two larger on every axis.
pub(crate) fn window_view(shape: &[u64]) -> View {
    let payload_shape: Vec<u64> = shape.iter().map(|size| size + 2).collect();
    let strides = row_major_strides(&payload_shape);
    View {
        offset: strides.iter().sum(),
        payload_shape,
        strides,
    }
}

/// Column-major, in a payload that has the local shape.
pub(crate) fn column_major_view(shape: &[u64]) -> View {
    let reversed: Vec<u64> = shape.iter().rev().copied().collect();
    View {
        offset: 0,
        payload_shape: shape.to_vec(),
        strides: row_major_strides(&reversed).into_iter().rev().collect(),
    }
}

/// Row-major, but for a stride that does not matter on each axis of length 1.
pub(crate) fn loose_unit_stride_view(shape: &[u64]) -> View {
    let strides = row_major_strides(shape)
        .into_iter()
        .zip(shape)
        .map(|(stride, &size)| if size == 1 { 999 } else { stride });
    View {
        offset: 0,
        payload_shape: shape.to_vec(),
        strides: strides.collect(),
    }
}

/// One stored row stands for all. The tensor's rows must be equal.
pub(crate) fn broadcast_view(shape: &[u64]) -> View {
    let mut strides = row_major_strides(shape);
    strides[0] = 0;
    View {
        offset: 0,
        payload_shape: shape[1..].to_vec(),
        strides,
    }
}

pub(crate) fn no_digests(draft: &mut Draft) {
    draft.has_digests = false;
}
