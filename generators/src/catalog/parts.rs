//! Recipes for fused tensors beyond gate/up and QKV: with more parts, more axes, padding between
//! parts, or a second cut.

use super::helpers::{merge_and_split, merge_split_and_reshard};
use crate::layout::Placement::{PaddedFused, Replicate};
use crate::layout::{Placement, chunk, fused, mesh, mesh_1d, padded, rule};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;

pub(super) fn recipes() -> Vec<Recipe> {
    [many_parts(), three_axes(), padded_parts(), cut_again()].concat()
}

/// Returns the placement of a fused tensor that has two parts of `rows` each.
fn halves(dim: usize, rows: u64) -> Placement {
    fused(dim, &[(rows, rows), (rows, rows)], false)
}

fn many_parts() -> Vec<Recipe> {
    // The parts are z, x, B, C and dt, with four heads of two rows and two groups of three states.
    let mamba = |ranks| {
        mesh_1d(
            ranks,
            fused(0, &[(8, 4), (8, 4), (6, 2), (6, 2), (4, 4)], false),
        )
    };
    // The parts are q, k, v and z, with four key heads and eight value heads.
    let delta = |ranks, is_grouped| {
        mesh_1d(
            ranks,
            fused(0, &[(4, 4), (4, 4), (8, 8), (8, 8)], is_grouped),
        )
    };
    let qkvz = [tensor("linear_attn.in_proj_qkvz.weight", [24, 2])];
    let mut recipes = merge_split_and_reshard(
        "fused-five-parts",
        "Mamba's input projection of five parts, of which two have fewer groups than heads",
        &[tensor("mixer.in_proj.weight", [32, 2])],
        mamba(2),
        mamba(4),
    );
    recipes.extend(merge_and_split(
        "fused-four-parts",
        "a gated delta net's projection of four parts",
        &qkvz,
        delta(2, false),
    ));
    recipes.extend(merge_and_split(
        "fused-six-equal-parts",
        "a modulation bias of six equal parts",
        &[tensor("adaLN_modulation.bias", [24])],
        mesh_1d(2, fused(0, &[(4, 4); 6], false)),
    ));
    recipes.push(
        case(
            "fused-four-parts-grouped-to-in-turn",
            "Moves four parts that are stored group by group to ranks that store them in turn.",
            qkvz,
            delta(1, true),
        )
        .to(delta(2, false)),
    );
    recipes
}

fn three_axes() -> Vec<Recipe> {
    let convolution = |ranks| mesh_1d(ranks, fused(0, &[(8, 4), (4, 4), (4, 4)], false));
    let experts = |ep, tp, dim| mesh([("ep", ep), ("tp", tp)], [chunk(0), halves(dim, 4)]);
    let alternating = |ranks| mesh_1d(ranks, fused(2, &[(4, 4), (4, 4)], true));
    [
        merge_split_and_reshard(
            "fused-convolution",
            "a depthwise convolution [C, 1, K] whose channels are three parts",
            &[tensor("mixer.conv1d.weight", [16, 1, 3])],
            convolution(2),
            convolution(4),
        ),
        merge_split_and_reshard(
            "fused-grouped-experts",
            "grouped experts [E, 2I, H], with gate and up fused on the middle axis",
            &[tensor("experts.gate_up_proj", [4, 8, 3])],
            experts(2, 2, 1),
            experts(1, 4, 1),
        ),
        merge_split_and_reshard(
            "fused-grouped-experts-last-axis",
            "grouped experts [E, H, 2I], with gate and up fused on the last axis",
            &[tensor("experts.gate_up_proj", [2, 3, 8])],
            experts(1, 2, 2),
            experts(2, 2, 2),
        ),
        merge_and_split(
            "fused-grouped-experts-transposed",
            "grouped experts whose fused matrices are each stored transposed",
            &[tensor("experts.w13_weight", [2, 8, 4])],
            mesh_1d(2, rule([halves(1, 4)]).permute([0, 2, 1])),
        ),
        merge_and_split(
            "fused-alternating-columns",
            "grouped experts whose gate and up columns alternate",
            &[tensor("experts.gate_up_proj", [2, 2, 8])],
            alternating(2),
        ),
    ]
    .concat()
}

