//! The `refuse` suite: data that is missing or contradicts itself. All digests stay consistent.

use reshardcheck_format::Detail::{
    CoverageGap, CoverageOverlap, MissingShard, PayloadDtypeMismatch, PayloadKeyMissing,
    PayloadShapeMismatch, ReplicaDigestMismatch, TieGroupContentMismatch, TruncatedShard,
};
use reshardcheck_format::{Dtype, Replica, element_count};

use super::bits::{
    Alteration, flip_all, flip_block_end, flip_block_start, flip_first, flip_last, flip_last_byte,
    flip_middle, flip_sign, flip_twice, flip_unsampled, swap_ends,
};
use super::edit::Pick;
use super::edit::Pick::{First, Last, Middle};
use super::kind::{Damage, damage};
use crate::draft::Draft;
use crate::shard::Stored;

pub(crate) static ALL: &[Damage] = &[
    damage("gap-first", CoverageGap, "the first box is gone", |draft| {
        drop_box(draft, First)
    }),
    damage(
        "gap-middle",
        CoverageGap,
        "a box in the middle is gone, and the bounding box is intact",
        |draft| drop_box(draft, Middle),
    ),
    damage(
        "gap-last",
        CoverageGap,
        "the last box is gone, so the data ends before the declared shape",
        |draft| drop_box(draft, Last),
    ),
    damage(
        "gap-seam",
        CoverageGap,
        "the first box is one short",
        |draft| resize(draft, First, 0, -1, 2),
    ),
    damage(
        "gap-tail",
        CoverageGap,
        "the last box is one short",
        |draft| resize(draft, Last, 0, -1, 2),
    ),
    damage(
        "gap-emptied",
        CoverageGap,
        "a tensor is declared, but its only box is empty",
        empty_a_tensor,
    ),
    damage(
        "overlap-seam",
        CoverageOverlap,
        "a box reaches one into its neighbour",
        |draft| resize(draft, First, 0, 1, 1),
    ),
    damage(
        "overlap-shift",
        CoverageOverlap,
        "a box is moved by one, so a gap and an overlap cancel out in a count",
        |draft| resize(draft, Last, -1, 0, 1),
    ),
    damage(
        "overlap-twin",
        CoverageOverlap,
        "one box is there twice and its neighbour not at all, which cancels out in a count",
        replace_neighbour,
    ),
    damage(
        "overlap-copy",
        CoverageOverlap,
        "a box is there twice, with one bit changed and no replica group",
        undeclared_copy,
    ),
    damage(
        "missing-first",
        MissingShard,
        "the first shard file is gone",
        |draft| draft.edit_shard(First, |_| None),
    ),
    damage(
        "missing-middle",
        MissingShard,
        "a shard file in the middle is gone",
        |draft| draft.edit_shard(Middle, |_| None),
    ),
    damage(
        "missing-last",
        MissingShard,
        "the last shard file is gone",
        |draft| draft.edit_shard(Last, |_| None),
    ),
    damage(
        "cut-byte",
        TruncatedShard,
        "the last shard lacks its last byte",
        |draft| draft.edit_shard(Last, |bytes| cut(bytes, 1)),
    ),
    damage(
        "cut-element",
        TruncatedShard,
        "the first shard lacks its last four bytes",
        |draft| draft.edit_shard(First, |bytes| cut(bytes, 4)),
    ),
    damage(
        "cut-header",
        TruncatedShard,
        "a shard ends inside its header",
        |draft| draft.edit_shard(Middle, |bytes| Some(bytes[..20].to_vec())),
    ),
    damage(
        "cut-empty",
        TruncatedShard,
        "a shard is an empty file",
        |draft| draft.edit_shard(Last, |_| Some(Vec::new())),
    ),
    damage(
        "replica-last-bit",
        ReplicaDigestMismatch,
        "the last replica differs in the lowest bit of its last element",
        |draft| diverge(draft, Last, Last, flip_last),
    ),
    damage(
        "replica-first-bit",
        ReplicaDigestMismatch,
        "the first replica differs in one bit",
        |draft| diverge(draft, First, First, flip_first),
    ),
    damage(
        "replica-middle-bit",
        ReplicaDigestMismatch,
        "a replica in the middle differs in one bit of a middle element",
        |draft| diverge(draft, Middle, Middle, flip_middle),
    ),
    damage(
        "replica-sign",
        ReplicaDigestMismatch,
        "a replica differs in the sign of its first element",
        |draft| diverge(draft, Last, Last, flip_sign),
    ),
    damage(
        "replica-swap",
        ReplicaDigestMismatch,
        "a replica has two elements swapped, which no sum shows",
        |draft| diverge(draft, Last, Last, swap_ends),
    ),
    damage(
        "replica-all",
        ReplicaDigestMismatch,
        "a replica differs in every element",
        |draft| diverge(draft, Last, Last, flip_all),
    ),
    damage(
        "replica-last-byte",
        ReplicaDigestMismatch,
        "the last replica differs in its very last byte, which a comparison by whole words or blocks leaves out",
        |draft| diverge(draft, Last, Last, flip_last_byte),
    ),
    damage(
        "replica-unsampled",
        ReplicaDigestMismatch,
        "the last replica differs in one element that is at no end, middle or round step",
        |draft| diverge(draft, Last, Last, flip_unsampled),
    ),
    damage(
        "replica-block-start",
        ReplicaDigestMismatch,
        "the last replica differs in the first element of a block of any size that is a power of two",
        |draft| diverge(draft, Last, Last, flip_block_start),
    ),
    damage(
        "replica-block-end",
        ReplicaDigestMismatch,
        "the last replica differs in the last byte of a block of any size that is a power of two",
        |draft| diverge(draft, Last, Last, flip_block_end),
    ),
    damage(
        "replica-twice",
        ReplicaDigestMismatch,
        "the last replica has the same bit changed in two words, which cancels out in an exclusive or",
        |draft| diverge(draft, Last, Last, flip_twice),
    ),
    damage(
        "tie-last-byte",
        TieGroupContentMismatch,
        "the last tied tensor differs in its very last byte, which a comparison by whole words or blocks leaves out",
        |draft| untie(draft, Last, flip_last_byte),
    ),
    damage(
        "tie-unsampled",
        TieGroupContentMismatch,
        "the last tied tensor differs in one element that is at no end, middle or round step",
        |draft| untie(draft, Last, flip_unsampled),
    ),
    damage(
        "tie-last-bit",
        TieGroupContentMismatch,
        "the last tied tensor differs in the lowest bit of its last element",
        |draft| untie(draft, Last, flip_last),
    ),
    damage(
        "tie-first-bit",
        TieGroupContentMismatch,
        "the first tied tensor differs in one bit",
        |draft| untie(draft, First, flip_first),
    ),
    damage(
        "tie-middle-bit",
        TieGroupContentMismatch,
        "a tied tensor in the middle differs in one bit",
        |draft| untie(draft, Middle, flip_middle),
    ),
    damage(
        "tie-sign",
        TieGroupContentMismatch,
        "a tied tensor differs in the sign of one element",
        |draft| untie(draft, First, flip_sign),
    ),
    damage(
        "tie-swap",
        TieGroupContentMismatch,
        "a tied tensor has two elements swapped, which no sum shows",
        |draft| untie(draft, Last, swap_ends),
    ),
    damage(
        "payload-short",
        PayloadShapeMismatch,
        "a payload in the middle is one short",
        |draft| restore(draft, Middle, |stored| lengthen(stored, -1)),
    ),
    damage(
        "payload-short-last",
        PayloadShapeMismatch,
        "the last payload is one short",
        |draft| restore(draft, Last, |stored| lengthen(stored, -1)),
    ),
    damage(
        "payload-long",
        PayloadShapeMismatch,
        "a payload in the middle is one too long",
        |draft| restore(draft, Middle, |stored| lengthen(stored, 1)),
    ),
    damage(
        "payload-traded",
        PayloadShapeMismatch,
        "one payload is one short and another one too long, which cancels out in a count",
        trade_a_row,
    ),
    damage(
        "payload-reversed",
        PayloadShapeMismatch,
        "a payload has its axes reversed and as many elements",
        |draft| {
            restore(draft, Last, |stored| {
                stored.shape.reverse();
                Some(())
            })
        },
    ),
    damage(
        "payload-unsqueezed",
        PayloadShapeMismatch,
        "a payload has an extra axis of length 1",
        |draft| {
            restore(draft, First, |stored| {
                stored.shape.insert(0, 1);
                Some(())
            })
        },
    ),
    damage(
        "dtype-same-width",
        PayloadDtypeMismatch,
        "the last payload has another dtype of the same width",
        |draft| restore(draft, Last, relabel),
    ),
    damage(
        "dtype-narrower",
        PayloadDtypeMismatch,
        "a payload in the middle was saved as bfloat16",
        |draft| restore(draft, Middle, narrow),
    ),
    damage(
        "key-missing",
        PayloadKeyMissing,
        "a shard holds one payload under another key",
        rekey,
    ),
];

