//! Recipes for damage that hides in a large case, or that is found only when most of the work is
//! done.
//!
//! Each damaged case here has different values from its control. The control runs again after a
//! rejection, so anything that a backend kept from the rejected job shows up there.

use reshardcheck_core::Dtype;

use super::helpers::control;
use crate::damage::data;
use crate::layout::Placement::Replicate;
use crate::layout::{chunk, mesh_1d, padded, rule};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;
use crate::variations;

/// Each entry has a control's id and the kinds of damage that are done to it.
const DAMAGED: &[(&str, &[&str])] = &[
    (
        "replicas-past-16-kib",
        &["replica-last-byte", "replica-unsampled", "replica-twice"],
    ),
    (
        "replicas-past-256-kib",
        &[
            "replica-last-byte",
            "replica-unsampled",
            "replica-block-start",
            "replica-block-end",
        ],
    ),
    (
        "replicas-past-2-mib",
        &[
            "replica-last-byte",
            "replica-unsampled",
            "replica-first-bit",
            "cut-byte",
        ],
    ),
    (
        "replicas-past-16-mib",
        &["replica-last-byte", "replica-unsampled"],
    ),
    (
        "replicas-float32-matrix",
        &["replica-unsampled", "replica-last-byte", "replica-swap"],
    ),
    (
        "replicas-padded-transposed",
        &["replica-unsampled", "replica-last-byte"],
    ),
    ("tied-past-16-kib", &["tie-last-byte", "tie-unsampled"]),
    ("tied-past-256-kib", &["tie-last-byte", "tie-unsampled"]),
    ("tied-past-2-mib", &["tie-last-byte", "tie-first-bit"]),
    ("tied-past-16-mib", &["tie-last-byte", "tie-unsampled"]),
    ("tied-float32-matrix", &["tie-unsampled", "tie-last-bit"]),
    ("rows-past-16-kib", &["gap-tail", "overlap-seam"]),
    ("rows-past-16-mib", &["overlap-shift"]),
    ("mesh2-grid-merge", &["overlap-shift-rows"]),
    ("mesh3-cube-merge", &["overlap-shift-rows", "gap-middle"]),
    ("rows-past-2-mib", &["gap-seam", "overlap-shift"]),
    (
        "round-65536-elements",
        &[
            "gap-tail",
            "gap-seam",
            "overlap-seam",
            "overlap-shift",
            "cut-byte",
            "payload-short",
        ],
    ),
    ("one-element-inside-large", &["gap-middle"]),
    ("large-ends-in-zeros", &["cut-byte"]),
    ("replicas-33", &["replica-last-bit", "missing-last"]),
    ("replicas-65", &["replica-last-bit"]),
    ("replicas-260", &["replica-last-bit", "replica-middle-bit"]),
    ("replica-groups-260", &["replica-last-bit"]),
    ("tied-260", &["tie-last-bit"]),
    ("tie-groups-260", &["tie-last-bit"]),
    ("ranks-33-to-65", &["gap-last", "missing-last"]),
    (
        "ranks-17-by-17",
        &["overlap-twin", "overlap-shift-rows", "gap-middle"],
    ),
    (
        "ranks-1030-merge",
        &["missing-last", "gap-tail", "overlap-shift"],
    ),
    ("boxes-1100-on-two-ranks", &["gap-middle", "overlap-shift"]),
    ("tensors-1100", &["overlap-shift", "dtype-same-width"]),
    ("unaligned-by-one", &["cut-byte"]),
    ("fused-five-parts-reshard", &["gap-middle", "missing-last"]),
    ("gqa-grouped-8-to-in-turn-2", &["replica-last-bit"]),
    ("fused-padded-parts-merge", &["gap-tail", "overlap-seam"]),
    ("scales-columns-reshard", &["gap-last"]),
    ("repeated-heads-merge", &["replica-last-bit"]),
    ("mxfp4-merge", &["gap-seam", "cut-byte"]),
    ("layers-every-kth-merge", &["payload-short-last"]),
    ("replicas-three-bytes", &["replica-last-byte"]),
    ("tied-three-bytes", &["tie-last-byte"]),
    (
        "late-failure",
        &[
            "gap-tail",
            "overlap-shift",
            "missing-last",
            "cut-byte",
            "key-missing",
            "replica-last-bit",
            "tie-last-bit",
        ],
    ),
];

pub(super) fn controls() -> Vec<Recipe> {
    let bytes = |name: &str| tensor(name, [3]).of(Dtype::Uint8);
    let several = [
        tensor("a", [7, 3]),
        tensor("norm", [3]),
        tensor("tied", [7, 3]).tied_to("a"),
        tensor("z", [8, 3]),
    ];
    vec![
        case(
            "late-failure",
            "Moves shards, replicas and a tie into padded targets, where \
             leftovers of another job show.",
            several,
            mesh_1d(3, padded(0)).place("norm", Replicate),
        )
        .to(mesh_1d(2, rule([padded(0)]).pad([1, 0], [1, 2])).place("norm", chunk(0)))
        .with(variations::no_digests),
        case(
            "replicas-three-bytes",
            "Has replicas that are shorter than a word.",
            [bytes("w")],
            mesh_1d(2, Replicate),
        )
        .with(variations::no_digests),
        case(
            "tied-three-bytes",
            "Ties tensors that are shorter than a word.",
            [bytes("a"), bytes("b").tied_to("a")],
            mesh_1d(1, Replicate),
        )
        .with(variations::no_digests),
    ]
}

pub(super) fn damaged(sound: &[Recipe]) -> Vec<Recipe> {
    let mut recipes = Vec::new();
    for &(id, kinds) in DAMAGED {
        let control = control(sound, id);
        for kind in kinds {
            recipes.push(
                control.damaged_with_new_values(format!("bad-{kind}-{id}"), data::named(kind)),
            );
        }
    }
    recipes
}
