//! Recipes for tensors that share a payload, or that are stored under another layer or expert
//! number than their own.

use reshardcheck_core::Dtype;

use super::helpers::{merge_and_split, merge_split_and_reshard};
use crate::layout::Placement::{BlockScale, Replicate};
use crate::layout::{Mesh, chunk, fused, mesh_1d, only, rule};
use crate::recipe::{Recipe, case};
use crate::tensor::{Tensor, tensor};

pub(super) fn projections() -> Vec<Recipe> {
    let gate_up = |ranks, dim| mesh_1d(ranks, fused(dim, &[(6, 6), (6, 6)], false));
    // This QKV has four query heads and two KV heads, of two rows each.
    let qkv = |ranks, interleave| mesh_1d(ranks, fused(0, &[(8, 4), (4, 2), (4, 2)], interleave));
    let kv = |ranks| mesh_1d(ranks, fused(0, &[(4, 2)], false));
    let unequal = |ranks| mesh_1d(ranks, fused(0, &[(8, 4), (4, 4)], false));
    let separate = [
        tensor("q", [4, 2]),
        tensor("k", [2, 2]),
        tensor("v", [2, 2]),
    ];
    let joined = mesh_1d(2, chunk(0)).join("qkv", ["q", "k", "v"], Some(0));
    let quantised = [
        tensor("weight", [10, 2]).of(Dtype::Float8E4m3fn),
        tensor("weight_scale", [3, 1]),
    ];
    let scaled = |ranks| {
        mesh_1d(ranks, chunk(0)).place(
            "weight_scale",
            BlockScale {
                dim: 0,
                block: 4,
                rows: 10,
            },
        )
    };
    let scales = |ranks, rows| {
        mesh_1d(
            ranks,
            BlockScale {
                dim: 0,
                block: 4,
                rows,
            },
        )
    };
    let packed = [tensor("qkv", [16, 2])];
    [
        merge_split_and_reshard(
            "gate-up",
            "a fused gate/up matrix, which is cut part by part",
            &[tensor("gate_up", [12, 2])],
            gate_up(2, 0),
            gate_up(3, 0),
        ),
        merge_and_split(
            "gate-up-columns",
            "gate/up fused along columns",
            &[tensor("gate_up", [2, 12])],
            gate_up(2, 1),
        ),
        merge_split_and_reshard(
            "fused-unequal-parts",
            "fused parts of unequal size",
            &[tensor("w", [12])],
            unequal(2),
            unequal(4),
        ),
        merge_split_and_reshard(
            "qkv-in-turn",
            "grouped-query QKV stored as q, k, v in turn",
            &packed,
            qkv(2, false),
            qkv(4, false),
        ),
        merge_and_split(
            "qkv-interleaved",
            "QKV stored KV group by KV group on one rank",
            &packed,
            qkv(1, true),
        ),
        merge_and_split(
            "qkv-interleaved-two-ranks",
            "QKV with two KV groups on each rank",
            &[tensor("qkv", [16])],
            mesh_1d(2, fused(0, &[(8, 8), (4, 4), (4, 4)], true)),
        ),
        merge_and_split(
            "qkv-more-ranks-than-heads",
            "QKV on more ranks than KV heads",
            &packed,
            qkv(4, false),
        ),
        merge_split_and_reshard(
            "kv-heads-replicated",
            "2 KV heads on 4 ranks, held as 0, 0, 1, 1",
            &[tensor("k", [4, 2])],
            kv(4),
            kv(6),
        ),
        merge_and_split(
            "qkv-joined",
            "three logical tensors that share one payload",
            &separate,
            joined.clone(),
        ),
        merge_and_split(
            "joined-by-columns",
            "two logical tensors side by side in one payload",
            &[tensor("gate", [2, 4]), tensor("up", [2, 4])],
            mesh_1d(2, chunk(1)).join("gate_up", ["up", "gate"], Some(1)),
        ),
        merge_split_and_reshard(
            "block-scales",
            "block scales of a weight cut in mid-block, with a partial last block",
            &quantised,
            scaled(2),
            scaled(3),
        ),
        merge_and_split(
            "block-scales-shared",
            "scales that neighbouring ranks share",
            &[tensor("scale", [4, 2])],
            scales(3, 15),
        ),
        vec![
            case(
                "gate-up-contiguous",
                "Reshards a tensor that is named like a fused one but cut as one block.",
                [tensor("mlp.gate_up_proj.weight", [12, 2])],
                mesh_1d(2, chunk(0)),
            )
            .to(mesh_1d(3, chunk(0))),
            case(
                "gate-up-to-contiguous",
                "Moves from a part-wise cut to a plain one with the same local shapes.",
                [tensor("gate_up", [12, 2])],
                gate_up(2, 0),
            )
            .to(mesh_1d(2, chunk(0))),
            case(
                "qkv-interleaved-to-in-turn",
                "Moves QKV from Megatron's order to vLLM's.",
                packed,
                qkv(1, true),
            )
            .to(qkv(2, false)),
            case(
                "qkv-joined-to-separate",
                "Takes three tensors out of one payload and cuts them anew.",
                separate,
                joined,
            )
            .to(mesh_1d(2, chunk(1))),
            case(
                "block-scales-in-another-file",
                "Merges a weight whose scales are in another rank's file.",
                quantised,
                mesh_1d(2, only(0)).place("weight_scale", only(1)),
            ),
        ],
    ]
    .concat()
}

