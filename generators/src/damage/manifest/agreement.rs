//! Lists the damage that makes records disagree with their data or with each other.

use reshardcheck_case::Fragment;
use reshardcheck_core::Detail::*;
use reshardcheck_core::{Digest, Dtype, Role};

use super::controlled::{DamageWithControl, FLAT, PADDED, PLAIN, REPLICAS, TIED, damage_to};
use super::edits::last;
use crate::damage::bits::flip_last;
use crate::damage::edit::Choice::Last;
use crate::draft::Draft;

pub(super) static ALL: &[DamageWithControl] = &[
    damage_to(
        PLAIN,
        "fragment-digest-mismatch",
        FragmentDigestMismatch,
        "one bit of a payload changed after its digest was taken",
        flip_bit_after_digest,
    ),
    damage_to(
        FLAT,
        "fragment-digest-mismatch-in-view",
        FragmentDigestMismatch,
        "one bit of a flat buffer changed after its digest was taken",
        flip_bit_after_digest,
    ),
    damage_to(
        REPLICAS,
        "fragment-digest-mismatch-in-replica",
        FragmentDigestMismatch,
        "the last replica declares a wrong digest for sound bytes",
        |draft| last(draft, |f| f.fragment_digest = Some(Digest::of(b""))),
    ),
    damage_to(
        PADDED,
        "fragment-digest-covers-padding",
        FragmentDigestMismatch,
        "a digest was taken over the padding too",
        digest_with_padding,
    ),
    damage_to(
        PLAIN,
        "ranks-disagree-on-shape",
        LogicalTensorMetadataMismatch,
        "two ranks give a tensor different shapes",
        |draft| last(draft, |f| f.piece.global_shape[0] += 1),
    ),
    damage_to(
        PLAIN,
        "ranks-disagree-on-dtype",
        LogicalTensorMetadataMismatch,
        "two ranks give a tensor different dtypes",
        |draft| retype_last(draft, Dtype::Int32),
    ),
    damage_to(
        PLAIN,
        "ranks-disagree-on-fqn",
        LogicalTensorMetadataMismatch,
        "two ranks give a tensor different names",
        |draft| last(draft, |f| f.fqn = "other".into()),
    ),
    damage_to(
        TIED,
        "ranks-disagree-on-tie",
        LogicalTensorMetadataMismatch,
        "only some of a tensor's fragments are in a tie group",
        |draft| last(draft, |f| f.tie_group_id = None),
    ),
    damage_to(
        REPLICAS,
        "replica-count-mismatch",
        ReplicaCountMismatch,
        "replicas disagree on how many they are",
        |draft| last(draft, |f| f.replica.member_count = 4),
    ),
    damage_to(
        REPLICAS,
        "replica-member-missing",
        ReplicaMembersMissing,
        "one of three replicas is gone",
        |draft| {
            draft.remove(&[1]);
            Some(())
        },
    ),
    damage_to(
        REPLICAS,
        "replica-member-repeated",
        ReplicaMembersMissing,
        "the replicas are numbered 0, 1, 1",
        |draft| last(draft, |f| f.replica.member_index = 1),
    ),
    damage_to(
        REPLICAS,
        "replica-role-mismatch",
        ReplicaMetadataMismatch,
        "one replica is a buffer and the others parameters",
        |draft| last(draft, |f| f.role = Role::PersistentBuffer),
    ),
    damage_to(
        REPLICAS,
        "replica-storage-mismatch",
        ReplicaMetadataMismatch,
        "one replica has another storage id",
        |draft| last(draft, |f| f.shared_storage_id = Some("s".into())),
    ),
    damage_to(
        TIED,
        "tie-group-of-one",
        TieGroupMemberMissing,
        "a tie group has one tensor",
        |draft| retie(draft, |f| (f.fqn == "embed").then(|| "tie".into())),
    ),
    damage_to(
        "same-bytes-other-shape",
        "tie-shapes-differ",
        TieGroupMetadataMismatch,
        "tied tensors have equal bytes in different shapes",
        |draft| retie(draft, |_| Some("tie".into())),
    ),
    damage_to(
        PLAIN,
        "manifest-digest-mismatch",
        ManifestDigestMismatch,
        "the manifest digest is not that of the records",
        |draft| {
            draft.case.expected_manifest_digest = Digest::of(b"[]").to_string();
            Some(())
        },
    ),
    damage_to(
        PLAIN,
        "offsets-swapped-after-digest",
        ManifestDigestMismatch,
        "two boxes swapped places after the manifest digest was taken",
        swap_offsets,
    ),
];

fn flip_bit_after_digest(draft: &mut Draft) -> Option<()> {
    let index = Last.of(draft.filled())?;
    let declared = draft.case.fragments[index].fragment_digest;
    draft.alter(index, flip_last)?;
    draft.case.fragments[index].fragment_digest = declared;
    Some(())
}

fn digest_with_padding(draft: &mut Draft) -> Option<()> {
    let digest = Digest::of(&draft.payload(draft.case.fragments.len() - 1)?.bytes);
    last(draft, |fragment| fragment.fragment_digest = Some(digest))
}

fn retype_last(draft: &mut Draft, dtype: Dtype) -> Option<()> {
    draft.payload(draft.case.fragments.len() - 1)?.dtype = dtype;
    last(draft, |fragment| fragment.piece.dtype = dtype)
}

fn retie(draft: &mut Draft, group: fn(&Fragment) -> Option<String>) -> Option<()> {
    for fragment in &mut draft.case.fragments {
        fragment.tie_group_id = group(fragment);
    }
    Some(())
}

fn swap_offsets(draft: &mut Draft) -> Option<()> {
    draft.case.expected_manifest_digest =
        reshardcheck_case::manifest_digest(&draft.case.fragments).to_string();
    let [first, second] = draft.case.fragments.first_chunk_mut()?;
    std::mem::swap(
        &mut first.piece.element_offset,
        &mut second.piece.element_offset,
    );
    Some(())
}
