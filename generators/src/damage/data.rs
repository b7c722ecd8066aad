//! Lists the damage of the `refuse` suite, in which data is missing or contradicts itself. All
//! digests stay consistent.

use reshardcheck_core::Detail::{
    CoverageGap, CoverageOverlap, MissingShard, PayloadDtypeMismatch, PayloadKeyMissing,
    PayloadShapeMismatch, ReplicaDigestMismatch, TieGroupContentMismatch, TruncatedShard,
};

use super::bits::{
    flip_all, flip_block_end, flip_block_start, flip_first, flip_last, flip_last_byte, flip_middle,
    flip_sign, flip_twice, flip_unsampled, swap_ends,
};
use super::copies::{diverge, untie};
use super::coverage::{
    drop_box, empty_a_tensor, lengthen_first, replace_neighbour, shift_last, shift_last_row_block,
    shorten, undeclared_copy,
};
use super::edit::Choice::{First, Last, Middle};
use super::kind::{Damage, damage};
use super::payloads::{
    cut, lengthen, narrow, rekey, relabel, reverse_axes, store_changed, trade_a_row, unsqueeze,
};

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
        |draft| shorten(draft, First),
    ),
    damage(
        "gap-tail",
        CoverageGap,
        "the last box is one short",
        |draft| shorten(draft, Last),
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
        lengthen_first,
    ),
    damage(
        "overlap-shift",
        CoverageOverlap,
        "a box is moved by one, so a gap and an overlap cancel out in a count",
        shift_last,
    ),
    damage(
        "overlap-shift-rows",
        CoverageOverlap,
        "the last box is moved up one row, into a box that is not next to it in the order of offsets",
        shift_last_row_block,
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
        |draft| store_changed(draft, Middle, |stored| lengthen(stored, -1)),
    ),
    damage(
        "payload-short-last",
        PayloadShapeMismatch,
        "the last payload is one short",
        |draft| store_changed(draft, Last, |stored| lengthen(stored, -1)),
    ),
    damage(
        "payload-long",
        PayloadShapeMismatch,
        "a payload in the middle is one too long",
        |draft| store_changed(draft, Middle, |stored| lengthen(stored, 1)),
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
        |draft| store_changed(draft, Last, reverse_axes),
    ),
    damage(
        "payload-unsqueezed",
        PayloadShapeMismatch,
        "a payload has an extra axis of length 1",
        |draft| store_changed(draft, First, unsqueeze),
    ),
    damage(
        "dtype-same-width",
        PayloadDtypeMismatch,
        "the last payload has another dtype of the same width",
        |draft| store_changed(draft, Last, relabel),
    ),
    damage(
        "dtype-narrower",
        PayloadDtypeMismatch,
        "a payload in the middle was saved as bfloat16",
        |draft| store_changed(draft, Middle, narrow),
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
