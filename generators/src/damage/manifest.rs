//! The `manifest` suite: every other refusal that a job can carry. Each entry names its control.

use reshardcheck_format::Detail::*;
use reshardcheck_format::{Digest, Dtype, Fragment, PaddingSemantic, Role, StageAction, View};
use serde_json::{Value, json};

use super::bits::flip_last;
use super::edit::Pick::{First, Last};
use super::kind::{Damage, damage};
use crate::draft::Draft;
use crate::record_edit::RecordEdit;

const PLAIN: &str = "chunk-even-merge";
const GRID: &str = "mesh2-grid-merge";
const PADDED: &str = "padding-after-merge";
const REPLICAS: &str = "replicas-three";
const TIED: &str = "tied-same-cut";
const FLAT: &str = "zero3-merge";
const LAST_SHARD: &str = "rank-00001.safetensors";

pub(crate) static ALL: &[(&str, Damage)] = &[
    (
        PLAIN,
        damage(
            "job-cut-short",
            ManifestMalformed,
            "job.json ends in the middle",
            |d| {
                stage(
                    d,
                    StageAction::Resize {
                        file: "job.json".into(),
                        bytes: 300,
                    },
                )
            },
        ),
    ),
    (
        PLAIN,
        damage(
            "duplicate-json-key",
            ManifestMalformed,
            "job.json has a key twice",
            |d| {
                edit_job(
                    d,
                    "\"manifest_digest\":",
                    "\"world_size\": 2, \"manifest_digest\":",
                )
            },
        ),
    ),
    (
        PLAIN,
        damage(
            "missing-field",
            ManifestMalformed,
            "a record has no role",
            |d| edit(d, "/role", None),
        ),
    ),
    (
        PLAIN,
        damage(
            "schema-id",
            SchemaIdUnsupported,
            "the job has another schema id",
            |d| edit_job(d, "reshardcheck.job", "example.job"),
        ),
    ),
    (
        PLAIN,
        damage(
            "schema-version",
            SchemaVersionUnsupported,
            "the job has major version 10",
            |d| edit_job(d, "\"1.0.0\"", "\"10.0.0\""),
        ),
    ),
    (
        PLAIN,
        damage(
            "resource-manifest-bomb",
            ResourceManifestBomb,
            "job.json nests lists 100,000 deep",
            |d| stage(d, StageAction::Nest { depth: 100_000 }),
        ),
    ),
    (
        PLAIN,
        damage(
            "fragment-set-empty",
            FragmentSetEmpty,
            "there are no fragments",
            |d| {
                d.remove(&d.filled());
                Some(())
            },
        ),
    ),
    (
        PLAIN,
        damage(
            "fragment-id-duplicate",
            FragmentIdDuplicate,
            "two fragments have one id",
            |d| last(d, |f| f.fragment_id = "r0-0".into()),
        ),
    ),
    (
        PLAIN,
        damage(
            "identifier-empty",
            IdentifierInvalid,
            "a component id is empty",
            |d| set(d, "/component_id", json!("")),
        ),
    ),
    (
        PLAIN,
        damage(
            "identifier-number",
            IdentifierInvalid,
            "a storage id is a number",
            |d| set(d, "/shared_storage_id", json!(7)),
        ),
    ),
    (
        PLAIN,
        damage(
            "identifier-too-long",
            IdentifierInvalid,
            "an id has 4,097 bytes in fewer characters",
            |d| set(d, "/component_id", json!("😀".repeat(1024) + "x")),
        ),
    ),
    (
        PLAIN,
        damage(
            "dtype-unknown",
            DtypeUnsupported,
            "a dtype is not one of the format's",
            |d| set(d, "/dtype", json!("float")),
        ),
    ),
    (
        PLAIN,
        damage(
            "dtype-complex128",
            DtypeUnsupported,
            "a dtype is complex128, which safetensors cannot store",
            |d| set(d, "/dtype", json!("complex128")),
        ),
    ),
    (
        PLAIN,
        damage(
            "fragment-digest-upper-case",
            FragmentDigestInvalid,
            "a digest has the right digits in upper case",
            upper_case_digest,
        ),
    ),
    (
        PLAIN,
        damage("role-invalid", RoleInvalid, "a role is unknown", |d| {
            set(d, "/role", json!("optimizer_state"))
        }),
    ),
    (
        PLAIN,
        damage(
            "max-dimensions",
            MaxDimensions,
            "a shape has 33 axes",
            |d| set(d, "/global_shape", json!(vec![1; 33])),
        ),
    ),
    (
        PLAIN,
        damage(
            "dimension-mismatch",
            DimensionMismatch,
            "an offset has one axis too many",
            |d| set(d, "/element_offset", json!([2, 0, 0])),
        ),
    ),
    (
        PLAIN,
        damage(
            "integer-as-float",
            IntegerTypeInvalid,
            "an offset is written 2.0",
            |d| set(d, "/element_offset/0", json!(2.0)),
        ),
    ),
    (
        PLAIN,
        damage(
            "integer-as-bool",
            IntegerTypeInvalid,
            "an offset is false",
            |d| set(d, "/element_offset/1", json!(false)),
        ),
    ),
    (
        PLAIN,
        damage(
            "integer-as-string",
            IntegerTypeInvalid,
            "an offset is a string of digits",
            |d| set(d, "/element_offset/0", json!("2")),
        ),
    ),
    (
        PLAIN,
        damage(
            "negative-integer",
            NegativeInteger,
            "an offset is negative, and would be right if counted from the end",
            |d| set(d, "/element_offset/0", json!(-2)),
        ),
    ),
    (
        PLAIN,
        damage(
            "integer-overflow",
            IntegerOverflow,
            "an offset is 2^63 + 2",
            |d| set(d, "/element_offset/0", json!((1u64 << 63) + 2)),
        ),
    ),
    (
        PLAIN,
        damage(
            "integer-overflow-sum",
            IntegerOverflow,
            "offset plus extent wraps around",
            |d| set(d, "/element_offset/0", json!(i64::MAX)),
        ),
    ),
    (
        PLAIN,
        damage(
            "integer-overflow-count",
            IntegerOverflow,
            "the element count wraps around",
            |d| set(d, "/global_shape", json!([1u64 << 32, 1u64 << 32])),
        ),
    ),
    (
        PADDED,
        damage(
            "padding-semantic-invalid",
            PaddingSemanticInvalid,
            "the padding's semantic is unknown",
            |d| set(d, "/padding/semantic", json!("zeros")),
        ),
    ),
    (
        PADDED,
        damage(
            "undeclared-padding",
            UndeclaredPadding,
            "there is padding with the semantic none",
            |d| last(d, |f| f.piece.padding.semantic = PaddingSemantic::None),
        ),
    ),
    (
        PLAIN,
        damage(
            "fragment-out-of-bounds",
            FragmentOutOfBounds,
            "a box ends past the tensor",
            |d| set(d, "/element_offset/0", json!(3)),
        ),
    ),
    (
        PLAIN,
        damage(
            "fragment-out-of-bounds-wraps",
            FragmentOutOfBounds,
            "an offset is right only in its low 32 bits",
            |d| set(d, "/element_offset/0", json!((1u64 << 32) + 2)),
        ),
    ),
    (
        "chunk-trailing-empty-merge",
        damage(
            "empty-box-out-of-bounds",
            FragmentOutOfBounds,
            "an empty box starts past the tensor's end",
            |d| last(d, |f| f.piece.element_offset[0] += 1),
        ),
    ),
    (
        PADDED,
        damage(
            "padding-shape-mismatch",
            PaddingShapeMismatch,
            "padding and extent do not add up to the local shape",
            |d| last(d, |f| f.piece.padding.after[0] += 1),
        ),
    ),
    (
        FLAT,
        damage(
            "view-out-of-bounds",
            ViewOutOfBounds,
            "a view ends one element past its payload",
            view_past_the_end,
        ),
    ),
    (
        FLAT,
        damage(
            "view-negative-stride",
            NegativeInteger,
            "a view has a negative stride",
            |d| set(d, "/view/strides/0", json!(-1)),
        ),
    ),
    (
        GRID,
        damage(
            "partition-axis-duplicate",
            PartitionAxisDuplicate,
            "a partition axis is named twice",
            |d| last(d, |f| f.partition_axes = vec![0, 0]),
        ),
    ),
    (
        PLAIN,
        damage(
            "partition-axis-out-of-bounds",
            PartitionAxisOutOfBounds,
            "a partition axis does not exist",
            |d| last(d, |f| f.partition_axes = vec![2]),
        ),
    ),
    (
        PLAIN,
        damage(
            "replica-group-of-one",
            ReplicaDeclarationInvalid,
            "a replica group has one member",
            |d| last(d, |f| f.replica.group_id = Some("g".into())),
        ),
    ),
    (
        PLAIN,
        damage(
            "replica-without-group",
            ReplicaDeclarationInvalid,
            "a fragment counts two replicas but names no group",
            |d| last(d, |f| f.replica.member_count = 2),
        ),
    ),
    (
        REPLICAS,
        damage(
            "replica-member-out-of-bounds",
            ReplicaMemberOutOfBounds,
            "a replica's index equals the count",
            |d| last(d, |f| f.replica.member_index = 3),
        ),
    ),
    (
        PLAIN,
        damage(
            "topology-coordinate-invalid",
            TopologyCoordinateInvalid,
            "a coordinate has no name",
            |d| set(d, "/topology_coordinates/1/0", json!("")),
        ),
    ),
    (
        PLAIN,
        damage(
            "topology-coordinate-duplicate",
            TopologyCoordinateDuplicate,
            "a coordinate is given twice",
            |d| last(d, |f| f.piece.topology_coordinates.push(("tp".into(), 0))),
        ),
    ),
    (
        PLAIN,
        damage(
            "evidence-ref-invalid",
            EvidenceRefInvalid,
            "an evidence reference is empty",
            |d| set(d, "/evidence_refs", json!([""])),
        ),
    ),
    (
        PLAIN,
        damage(
            "path-traversal",
            PathTraversal,
            "a shard is named through the parent folder",
            |d| last(d, |f| f.piece.payload_file.insert_str(0, "../source/")),
        ),
    ),
    (
        PLAIN,
        damage(
            "path-with-folder",
            PathTraversal,
            "a shard's name has a folder in it",
            |d| last(d, |f| f.piece.payload_file.insert_str(0, "./")),
        ),
    ),
    (
        PLAIN,
        damage(
            "source-symlink",
            SourceSymlink,
            "a shard is a symbolic link to sound data elsewhere",
            |d| {
                stage(
                    d,
                    StageAction::Symlink {
                        file: LAST_SHARD.into(),
                    },
                )
            },
        ),
    ),
    (
        PLAIN,
        damage(
            "source-special-file",
            SourceSpecialFile,
            "a shard is a FIFO, which blocks whoever opens it",
            |d| {
                stage(
                    d,
                    StageAction::Fifo {
                        file: LAST_SHARD.into(),
                    },
                )
            },
        ),
    ),
    (
        PLAIN,
        damage(
            "source-is-folder",
            SourceSpecialFile,
            "a shard is a folder",
            |d| {
                stage(
                    d,
                    StageAction::Directory {
                        file: LAST_SHARD.into(),
                    },
                )
            },
        ),
    ),
    (
        PLAIN,
        damage(
            "shard-header-not-json",
            ShardMalformed,
            "a shard's header is not JSON",
            |d| {
                d.edit_shard(Last, |mut bytes| {
                    bytes[9] = b'!';
                    Some(bytes)
                })
            },
        ),
    ),
    (
        PLAIN,
        damage(
            "shard-trailing-bytes",
            ShardMalformed,
            "a shard has bytes after its last tensor",
            |d| d.edit_shard(Last, |bytes| Some([bytes, vec![1; 4]].concat())),
        ),
    ),
    (
        PLAIN,
        damage(
            "extra-shard",
            ExtraShard,
            "a shard left from a larger save sorts last and has the same keys",
            stale_shard,
        ),
    ),
    (
        PLAIN,
        damage(
            "fragment-digest-mismatch",
            FragmentDigestMismatch,
            "one bit of a payload changed after its digest was taken",
            rot_a_bit,
        ),
    ),
    (
        FLAT,
        damage(
            "fragment-digest-mismatch-in-view",
            FragmentDigestMismatch,
            "one bit of a flat buffer changed after its digest was taken",
            rot_a_bit,
        ),
    ),
    (
        REPLICAS,
        damage(
            "fragment-digest-mismatch-in-replica",
            FragmentDigestMismatch,
            "the last replica declares a wrong digest for sound bytes",
            |d| last(d, |f| f.fragment_digest = Some(Digest::of(b""))),
        ),
    ),
    (
        PADDED,
        damage(
            "fragment-digest-covers-padding",
            FragmentDigestMismatch,
            "a digest was taken over the padding too",
            digest_with_padding,
        ),
    ),
    (
        PLAIN,
        damage(
            "ranks-disagree-on-shape",
            LogicalTensorMetadataMismatch,
            "two ranks give a tensor different shapes",
            |d| last(d, |f| f.piece.global_shape[0] += 1),
        ),
    ),
    (
        PLAIN,
        damage(
            "ranks-disagree-on-dtype",
            LogicalTensorMetadataMismatch,
            "two ranks give a tensor different dtypes",
            |d| retype_last(d, Dtype::Int32),
        ),
    ),
    (
        PLAIN,
        damage(
            "ranks-disagree-on-fqn",
            LogicalTensorMetadataMismatch,
            "two ranks give a tensor different names",
            |d| last(d, |f| f.fqn = "other".into()),
        ),
    ),
    (
        TIED,
        damage(
            "ranks-disagree-on-tie",
            LogicalTensorMetadataMismatch,
            "only some of a tensor's fragments are in a tie group",
            |d| last(d, |f| f.tie_group_id = None),
        ),
    ),
    (
        REPLICAS,
        damage(
            "replica-count-mismatch",
            ReplicaCountMismatch,
            "replicas disagree on how many they are",
            |d| last(d, |f| f.replica.member_count = 4),
        ),
    ),
    (
        REPLICAS,
        damage(
            "replica-member-missing",
            ReplicaMembersMissing,
            "one of three replicas is gone",
            |d| {
                d.remove(&[1]);
                Some(())
            },
        ),
    ),
    (
        REPLICAS,
        damage(
            "replica-member-repeated",
            ReplicaMembersMissing,
            "the replicas are numbered 0, 1, 1",
            |d| last(d, |f| f.replica.member_index = 1),
        ),
    ),
    (
        REPLICAS,
        damage(
            "replica-role-mismatch",
            ReplicaMetadataMismatch,
            "one replica is a buffer and the others parameters",
            |d| last(d, |f| f.role = Role::PersistentBuffer),
        ),
    ),
    (
        REPLICAS,
        damage(
            "replica-storage-mismatch",
            ReplicaMetadataMismatch,
            "one replica has another storage id",
            |d| last(d, |f| f.shared_storage_id = Some("s".into())),
        ),
    ),
    (
        TIED,
        damage(
            "tie-group-of-one",
            TieGroupMemberMissing,
            "a tie group has one tensor",
            |d| retie(d, |f| (f.fqn == "embed").then(|| "tie".into())),
        ),
    ),
    (
        "same-bytes-other-shape",
        damage(
            "tie-shapes-differ",
            TieGroupMetadataMismatch,
            "tied tensors have equal bytes in different shapes",
            |d| retie(d, |_| Some("tie".into())),
        ),
    ),
    (
        PLAIN,
        damage(
            "manifest-digest-mismatch",
            ManifestDigestMismatch,
            "the manifest digest is not that of the records",
            |d| {
                d.case.expected_manifest_digest = Digest::of(b"[]").to_string();
                Some(())
            },
        ),
    ),
    (
        PLAIN,
        damage(
            "offsets-swapped-after-digest",
            ManifestDigestMismatch,
            "two boxes swapped places after the manifest digest was taken",
            swap_offsets,
        ),
    ),
];

