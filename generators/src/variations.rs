//! Changes a case's records in valid but inconvenient ways, so that descriptive fields say nothing
//! useful or mislead.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_case::{Case, Fragment, by_payload};
use reshardcheck_core::{PaddingSemantic, Piece, View};

use crate::draft::Draft;
use crate::shard::StoredTensor;
use crate::values::{POISON, mix};

/// A change that keeps a case valid. It is made to the records before the shards are cut.
pub(crate) type Variation = fn(&mut Draft);

fn source_pieces(case: &mut Case) -> impl Iterator<Item = &mut Piece> {
    case.fragments
        .iter_mut()
        .map(|fragment| &mut fragment.piece)
}

fn target_pieces(case: &mut Case) -> impl Iterator<Item = &mut Piece> {
    case.target
        .iter_mut()
        .flat_map(|target| &mut target.fragments)
}

pub(crate) fn both_sides(draft: &mut Draft) -> impl Iterator<Item = &mut Piece> {
    let Case {
        fragments, target, ..
    } = &mut draft.case;
    let source = fragments.iter_mut().map(|fragment| &mut fragment.piece);
    source.chain(target.iter_mut().flat_map(|target| &mut target.fragments))
}

/// Sets the name of each rank's source file.
pub(crate) fn name_files(draft: &mut Draft, name: impl Fn(u64) -> String) {
    for fragment in &mut draft.case.fragments {
        let file = name(fragment.piece.rank().unwrap_or(0));
        fragment.shard_digest_ref = format!("source-digest:{file}");
        fragment.shard_file_id = file.clone();
        fragment.piece.payload_file = file;
    }
}

pub(crate) fn name_target_files(draft: &mut Draft, name: impl Fn(u64) -> String) {
    for piece in target_pieces(&mut draft.case) {
        piece.payload_file = name(piece.rank().unwrap_or(0));
    }
}

pub(crate) fn unpadded_file_numbers(draft: &mut Draft) {
    name_files(draft, |rank| format!("rank-{rank}.safetensors"));
    name_target_files(draft, |rank| format!("rank-{rank}.safetensors"));
}

pub(crate) fn files_in_reverse(draft: &mut Draft) {
    let last = draft.case.world_size - 1;
    name_files(draft, |rank| format!("part-{:03}.safetensors", last - rank));
}

pub(crate) fn file_per_tensor(draft: &mut Draft) {
    for piece in both_sides(draft) {
        piece.payload_file.insert_str(0, &piece.logical_tensor_id);
    }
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
    if let Some(target) = &mut draft.case.target {
        target.fragments.reverse();
    }
}

/// Replaces the payload keys with ones that are neither tensor names nor fragment ids.
pub(crate) fn opaque_keys(draft: &mut Draft) {
    number_keys(source_pieces(&mut draft.case).collect());
    number_keys(target_pieces(&mut draft.case).collect());
    // The hints are dropped because they would name the old keys.
    draft.case.layout = None;
    draft.hint_is_redundant = true;
    if let Some(target) = &mut draft.case.target {
        target.layout = None;
    }
}

fn number_keys(pieces: Vec<&mut Piece>) {
    let keys: BTreeSet<String> = pieces
        .iter()
        .map(|piece| piece.payload_key.clone())
        .collect();
    let numbers: BTreeMap<&String, usize> = keys.iter().rev().zip(0..).collect();
    for piece in pieces {
        piece.payload_key = format!("slot{}", numbers[&piece.payload_key]);
    }
}

pub(crate) fn no_partition_axes(draft: &mut Draft) {
    for fragment in &mut draft.case.fragments {
        fragment.partition_axes.clear();
    }
}

pub(crate) fn misleading_partition_axes(draft: &mut Draft) {
    for fragment in &mut draft.case.fragments {
        let axes = 0..fragment.piece.global_shape.len() as u64;
        let uncut = axes
            .rev()
            .filter(|axis| !fragment.partition_axes.contains(axis));
        fragment.partition_axes = uncut.collect();
    }
}

pub(crate) fn misleading_coordinates(draft: &mut Draft) {
    let last = draft.case.world_size - 1;
    for piece in source_pieces(&mut draft.case) {
        let rank = piece.rank().unwrap_or(0);
        piece.topology_coordinates = vec![
            ("tp".into(), last - rank),
            ("rank".into(), rank),
            ("Node".into(), 7),
        ];
    }
}