fn numbered(stem: &str, count: u64, shape: &[u64]) -> Vec<Tensor> {
    (0..count)
        .map(|number| tensor(format!("{stem}.{number}.w"), shape))
        .collect()
}

/// Returns a layout that stores tensor `n` on the rank and under the local number that `home(n)`
/// gives.
fn renumbered(stem: &str, count: u64, ranks: u64, home: impl Fn(u64) -> (u64, u64)) -> Mesh {
    (0..count).fold(mesh_1d(ranks, Replicate), |mesh, number| {
        let (rank, local) = home(number);
        mesh.place(
            format!("{stem}.{number}.w"),
            rule([only(rank)]).key(format!("{stem}.{local}.w")),
        )
    })
}

pub(super) fn experts_and_layers() -> Vec<Recipe> {
    let blocks = |stem, count: u64, ranks| {
        renumbered(stem, count, ranks, move |n| {
            (n / (count / ranks), n % (count / ranks))
        })
    };
    let stacked = |count: u64, ranks| {
        blocks("experts", count, ranks).join(
            "experts.w",
            (0..count).map(|n| format!("experts.{n}.w")),
            None,
        )
    };
    let unstacked = |ranks| mesh_1d(ranks, rule([chunk(0)]).unstack("experts.{}.w"));
    // Each of two ranks has two virtual stages of two layers.
    let interleaved = renumbered("layers", 8, 2, |n| (n / 2 % 2, n / 4 * 2 + n % 2));
    let uneven_stages = renumbered("layers", 6, 2, |n| if n < 4 { (0, n) } else { (1, n - 4) });
    let late = [
        tensor("embed", [3, 2]),
        tensor("block", [2, 2]),
        tensor("head", [2, 3]),
    ];
    [
        merge_split_and_reshard(
            "experts-renumbered",
            "experts whose keys carry their local numbers",
            &numbered("experts", 4, &[2, 2]),
            blocks("experts", 4, 2),
            blocks("experts", 4, 4),
        ),
        merge_split_and_reshard(
            "experts-stacked",
            "experts stacked in one payload for each rank",
            &numbered("experts", 6, &[2, 2]),
            stacked(6, 2),
            stacked(6, 3),
        ),
        merge_and_split(
            "experts-stacked-twelve",
            "a stack of 12 experts, whose names sort badly as text",
            &numbered("experts", 12, &[2]),
            stacked(12, 1),
        ),
        merge_split_and_reshard(
            "experts-unstacked",
            "one tensor of experts stored under a key each",
            &[tensor("experts", [4, 2, 3])],
            unstacked(2),
            unstacked(4),
        ),
        merge_and_split(
            "experts-unstacked-twelve",
            "one tensor of 12 experts under keys that sort badly as text",
            &[tensor("experts", [12, 2])],
            unstacked(1),
        ),
        merge_split_and_reshard(
            "layers-renumbered",
            "pipeline stages that each number their layers from 0",
            &numbered("layers", 6, &[2]),
            blocks("layers", 6, 2),
            blocks("layers", 6, 3),
        ),
        merge_and_split(
            "layers-virtual-stages",
            "interleaved virtual pipeline stages",
            &numbered("layers", 8, &[2]),
            interleaved,
        ),
        merge_and_split(
            "layers-uneven-stages",
            "pipeline stages of 4 and 2 layers",
            &numbered("layers", 6, &[2]),
            uneven_stages,
        ),
        merge_and_split(
            "stages",
            "tensors that each live on one stage only",
            &late,
            mesh_1d(3, only(0))
                .place("block", only(1))
                .place("head", only(2)),
        ),
        vec![
            case(
                "experts-stacked-to-tensor-parallel",
                "Moves stacked experts to a cut of every expert.",
                numbered("experts", 4, &[2, 2]),
                stacked(4, 2),
            )
            .to(mesh_1d(2, chunk(1))),
        ],
    ]
    .concat()
}
