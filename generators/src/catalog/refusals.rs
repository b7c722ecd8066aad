//! Recipes for damaged cases, which apply each kind of damage to several families of layout.

use super::helpers::control;
use crate::damage::{data, manifest};
use crate::recipe::Recipe;

/// Each entry has a control's id, a short name for it, and the kinds of damage that are done to it.
const DAMAGED: &[(&str, &str, &[&str])] = &[
    (
        "chunk-even-merge",
        "even",
        &[
            "gap-last",
            "gap-seam",
            "overlap-seam",
            "overlap-shift",
            "overlap-twin",
            "overlap-copy",
            "missing-last",
            "cut-byte",
            "cut-header",
            "cut-empty",
            "payload-short-last",
            "payload-traded",
            "payload-reversed",
            "payload-unsqueezed",
            "dtype-same-width",
            "key-missing",
        ],
    ),
    (
        "tensor-split-merge",
        "uneven",
        &[
            "gap-first",
            "gap-middle",
            "gap-tail",
            "overlap-shift",
            "missing-first",
            "missing-middle",
            "cut-element",
            "payload-short",
            "payload-long",
            "dtype-narrower",
        ],
    ),
    (
        "chunk-columns-merge",
        "columns",
        &["gap-seam", "overlap-shift"],
    ),
    (
        "chunk-uneven-reshard",
        "reshard",
        &["gap-middle", "overlap-seam", "missing-last", "payload-long"],
    ),
    (
        "same-layout",
        "same-layout",
        &["gap-seam", "cut-byte", "dtype-same-width"],
    ),
    (
        "single-rank",
        "single",
        &[
            "gap-emptied",
            "cut-byte",
            "payload-reversed",
            "overlap-copy",
        ],
    ),
    ("two-boxes-one-rank-merge", "one-rank", &["gap-last"]),
    (
        "mesh2-grid-merge",
        "grid",
        &[
            "gap-first",
            "gap-last",
            "gap-seam",
            "overlap-shift",
            "overlap-twin",
            "missing-middle",
            "payload-short",
        ],
    ),
    ("mesh3-cube-merge", "cube", &["gap-tail", "overlap-twin"]),
    (
        "pinwheel-merge",
        "pinwheel",
        &["gap-middle", "overlap-seam", "overlap-shift"],
    ),
    (
        "axis-differs-by-tensor",
        "several-tensors",
        &[
            "gap-first",
            "gap-middle",
            "gap-tail",
            "overlap-shift",
            "payload-long",
        ],
    ),
    ("stages-merge", "stages", &["missing-last", "gap-emptied"]),
    ("chunk-trailing-empty-merge", "beside-empty", &["gap-last"]),
    (
        "ranks-12-merge",
        "many-ranks",
        &["gap-middle", "overlap-twin"],
    ),
    (
        "padding-after-merge",
        "padded",
        &["gap-seam", "cut-byte", "payload-short-last"],
    ),
    (
        "padding-in-each-shard-merge",
        "padding-hides",
        &["gap-tail", "overlap-seam"],
    ),
    ("one-shard-of-zeros", "zeros", &["gap-middle"]),
    ("constant-rows", "constant", &["overlap-shift"]),
    ("digests-null", "no-digests", &["cut-byte", "gap-tail"]),
    (
        "zero3-vector",
        "zero3",
        &[
            "gap-middle",
            "overlap-shift",
            "missing-middle",
            "missing-last",
            "cut-byte",
            "payload-short",
            "payload-long",
            "payload-short-last",
            "dtype-same-width",
        ],
    ),
    (
        "zero2-merge",
        "zero2",
        &[
            "gap-middle",
            "gap-last",
            "missing-first",
            "cut-element",
            "payload-short",
            "payload-traded",
            "dtype-narrower",
        ],
    ),
    ("zero3-even", "zero3", &["overlap-twin"]),
    (
        "fsdp1-merge",
        "fsdp1",
        &["gap-tail", "payload-short-last", "key-missing"],
    ),
    (
        "gate-up-merge",
        "fused",
        &["gap-seam", "overlap-twin", "payload-long"],
    ),
    (
        "experts-stacked-merge",
        "experts",
        &["missing-last", "payload-short"],
    ),
    (
        "transposed-merge",
        "transposed",
        &["payload-reversed", "overlap-shift"],
    ),
    ("scalar", "scalar", &["overlap-copy", "payload-unsqueezed"]),
    (
        "dtype-int32-reshard",
        "int32",
        &["gap-seam", "overlap-seam"],
    ),
    ("dtype-bfloat16-reshard", "bfloat16", &["dtype-same-width"]),
    (
        "dtype-float8-e4m3fn-reshard",
        "float8",
        &["dtype-same-width"],
    ),
    (
        "replicas-three",
        "replicas",
        &[
            "replica-last-bit",
            "replica-first-bit",
            "replica-middle-bit",
            "replica-swap",
            "missing-last",
            "cut-byte",
            "payload-short-last",
            "dtype-same-width",
        ],
    ),
    ("replicas-whole-merge", "two-replicas", &["replica-all"]),
    ("replicas-five", "five-replicas", &["replica-middle-bit"]),
    ("replicas-no-digests", "no-digests", &["replica-last-bit"]),
    ("replicas-zero-first", "zero", &["replica-sign"]),
    ("replicas-nan-first", "nan", &["replica-first-bit"]),
    ("replicas-int64", "int64", &["replica-last-bit"]),
    ("replicas-bfloat16", "bfloat16", &["replica-last-bit"]),
    ("replicas-buffer", "buffer", &["replica-last-bit"]),
    ("replicas-scalar", "scalar", &["replica-last-bit"]),
    ("replicas-large", "large", &["replica-last-bit"]),
    (
        "replicas-group-id-shared",
        "shared-group-id",
        &["replica-last-bit"],
    ),
    (
        "replicas-to-shards",
        "to-shards",
        &["replica-first-bit", "replica-all"],
    ),
    (
        "mesh2-replicate-shard-merge",
        "replicated-shards",
        &[
            "replica-first-bit",
            "replica-last-bit",
            "gap-last",
            "overlap-shift",
        ],
    ),
    ("padding-replicated-merge", "padded", &["replica-last-bit"]),
    (
        "qkv-more-ranks-than-heads-merge",
        "kv-heads",
        &["replica-last-bit"],
    ),
    (
        "block-scales-shared-merge",
        "block-scales",
        &["replica-last-bit"],
    ),
    ("zero2-frozen-and-buffer", "zero2", &["replica-last-bit"]),
    (
        "tied-same-cut",
        "tied",
        &["tie-last-bit", "tie-first-bit", "tie-swap", "gap-last"],
    ),
    (
        "tied-different-cuts-merge",
        "different-cuts",
        &["tie-last-bit"],
    ),
    ("tied-across-stages-reshard", "stages", &["tie-last-bit"]),
    ("tied-three", "three", &["tie-last-bit", "tie-middle-bit"]),
    ("tied-two-groups", "two-groups", &["tie-last-bit"]),
    ("tied-zero-first", "zero", &["tie-sign"]),
    ("tied-no-digests", "no-digests", &["tie-last-bit"]),
    (
        "tied-sharded-and-replicated",
        "replicated",
        &["tie-last-bit", "replica-last-bit"],
    ),
    ("tied-both-in-flat-buffer", "flat", &["tie-last-bit"]),
];

pub(super) fn of_data(valid: &[Recipe]) -> Vec<Recipe> {
    let damaged = |&(id, short, kinds): &'static (&str, &str, &[&str])| {
        kinds.iter().map(move |kind| {
            control(valid, id).damaged(format!("bad-{kind}-{short}"), data::named(kind))
        })
    };
    DAMAGED.iter().flat_map(damaged).collect()
}

pub(super) fn of_manifests(valid: &[Recipe]) -> Vec<Recipe> {
    manifest::all()
        .map(|damage_to| {
            let id = format!("bad-{}", damage_to.damage.name);
            control(valid, damage_to.control).damaged(id, &damage_to.damage)
        })
        .collect()
}
