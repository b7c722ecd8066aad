//! Lists the damage that makes a record put a piece where it cannot be.

use reshardcheck_core::Detail::*;
use reshardcheck_core::{PaddingSemantic, View};
use serde_json::json;

use super::controlled::{DamageWithControl, FLAT, GRID, PADDED, PLAIN, REPLICAS, damage_to};
use super::edits::{last, set};
use crate::draft::Draft;

pub(super) static ALL: &[DamageWithControl] = &[
    damage_to(
        PADDED,
        "padding-semantic-invalid",
        PaddingSemanticInvalid,
        "the padding's semantic is unknown",
        |draft| set(draft, "/padding/semantic", json!("zeros")),
    ),
    damage_to(
        PADDED,
        "undeclared-padding",
        UndeclaredPadding,
        "there is padding with the semantic none",
        |draft| last(draft, |f| f.piece.padding.semantic = PaddingSemantic::None),
    ),
    damage_to(
        PLAIN,
        "fragment-out-of-bounds",
        FragmentOutOfBounds,
        "a box ends past the tensor",
        |draft| set(draft, "/element_offset/0", json!(3)),
    ),
    damage_to(
        PLAIN,
        "fragment-out-of-bounds-wraps",
        FragmentOutOfBounds,
        "an offset is right only in its low 32 bits",
        |draft| set(draft, "/element_offset/0", json!((1u64 << 32) + 2)),
    ),
    damage_to(
        "chunk-trailing-empty-merge",
        "empty-box-out-of-bounds",
        FragmentOutOfBounds,
        "an empty box starts past the tensor's end",
        |draft| last(draft, |f| f.piece.element_offset[0] += 1),
    ),
    damage_to(
        PADDED,
        "padding-shape-mismatch",
        PaddingShapeMismatch,
        "padding and extent do not add up to the local shape",
        |draft| last(draft, |f| f.piece.padding.after[0] += 1),
    ),
    damage_to(
        FLAT,
        "view-out-of-bounds",
        ViewOutOfBounds,
        "a view ends one element past its payload",
        view_past_the_end,
    ),
    damage_to(
        FLAT,
        "view-negative-stride",
        NegativeInteger,
        "a view has a negative stride",
        |draft| set(draft, "/view/strides/0", json!(-1)),
    ),
    damage_to(
        GRID,
        "partition-axis-duplicate",
        PartitionAxisDuplicate,
        "a partition axis is named twice",
        |draft| last(draft, |f| f.partition_axes = vec![0, 0]),
    ),
    damage_to(
        PLAIN,
        "partition-axis-out-of-bounds",
        PartitionAxisOutOfBounds,
        "a partition axis does not exist",
        |draft| last(draft, |f| f.partition_axes = vec![2]),
    ),
    damage_to(
        PLAIN,
        "replica-group-of-one",
        ReplicaDeclarationInvalid,
        "a replica group has one member",
        |draft| last(draft, |f| f.replica.group_id = Some("g".into())),
    ),
    damage_to(
        PLAIN,
        "replica-without-group",
        ReplicaDeclarationInvalid,
        "a fragment counts two replicas but names no group",
        |draft| last(draft, |f| f.replica.member_count = 2),
    ),
    damage_to(
        REPLICAS,
        "replica-member-out-of-bounds",
        ReplicaMemberOutOfBounds,
        "a replica's index equals the count",
        |draft| last(draft, |f| f.replica.member_index = 3),
    ),
    damage_to(
        PLAIN,
        "topology-coordinate-invalid",
        TopologyCoordinateInvalid,
        "a coordinate has no name",
        |draft| set(draft, "/topology_coordinates/1/0", json!("")),
    ),
    damage_to(
        PLAIN,
        "topology-coordinate-duplicate",
        TopologyCoordinateDuplicate,
        "a coordinate is given twice",
        |draft| {
            last(draft, |f| {
                f.piece.topology_coordinates.push(("tp".into(), 0))
            })
        },
    ),
    damage_to(
        PLAIN,
        "evidence-ref-invalid",
        EvidenceRefInvalid,
        "an evidence reference is empty",
        |draft| set(draft, "/evidence_refs", json!([""])),
    ),
];

fn view_past_the_end(draft: &mut Draft) -> Option<()> {
    let piece = &mut draft.case.fragments.first_mut()?.piece;
    let view: &mut View = piece.view.as_mut()?;
    while view.fits(&piece.local_shape) {
        view.offset += 1;
    }
    Some(())
}
