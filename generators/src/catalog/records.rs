//! Recipes with awkward names, orders and descriptive fields, none of which may change where data
//! goes.

use reshardcheck_core::{Limits, Role};

use crate::draft::Draft;
use crate::layout::Placement::Replicate;
use crate::layout::{chunk, mesh, mesh_1d, only, sizes};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;
use crate::variations::Variation;
use crate::variations::{self, both_sides, file_per_tensor};

pub(super) fn names() -> Vec<Recipe> {
    let long = |last: char| format!("{}{last}", "layer.".repeat(50));
    let long_a = long('a');
    let long_b = long('b');
    let sets: [(&str, &str, &[&str]); 11] = [
        (
            "prefixes",
            "are prefixes and suffixes of each other",
            &["w", "w.w", "w1", "aw"],
        ),
        (
            "letter-case",
            "differ only in letter case",
            &["Weight", "weight"],
        ),
        (
            "separators",
            "differ only in their separators",
            &["a.b", "a/b", "a_b", "a:b"],
        ),
        (
            "spaces",
            "differ only in white space",
            &["w", " w", "w ", "a b"],
        ),
        (
            "accents",
            "differ only in Unicode normalisation",
            &["caf\u{e9}", "cafe\u{301}", "权重"],
        ),
        (
            "astral",
            "sort otherwise in UTF-16 than by code point",
            &["\u{ff5e}", "\u{1f600}"],
        ),
        (
            "escapes",
            "need escapes in JSON, HTML and a shell",
            &["q\"\\", "<b>&'$(x)", "\t\n\u{1}\u{7f}"],
        ),
        (
            "patterns",
            "mean something as a glob, a regular expression or a format",
            &["w[0]", "w0", "w.*", "{0}%s"],
        ),
        ("numbers", "are equal as numbers", &["1", "01", "1.0"]),
        (
            "wrappers",
            "carry the prefixes and suffixes that converters strip or skip",
            &[
                "module.w",
                "_orig_mod.w",
                "model.w",
                "optimizer.state.w.exp_avg",
                "rotary.inv_freq",
                "w._extra_state",
                "__w__",
            ],
        ),
        ("long", "differ only after 300 bytes", &[&long_a, &long_b]),
    ];
    let named = |(id, what, names): (&str, &str, &[&str])| {
        let tensors: Vec<_> = names.iter().map(|&name| tensor(name, [2])).collect();
        case(
            format!("names-{id}"),
            format!("Has tensor names that {what}."),
            tensors,
            mesh_1d(2, chunk(0)),
        )
    };
    let rows = |id: &str, description: &str, variation: Variation| {
        case(id, description, [tensor("w", [6, 2])], mesh_1d(3, chunk(0)))
            .to(mesh_1d(2, chunk(0)))
            .with(variation)
    };
    let mut recipes: Vec<Recipe> = sets.map(named).into();
    recipes.extend([
        rows(
            "files-in-reverse",
            "Numbers the shard files against the order of the ranks.",
            variations::files_in_reverse,
        ),
        rows(
            "files-odd-names",
            "Has shard files with spaces, brackets and a leading \
             dot or dash in their names.",
            odd_file_names,
        ),
        rows(
            "files-named-like-the-target",
            "Has a source shard called model.safetensors, and target files \
             named like other source shards.",
            crossed_file_names,
        ),
        case(
            "names-non-ascii-reshard",
            "Has names outside ASCII as the keys of a target.",
            [tensor("r\u{e9}seau/\u{1f600}", [6])],
            mesh_1d(2, chunk(0)),
        )
        .to(mesh_1d(3, chunk(0))),
    ]);
    recipes
}

fn odd_file_names(draft: &mut Draft) {
    let name = |rank: u64| {
        format!(
            "{}.safetensors",
            ["shard [1] a.b", ".hidden", "-n"][rank as usize]
        )
    };
    variations::name_files(draft, name);
    variations::name_target_files(draft, |rank| {
        format!(
            "{}.safetensors",
            ["r\u{e9}sultat 1", "out.v2"][rank as usize]
        )
    });
}

fn crossed_file_names(draft: &mut Draft) {
    variations::name_files(draft, |rank| {
        format!("{}.safetensors", ["b", "model", "a"][rank as usize])
    });
    variations::name_target_files(draft, |rank| {
        format!("{}.safetensors", ["a", "b"][rank as usize])
    });
}

fn one_file(draft: &mut Draft) {
    variations::opaque_keys(draft);
    for piece in both_sides(draft) {
        piece.payload_key = format!("w@{}", piece.rank().unwrap_or(0));
    }
    variations::name_files(draft, |_| "all.safetensors".to_owned());
    variations::name_target_files(draft, |_| "all.safetensors".to_owned());
}