pub(crate) fn named(name: &str) -> &'static Damage {
    let found = ALL.iter().find(|damage| damage.name == name);
    found.unwrap_or_else(|| panic!("there is no damage {name}"))
}

fn cut(mut bytes: Vec<u8>, count: usize) -> Option<Vec<u8>> {
    bytes.truncate(bytes.len() - count);
    Some(bytes)
}

/// The boxes of tensors that have several, without their replicas.
fn parts(draft: &Draft) -> Vec<usize> {
    let mut parts = draft.filled();
    parts.dedup_by_key(|index| {
        let piece = draft.piece(*index);
        (&piece.logical_tensor_id, &piece.element_offset)
    });
    parts.retain(|&index| draft.piece(index).element_extent != draft.piece(index).global_shape);
    parts
}

fn drop_box(draft: &mut Draft, pick: Pick) -> Option<()> {
    let copies = draft.copies(pick.of(parts(draft))?);
    draft.remove(&copies);
    Some(())
}

/// Acts on the innermost axis on which the box is cut and at least `least` long.
fn resize(draft: &mut Draft, pick: Pick, shift: i64, growth: i64, least: u64) -> Option<()> {
    let cut_axis = |index: usize| {
        let piece = draft.piece(index);
        let has_room = |axis: usize| {
            let (start, len) = (
                piece.element_offset[axis] as i64,
                piece.element_extent[axis] as i64,
            );
            start + shift >= 0 && start + shift + len + growth <= piece.global_shape[axis] as i64
        };
        let suits = |&axis: &usize| {
            (least..piece.global_shape[axis]).contains(&piece.element_extent[axis])
                && has_room(axis)
        };
        Some((index, (0..piece.global_shape.len()).rfind(suits)?))
    };
    let (index, axis) = pick.of(parts(draft).into_iter().filter_map(cut_axis))?;
    draft.rebox(index, axis, shift, growth)
}