fn stage(draft: &mut Draft, action: StageAction) -> Option<()> {
    draft.case.expect.as_mut()?.stage = Some(action);
    Some(())
}

fn edit_job(draft: &mut Draft, find: &str, replace: &str) -> Option<()> {
    stage(
        draft,
        StageAction::EditJob {
            find: find.to_owned(),
            replace: replace.to_owned(),
        },
    )
}

fn last(draft: &mut Draft, change: impl Fn(&mut Fragment)) -> Option<()> {
    draft.case.fragments.last_mut().map(change)
}

fn edit(draft: &mut Draft, pointer: &'static str, value: Option<Value>) -> Option<()> {
    draft.record_edit = Some(RecordEdit {
        fragment_id: draft.case.fragments.last()?.fragment_id.clone(),
        pointer,
        value,
    });
    Some(())
}

fn set(draft: &mut Draft, pointer: &'static str, value: Value) -> Option<()> {
    edit(draft, pointer, Some(value))
}

fn upper_case_digest(draft: &mut Draft) -> Option<()> {
    let digest = draft.case.fragments.last()?.fragment_digest?.to_string();
    set(
        draft,
        "/fragment_digest",
        json!(digest.to_uppercase().replace("SHA", "sha")),
    )
}

fn view_past_the_end(draft: &mut Draft) -> Option<()> {
    let piece = &mut draft.case.fragments.first_mut()?.piece;
    let view: &mut View = piece.view.as_mut()?;
    while view.fits(&piece.local_shape) {
        view.offset += 1;
    }
    Some(())
}

fn stale_shard(draft: &mut Draft) -> Option<()> {
    let mut stale = draft.shards.get(&draft.shard(First)?)?.clone();
    for stored in stale.values_mut() {
        stored.bytes.reverse();
    }
    draft
        .shards
        .insert("rank-00002.safetensors".to_owned(), stale);
    Some(())
}

fn rot_a_bit(draft: &mut Draft) -> Option<()> {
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
        reshardcheck_format::manifest_digest(&draft.case.fragments).to_string();
    let [first, second] = draft.case.fragments.first_chunk_mut()?;
    std::mem::swap(
        &mut first.piece.element_offset,
        &mut second.piece.element_offset,
    );
    Some(())
}