fn last_fragment_apart(draft: &mut Draft) {
    if let Some(last) = draft.case.fragments.last_mut() {
        last.component_id = "c".repeat(Limits::IDENTIFIER_BYTES);
        last.role = Role::PersistentBuffer;
    }
}

/// Stores each of the two tensors under the other's name.
fn crossed_keys(draft: &mut Draft) {
    variations::opaque_keys(draft);
    for piece in both_sides(draft) {
        piece.payload_key = if piece.logical_tensor_id == "a" {
            "b"
        } else {
            "a"
        }
        .to_owned();
    }
}

pub(super) fn descriptions() -> Vec<Recipe> {
    let pair = [tensor("a", [4, 4]), tensor("b", [4, 4])];
    let varied: [(&str, &str, Variation); 12] = [
        (
            "records-shuffled",
            "lists its records in no useful order",
            variations::records_shuffled,
        ),
        (
            "records-reversed",
            "lists its records from last to first",
            variations::records_reversed,
        ),
        (
            "keys-opaque",
            "has payload keys that are neither tensor names nor fragment ids",
            variations::opaque_keys,
        ),
        (
            "keys-crossed",
            "stores each tensor under the other's name",
            crossed_keys,
        ),
        (
            "partition-axes-empty",
            "names no partition axes",
            variations::no_partition_axes,
        ),
        (
            "partition-axes-misleading",
            "names the axis that is not cut as its partition axis",
            variations::misleading_partition_axes,
        ),
        (
            "coordinates-misleading",
            "has unsorted coordinates that run against its offsets",
            variations::misleading_coordinates,
        ),
        (
            "shard-ids-misleading",
            "has shard ids that name other files, and unsorted evidence",
            variations::misleading_shard_ids,
        ),
        (
            "fqn-shared",
            "gives two tensors one fqn",
            variations::one_fqn,
        ),
        (
            "fqn-wrapped",
            "has fqns that are not its tensor ids",
            variations::wrapped_fqns,
        ),
        (
            "storage-id-shared",
            "gives different tensors one storage id",
            variations::one_storage_id,
        ),
        (
            "digests-null",
            "has no fragment digests",
            variations::no_digests,
        ),
    ];
    let mut recipes = Vec::new();
    for (id, what, variation) in varied {
        let recipe = case(
            id,
            format!("Has a manifest that {what}."),
            pair.clone(),
            mesh_1d(2, chunk(1)),
        )
        .with(variation);
        // A recipe gets a target if its variation also applies to targets.
        let has_target = id.starts_with("records") || id.starts_with("keys");
        recipes.push(if has_target {
            recipe.to(mesh_1d(2, chunk(0)))
        } else {
            recipe
        });
    }
    let square = [("dp", 2), ("tp", 2)];
    recipes.extend([
        case(
            "files-one-per-tensor",
            "Gives each rank a file for each tensor, on both sides.",
            pair.clone(),
            mesh_1d(2, chunk(1)),
        )
        .to(mesh_1d(2, chunk(0)))
        .with(file_per_tensor),
        case(
            "files-one-for-all-ranks",
            "Keeps all ranks' shards in one file, on both sides.",
            [tensor("w", [6, 2])],
            mesh_1d(3, chunk(0)),
        )
        .to(mesh_1d(2, chunk(0)))
        .with(one_file),
        case(
            "component-differs-by-rank",
            "Has a tensor whose shards differ in component and role, \
             and an id of the longest length.",
            [tensor("w", [4, 2])],
            mesh_1d(2, chunk(0)),
        )
        .with(last_fragment_apart),
        case(
            "records-shuffled-grid",
            "Shuffles the records of an uneven, replicated layout.",
            [tensor("a", [5]), tensor("b", [3, 3])],
            mesh(square, [Replicate, sizes(0, [1, 4])]).place("b", [chunk(0), chunk(1)]),
        )
        .with(variations::records_shuffled),
        case(
            "storage-id-shared-by-views",
            "Has disjoint same-shape views of one buffer under one \
             storage id, which are not tied.",
            pair.clone(),
            mesh_1d(1, Replicate).join("buffer", ["a", "b"], Some(0)),
        )
        .with(variations::one_storage_id),
        case(
            "stale-keys-in-shards",
            "Has shards that also hold unnamed, stale tensors \
             under the keys of other shards.",
            pair,
            mesh_1d(2, only(0)).place("b", only(1)),
        )
        .with(variations::stale_keys),
    ]);
    recipes
}