fn empty_a_tensor(draft: &mut Draft) -> Option<()> {
    let is_whole =
        |&index: &usize| draft.piece(index).element_extent == draft.piece(index).global_shape;
    let index = Last.of(draft.filled().into_iter().filter(is_whole))?;
    let &rows = draft.piece(index).global_shape.first()?;
    draft.rebox(index, 0, 0, -(rows as i64))
}

fn replace_neighbour(draft: &mut Draft) -> Option<()> {
    let parts = parts(draft);
    let twin = |pair: &[usize]| {
        let (kept, moved) = (draft.piece(pair[0]), draft.piece(pair[1]));
        let is_alike = (&kept.logical_tensor_id, &kept.element_extent)
            == (&moved.logical_tensor_id, &moved.element_extent);
        is_alike.then(|| (pair[1], kept.element_offset.clone()))
    };
    let (moved, offset) = Last.of(parts.windows(2).filter_map(twin))?;
    for copy in draft.copies(moved) {
        draft.case.fragments[copy].piece.element_offset = offset.clone();
        // Under the id of the box that it lands on, it would count as more of those replicas.
        draft.case.fragments[copy]
            .replica
            .group_id
            .iter_mut()
            .for_each(|id| id.push_str("-moved"));
    }
    Some(())
}

fn undeclared_copy(draft: &mut Draft) -> Option<()> {
    let mut copy = draft.case.fragments[First.of(draft.filled())?].clone();
    let host = draft.case.fragments.last()?;
    (copy.fragment_id, copy.replica) = ("zz-copy".to_owned(), Replica::NONE);
    (copy.shard_file_id, copy.shard_digest_ref) =
        (host.shard_file_id.clone(), host.shard_digest_ref.clone());
    copy.piece.topology_coordinates = host.piece.topology_coordinates.clone();
    copy.piece.payload_file = host.piece.payload_file.clone();
    copy.piece.payload_key.push_str("#copy");
    draft.case.fragments.push(copy);
    draft.cut_fragment(draft.case.fragments.len() - 1);
    draft.alter(draft.case.fragments.len() - 1, flip_last)
}

