//! Recipes for LoRA adapters. Each matrix follows its weight along the one axis that the two share.

use super::helpers::merge_split_and_reshard;
use crate::layout::Placement::Replicate;
use crate::layout::{chunk, fused, mesh, mesh_1d, padded, strided};
use crate::recipe::Recipe;
use crate::tensor::{Tensor, tensor};

pub(super) fn recipes() -> Vec<Recipe> {
    [fully_sharded(), tensor_parallel()].concat()
}

fn key(module: &str, matrix: &str) -> String {
    format!("base_model.model.model.layers.0.{module}.lora_{matrix}.weight")
}

/// Returns the two matrices of a module whose weight is [outputs, inputs].
fn matrices(module: &str, [outputs, inputs]: [u64; 2], rank: u64) -> [Tensor; 2] {
    [
        tensor(key(module, "A"), [rank, inputs]),
        tensor(key(module, "B"), [outputs, rank]),
    ]
}

fn attention(rank: u64) -> Vec<Tensor> {
    [
        matrices("self_attn.q_proj", [12, 8], rank),
        matrices("self_attn.o_proj", [8, 12], rank),
    ]
    .concat()
}

fn fully_sharded() -> Vec<Recipe> {
    [
        merge_split_and_reshard(
            "lora-fsdp",
            "a LoRA adapter that FSDP cuts by rows, so that lora_A is cut along the rank",
            &attention(4),
            mesh_1d(2, chunk(0)),
            mesh_1d(3, chunk(0)),
        ),
        merge_split_and_reshard(
            "lora-fsdp-low-rank",
            "a LoRA adapter of rank 2 on 4 ranks, of which two hold only padding of lora_A",
            &attention(2),
            mesh_1d(4, padded(0)),
            mesh_1d(3, chunk(0)),
        ),
    ]
    .concat()
}

fn tensor_parallel() -> Vec<Recipe> {
    let by_weight = |ranks| {
        mesh_1d(ranks, Replicate)
            .place(key("self_attn.q_proj", "B"), chunk(0))
            .place(key("self_attn.o_proj", "A"), chunk(1))
    };
    let gate_and_up = |ranks| {
        mesh_1d(ranks, Replicate).place(
            key("mlp.gate_up_proj", "B"),
            fused(0, &[(6, 6), (6, 6)], false),
        )
    };
    let grid = mesh([("dp", 2), ("tp", 2)], [chunk(0), Replicate])
        .place(key("self_attn.q_proj", "B"), [strided(0, 2), chunk(0)])
        .place(key("self_attn.o_proj", "A"), [chunk(0), chunk(1)]);
    [
        merge_split_and_reshard(
            "lora-tp",
            "a LoRA adapter under TP, which cuts lora_B of a column layer and lora_A of a row layer",
            &attention(4),
            by_weight(2),
            by_weight(4),
        ),
        merge_split_and_reshard(
            "lora-tp-square",
            "a LoRA adapter under TP whose rank is the width, so that a cut on the wrong axis has the right shape",
            &[matrices("self_attn.q_proj", [4, 4], 4), matrices("self_attn.o_proj", [4, 4], 4)].concat(),
            by_weight(2),
            by_weight(4),
        ),
        merge_split_and_reshard(
            "lora-tp-fused",
            "a LoRA adapter of a fused gate and up under TP, whose lora_B is fused alike",
            &matrices("mlp.gate_up_proj", [12, 4], 2),
            gate_and_up(2),
            gate_and_up(3),
        ),
        merge_split_and_reshard("lora-fsdp-tp", "a LoRA adapter that both FSDP and TP cut", &attention(4), grid, by_weight(2)),
    ]
    .concat()
}