fn padded_parts() -> Vec<Recipe> {
    let padded_fused = |ranks, dim, sizes: &[u64], multiple| {
        let sizes = sizes.to_vec();
        mesh_1d(
            ranks,
            PaddedFused {
                dim,
                sizes,
                multiple,
            },
        )
    };
    let joined = |ranks| mesh_1d(ranks, padded(0)).join("gate_up", ["gate", "up"], Some(0));
    [
        merge_split_and_reshard(
            "fused-padded-parts",
            "gate and up that are each padded, so that padding lies between them",
            &[tensor("gate_up_proj.weight", [10, 2])],
            padded_fused(2, 0, &[5, 5], 2),
            padded_fused(3, 0, &[5, 5], 1),
        ),
        merge_and_split(
            "fused-padded-parts-one-rank",
            "three unequal parts on one rank, each padded to a multiple of 4",
            &[tensor("qkv_proj.bias", [11])],
            padded_fused(1, 0, &[6, 3, 2], 4),
        ),
        merge_and_split(
            "fused-padded-parts-experts",
            "grouped experts with padding after the gate and after the up rows of each",
            &[tensor("experts.w13_weight", [2, 12, 2])],
            padded_fused(2, 1, &[6, 6], 4),
        ),
        merge_split_and_reshard(
            "joined-padded-parts",
            "two tensors in one payload, each with its own padding",
            &[tensor("gate", [5, 2]), tensor("up", [5, 2])],
            joined(2),
            joined(3),
        ),
        merge_and_split(
            "fused-padded-around",
            "fused parts with padding before the first and after the last",
            &[tensor("gate_up_proj.weight", [8, 2])],
            mesh_1d(2, rule([halves(0, 4)]).pad([1, 0], [2, 1])),
        ),
    ]
    .concat()
}

/// Returns recipes in which FSDP cuts what tensor parallelism left on a rank, ignoring the fused
/// parts.
fn cut_again() -> Vec<Recipe> {
    let gate_up = [tensor("gate_up_proj.weight", [12, 2])];
    let under = |tp, dp, second| mesh([("tp", tp), ("dp", dp)], [halves(0, 6), second]);
    let qkv = |tp, dp, is_grouped| {
        let parts = fused(0, &[(8, 4), (4, 2), (4, 2)], is_grouped);
        mesh([("tp", tp), ("dp", dp)], [parts, chunk(0)])
    };
    [
        merge_split_and_reshard(
            "fused-then-rows",
            "a fused cut whose rows a second axis cuts again, in mid-part",
            &gate_up,
            under(2, 3, chunk(0)),
            under(3, 2, chunk(0)),
        ),
        merge_and_split(
            "fused-then-columns",
            "a fused cut whose columns a second axis cuts",
            &gate_up,
            under(2, 2, chunk(1)),
        ),
        merge_and_split(
            "fused-then-padded-rows",
            "a fused cut that a second axis cuts again and pads",
            &gate_up,
            under(2, 4, padded(0)),
        ),
        merge_and_split(
            "fused-then-replicated",
            "copies of a fused cut",
            &gate_up,
            under(2, 2, Replicate),
        ),
        merge_and_split(
            "fused-twice",
            "a fused cut that a second axis cuts part by part again",
            &gate_up,
            under(2, 3, halves(0, 3)),
        ),
        merge_and_split(
            "columns-then-fused",
            "a cut of columns whose fused rows a second axis cuts",
            &gate_up,
            mesh([("dp", 2), ("tp", 2)], [chunk(1), halves(0, 6)]),
        ),
        merge_split_and_reshard(
            "qkv-then-rows",
            "QKV whose rows a second axis cuts again, across its parts",
            &[tensor("qkv_proj.weight", [16, 2])],
            qkv(2, 3, false),
            qkv(1, 3, true),
        ),
    ]
    .concat()
}