fn diverge(draft: &mut Draft, group: Pick, member: Pick, change: Alteration) -> Option<()> {
    let is_replica = |&index: &usize| {
        draft.case.fragments[index].replica.group_id.is_some() && draft.owns_its_bytes(index)
    };
    let index = member.of(draft.copies(group.of(draft.filled().into_iter().filter(is_replica))?))?;
    draft.alter(index, change)
}

fn untie(draft: &mut Draft, pick: Pick, change: Alteration) -> Option<()> {
    let is_tied = |&index: &usize| {
        draft.case.fragments[index].tie_group_id.is_some() && draft.owns_its_bytes(index)
    };
    let index = pick.of(draft.filled().into_iter().filter(is_tied))?;
    draft
        .copies(index)
        .into_iter()
        .try_for_each(|copy| draft.alter(copy, change))
}

/// Stores a payload in another shape or dtype. Digests that it no longer meets become null.
fn restore(draft: &mut Draft, pick: Pick, change: fn(&mut Stored) -> Option<()>) -> Option<()> {
    let mut payloads = draft.filled();
    payloads.sort_by_key(|&index| {
        (
            draft.piece(index).payload_key.clone(),
            draft.piece(index).rank(),
        )
    });
    payloads.dedup_by_key(|index| {
        (
            draft.piece(*index).payload_key.clone(),
            draft.piece(*index).rank(),
        )
    });
    let index = pick.of(payloads)?;
    let (piece, stored) = (draft.piece(index).clone(), draft.payload(index)?);
    let before = stored.clone();
    change(stored)?;
    ((stored.dtype, &stored.shape) != (before.dtype, &before.shape)).then_some(())?;
    if stored.bytes != before.bytes {
        let sharing = draft.case.fragments.iter_mut().filter(|fragment| {
            (&fragment.piece.payload_file, &fragment.piece.payload_key)
                == (&piece.payload_file, &piece.payload_key)
        });
        sharing.for_each(|fragment| fragment.fragment_digest = None);
    }
    Some(())
}

fn lengthen(stored: &mut Stored, rows: i64) -> Option<()> {
    let first = stored.shape.first_mut()?;
    *first = first.checked_add_signed(rows)?;
    stored.bytes.resize(
        element_count(&stored.shape)? as usize * stored.dtype.width(),
        1,
    );
    Some(())
}

fn trade_a_row(draft: &mut Draft) -> Option<()> {
    restore(draft, First, |stored| lengthen(stored, -1))?;
    restore(draft, Last, |stored| lengthen(stored, 1))?;
    let is_wrong = |index: usize| {
        let piece = draft.piece(index);
        draft.shards[&piece.payload_file][&piece.payload_key].shape != piece.payload_shape()
    };
    draft.filled().into_iter().any(is_wrong).then_some(())
}

fn relabel(stored: &mut Stored) -> Option<()> {
    stored.dtype = match stored.dtype {
        Dtype::Float32 => Dtype::Int32,
        Dtype::Bfloat16 => Dtype::Float16,
        Dtype::Float8E4m3fn => Dtype::Float8E5m2,
        Dtype::Int8 | Dtype::Bool => Dtype::Uint8,
        own => *Dtype::ALL.iter().rfind(|other| {
            other.width() == own.width() && **other != own && !other.is_extended()
        })?,
    };
    Some(())
}

fn narrow(stored: &mut Stored) -> Option<()> {
    (stored.dtype == Dtype::Float32).then_some(())?;
    stored.dtype = Dtype::Bfloat16;
    stored.bytes = stored
        .bytes
        .chunks(4)
        .flat_map(|element| [element[2], element[3]])
        .collect();
    Some(())
}

fn rekey(draft: &mut Draft) -> Option<()> {
    let piece = draft.piece(Last.of(draft.filled())?).clone();
    let shard = draft.shards.get_mut(&piece.payload_file)?;
    let stored = shard.remove(&piece.payload_key)?;
    shard.insert(format!("module.{}", piece.payload_key), stored);
    Some(())
}
