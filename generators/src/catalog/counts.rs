//! Recipes with more ranks, tensors or regions than a bit mask, a byte or a table of open files
//! holds.

use super::helpers::{merge_and_split, w};
use crate::layout::Placement::Replicate;
use crate::layout::{Scheme, boxes, chunk, flat, mesh, mesh_1d, single, split, strided};
use crate::recipe::{Recipe, SizeClass, case};
use crate::tensor::{Tensor, tensor};
use crate::variations;

pub(super) fn recipes() -> Vec<Recipe> {
    let heavy = [ranks(), regions(), tensors(), copies()].concat();
    let heavy = heavy
        .into_iter()
        .map(|recipe| recipe.with_size_class(SizeClass::Heavy));
    heavy.chain(light()).collect()
}

fn light() -> Vec<Recipe> {
    vec![
        case(
            "ranks-17-by-17",
            "Merges a grid of 289 ranks.",
            w([35, 18]),
            mesh([("dp", 17), ("tp", 17)], [split(0), split(1)]),
        ),
        case(
            "ranks-33-to-65",
            "Moves rows from 33 ranks to 65.",
            w([131, 2]),
            mesh_1d(33, split(0)),
        )
        .to(mesh_1d(65, split(0))),
        case(
            "replicas-33",
            "Merges 33 replicas.",
            w([3]),
            mesh_1d(33, Replicate),
        )
        .with(variations::no_digests),
        case(
            "replicas-65",
            "Merges 65 replicas.",
            w([3]),
            mesh_1d(65, Replicate),
        ),
    ]
}

fn layers(count: u64) -> Vec<Tensor> {
    let layer = |number| tensor(format!("model.layers.{number}.weight"), [4, 2]);
    (0..count).map(layer).collect()
}

fn ranks() -> Vec<Recipe> {
    let mut recipes = merge_and_split(
        "ranks-1030",
        "1,030 ranks, more files than a process may commonly have open",
        &w([2061]),
        mesh_1d(1030, split(0)),
    );
    for (from, to) in [(260, 257), (1030, 1027)] {
        let cut = |ranks| mesh_1d(ranks, split(0)).place("b", split(1));
        let recipe = case(
            format!("ranks-{from}-to-{to}"),
            format!(
                "Moves two tensors from {from} ranks to {to}, so that each file is \
                 needed again after all the others."
            ),
            [tensor("a", [from + 1]), tensor("b", [2, from + 3])],
            cut(from),
        );
        recipes.push(recipe.to(cut(to)));
    }
    recipes.push(case(
        "zero3-260-ranks",
        "Merges ZeRO-3 buffers of 260 ranks.",
        w([519]),
        flat(Scheme::Zero3, 260),
    ));
    recipes
}

fn regions() -> Vec<Recipe> {
    let mut recipes = merge_and_split(
        "strided-300-sections",
        "300 boxes of one tensor in each payload",
        &w([600, 2]),
        mesh_1d(2, strided(0, 300)),
    );
    recipes.push(case(
        "boxes-1100-on-two-ranks",
        "Merges a tensor from 1,100 payloads in two files.",
        w([2200]),
        boxes(2).of_w((0..1100).map(|number| (number % 2, [2 * number], [2]))),
    ));
    recipes
}

fn tensors() -> Vec<Recipe> {
    vec![
        case(
            "tensors-1100",
            "Merges 1,100 tensors, whose headers are over 64 KiB.",
            layers(1100),
            mesh_1d(2, chunk(0)),
        ),
        case(
            "tensors-300-split",
            "Splits 300 tensors.",
            layers(300),
            single(),
        )
        .to(mesh_1d(2, chunk(1))),
        case(
            "tensors-300-flat",
            "Moves 300 tensors from one flat buffer to another.",
            layers(300),
            flat(Scheme::Fsdp1, 1).aligned(3),
        )
        .to(flat(Scheme::Zero2, 2)),
        case(
            "files-1100-on-one-rank",
            "Has a file for each of 1,100 tensors.",
            layers(1100),
            single(),
        )
        .with(variations::file_per_tensor),
    ]
}

fn copies() -> Vec<Recipe> {
    let mut tied = layers(260);
    for copy in &mut tied[1..] {
        *copy = copy.clone().tied_to("model.layers.0.weight");
    }
    let mut pairs = layers(260);
    for original in layers(260) {
        let name = original.name.replace("model", "shadow");
        pairs.push(tensor(name, [4, 2]).tied_to(&original.name));
    }
    vec![
        case(
            "replicas-260",
            "Merges 260 replicas.",
            w([3]),
            mesh_1d(260, Replicate),
        )
        .with(variations::no_digests),
        case(
            "replicas-260-split",
            "Writes 260 replicas.",
            w([3]),
            single(),
        )
        .to(mesh_1d(260, Replicate)),
        case(
            "replica-groups-260",
            "Merges 260 tensors that each have two replicas.",
            layers(260),
            mesh_1d(2, Replicate),
        ),
        case(
            "tied-260",
            "Ties 260 tensors to each other.",
            tied,
            single(),
        ),
        case(
            "tie-groups-260",
            "Has 260 pairs of tied tensors.",
            pairs,
            single(),
        ),
    ]
}
