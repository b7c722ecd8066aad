//! Recipes for numbered layers and experts, with long numbers and with stacks that skip some
//! numbers.

use super::helpers::{merge_and_split, merge_split_and_reshard};
use crate::layout::Placement::Replicate;
use crate::layout::{Mesh, boxes, chunk, mesh_1d, only, rule, single, strided};
use crate::recipe::Recipe;
use crate::tensor::{Tensor, tensor};

fn layer(number: u64) -> String {
    format!("model.layers.{number}.weight")
}

fn expert(number: u64) -> String {
    format!("mlp.experts.{number}.weight")
}

fn named(name: fn(u64) -> String, numbers: impl IntoIterator<Item = u64>) -> Vec<Tensor> {
    let numbers = numbers.into_iter();
    numbers.map(|number| tensor(name(number), [2, 2])).collect()
}

/// Assigns tensors to ranks by `rank_of`. Each rank numbers its own tensors from 0.
fn assigned(name: fn(u64) -> String, count: u64, ranks: u64, rank_of: impl Fn(u64) -> u64) -> Mesh {
    let mut mesh = mesh_1d(ranks, Replicate);
    let mut held = vec![0; ranks as usize];
    for number in 0..count {
        let rank = rank_of(number);
        mesh = mesh.place(
            name(number),
            rule([only(rank)]).key(name(held[rank as usize])),
        );
        held[rank as usize] += 1;
    }
    mesh
}

/// Puts layers `s`, `s + period` and so on in stack `s`, which is how a scan over a repeating block
/// of layers stores them.
fn every_kth(mut mesh: Mesh, count: u64, period: u64) -> Mesh {
    for first in 0..period {
        let members = (first..count).step_by(period as usize).map(layer);
        mesh = mesh.join(&format!("layers_{first}.weight"), members, None);
    }
    mesh
}

pub(super) fn recipes() -> Vec<Recipe> {
    [long_numbers(), skipping_stacks(), uneven_experts()].concat()
}

fn long_numbers() -> Vec<Recipe> {
    let stages = |ranks: u64| assigned(layer, 126, ranks, move |number| number / (126 / ranks));
    let stacked =
        assigned(expert, 260, 2, |number| number / 130).join("experts", (0..260).map(expert), None);
    [
        merge_and_split(
            "layers-long-numbers",
            "layers whose numbers begin or end with other layers' numbers",
            &named(layer, [0, 1, 10, 11, 100, 101, 110, 256, 1000, 65_536]),
            mesh_1d(2, chunk(0)),
        ),
        merge_split_and_reshard(
            "layers-126",
            "126 layers on stages that each number theirs from 0",
            &named(layer, 0..126),
            stages(2),
            stages(3),
        ),
        merge_and_split(
            "layers-104-stacked",
            "a stack of 104 layers",
            &named(layer, 0..104),
            single().join("layers.weight", (0..104).map(layer), None),
        ),
        merge_and_split(
            "layers-104-unstacked",
            "one tensor of 104 layers, stored under a key each",
            &[tensor("layers.weight", [104, 2])],
            mesh_1d(1, rule([Replicate]).unstack("model.layers.{}.weight")),
        ),
        merge_and_split(
            "experts-260-stacked",
            "260 experts in two stacks",
            &named(expert, 0..260),
            stacked,
        ),
    ]
    .concat()
}

fn skipping_stacks() -> Vec<Recipe> {
    let in_rotation = |ranks: u64| assigned(expert, 6, ranks, move |number| number % ranks);
    let stacked = |mesh: Mesh| mesh.join("experts", (0..6).map(expert), None);
    let zigzag = boxes(2).of_w([(0, [0], [2]), (0, [6], [2]), (1, [2], [2]), (1, [4], [2])]);
    [
        merge_split_and_reshard(
            "layers-every-kth",
            "stacks of every second layer",
            &named(layer, 0..6),
            every_kth(single(), 6, 2),
            every_kth(mesh_1d(2, chunk(0)), 6, 3),
        ),
        merge_and_split(
            "layers-every-kth-uneven",
            "stacks of every third layer of 14, of which the last is shorter",
            &named(layer, 0..14),
            every_kth(mesh_1d(2, chunk(1)), 14, 3),
        ),
        merge_split_and_reshard(
            "layer-axis-every-kth",
            "one tensor of layers, of which a rank holds every third",
            &[tensor("layers.weight", [12, 2, 2])],
            mesh_1d(3, strided(0, 4)),
            mesh_1d(2, strided(0, 6)),
        ),
        merge_and_split(
            "layer-axis-stored-second",
            "one tensor of layers whose layer axis is stored second",
            &[tensor("layers.weight", [4, 2, 3])],
            mesh_1d(2, rule([chunk(0)]).permute([1, 0, 2])),
        ),
        merge_split_and_reshard(
            "experts-round-robin",
            "stacks of experts that are dealt to the ranks in rotation",
            &named(expert, 0..6),
            stacked(in_rotation(2)),
            stacked(in_rotation(3)),
        ),
        merge_and_split(
            "zigzag",
            "ranks that each hold a piece from the front and one from the back",
            &[tensor("w", [8])],
            zigzag,
        ),
    ]
    .concat()
}

fn uneven_experts() -> Vec<Recipe> {
    let stacks = |ranks: u64| {
        let mesh = assigned(expert, 7, ranks, move |number| number * ranks / 7);
        mesh.join("experts", (0..7).map(expert), None)
    };
    merge_split_and_reshard(
        "experts-uneven-stacks",
        "7 experts in stacks of unequal height",
        &named(expert, 0..7),
        stacks(2),
        stacks(3),
    )
}