pub(crate) fn misleading_shard_ids(draft: &mut Draft) {
    for fragment in &mut draft.case.fragments {
        let next_rank = (fragment.piece.rank().unwrap_or(0) + 1) % draft.case.world_size;
        fragment.shard_file_id = format!("rank-{next_rank:05}.safetensors");
        fragment.evidence_refs = ["z", "a", "M", "a"].map(str::to_owned).into();
    }
}

pub(crate) fn one_fqn(draft: &mut Draft) {
    for fragment in &mut draft.case.fragments {
        fragment.fqn = "layers.0.weight".to_owned();
    }
}

pub(crate) fn wrapped_fqns(draft: &mut Draft) {
    for fragment in &mut draft.case.fragments {
        fragment.fqn.insert_str(0, "module.");
    }
}

pub(crate) fn one_storage_id(draft: &mut Draft) {
    for fragment in &mut draft.case.fragments {
        fragment.shared_storage_id = Some("storage0".to_owned());
    }
}

pub(crate) fn one_replica_group_id(draft: &mut Draft) {
    for fragment in &mut draft.case.fragments {
        if let Some(id) = &mut fragment.replica.group_id {
            *id = "dp".to_owned();
        }
    }
}

pub(crate) fn replica_members_reversed(draft: &mut Draft) {
    for Fragment { replica, .. } in &mut draft.case.fragments {
        replica.member_index = replica.member_count - 1 - replica.member_index;
    }
}

pub(crate) fn poison_differs_by_rank(draft: &mut Draft) {
    draft.poison = |rank| POISON + (rank % 16) as u8;
}

pub(crate) fn padding_declared_everywhere(draft: &mut Draft) {
    for piece in both_sides(draft) {
        piece.padding.semantic = PaddingSemantic::ModelMappingDeclared;
    }
}

/// Adds to each shard a tensor that no fragment names, under every key that only other shards use.
pub(crate) fn stale_keys(draft: &mut Draft) {
    let pieces = || draft.case.fragments.iter().map(|fragment| &fragment.piece);
    let named = by_payload(pieces());
    for (&file, keys) in &named {
        for guest in pieces().filter(|piece| !keys.contains_key(piece.payload_key.as_str())) {
            let stale = StoredTensor::filled(guest.dtype, guest.payload_shape(), 1);
            let shard = draft.shards.entry(file.to_owned()).or_default();
            shard.insert(guest.payload_key.clone(), stale);
        }
    }
}

/// Stores each source fragment through a view made from its local shape, unless any has a view
/// already.
pub(crate) fn view_source(draft: &mut Draft, view: fn(&[u64]) -> View) {
    if add_views(source_pieces(&mut draft.case).collect(), view) {
        draft.case.layout = None;
    }
}

pub(crate) fn view_target(draft: &mut Draft, view: fn(&[u64]) -> View) {
    if let Some(target) = &mut draft.case.target
        && add_views(target.fragments.iter_mut().collect(), view)
    {
        target.layout = None;
    }
}

/// Gives each piece a view, unless any has one already. Returns whether it did.
fn add_views(pieces: Vec<&mut Piece>, view: fn(&[u64]) -> View) -> bool {
    if pieces.iter().any(|piece| piece.view.is_some()) {
        return false;
    }
    for piece in pieces {
        piece.view = Some(view(&piece.local_shape));
    }
    true
}

/// Makes each target payload hold its box twice, one copy after the other, unless the target has
/// views.
#[cfg(feature = "sketches")]
pub(crate) fn target_boxes_twice(draft: &mut Draft) {
    let Some(target) = &mut draft.case.target else {
        return;
    };
    let first_of_two = |shape: &[u64]| View {
        offset: 0,
        payload_shape: [&[2], shape].concat(),
        strides: reshardcheck_core::row_major_strides(shape),
    };
    if add_views(target.fragments.iter_mut().collect(), first_of_two) {
        target.layout = None;
        for mut copy in target.fragments.clone() {
            if let Some(view) = &mut copy.view {
                view.offset = copy.local_shape.iter().product();
            }
            target.fragments.push(copy);
        }
    }
}

pub(crate) fn no_digests(draft: &mut Draft) {
    draft.has_digests = false;
}
