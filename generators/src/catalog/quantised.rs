//! Recipes for quantised weights, whose scales and zero points must move with them.

use reshardcheck_core::{Dtype, Piece, View};

use super::helpers::{merge_and_split, merge_split_and_reshard};
use crate::layout::Placement::{BlockScale, Replicate};
use crate::layout::{ExplicitPieces, chunk, explicit, fused, mesh, mesh_1d, on_rank, padded, rule};
use crate::recipe::Recipe;
use crate::tensor::{Tensor, tensor};

pub(super) fn recipes() -> Vec<Recipe> {
    [
        fused_scales(),
        scale_columns(),
        repeated_scales(),
        four_bits(),
    ]
    .concat()
}

fn float8(name: &str, shape: [u64; 2]) -> Tensor {
    tensor(name, shape).of(Dtype::Float8E4m3fn)
}

fn fused_scales() -> Vec<Recipe> {
    let halves = |rows| fused(0, &[(rows, rows), (rows, rows)], false);
    let by_block =
        |ranks| mesh_1d(ranks, halves(8)).place("gate_up_proj.weight_scale_inv", halves(4));
    [
        merge_split_and_reshard(
            "scales-fused",
            "a fused weight with a scale for each row, fused alike",
            &[
                float8("gate_up_proj.weight", [12, 2]),
                tensor("gate_up_proj.weight_scale", [12, 1]),
            ],
            mesh_1d(2, halves(6)),
            mesh_1d(3, halves(6)),
        ),
        merge_split_and_reshard(
            "scales-fused-blocks",
            "a fused weight with fused scales of 2 x 2 blocks",
            &[
                float8("gate_up_proj.weight", [16, 4]),
                tensor("gate_up_proj.weight_scale_inv", [8, 2]),
            ],
            by_block(2),
            by_block(4),
        ),
        merge_and_split(
            "scales-fused-qkv",
            "QKV with a vector of scales, on more ranks than KV heads",
            &[
                float8("qkv_proj.weight", [8, 2]),
                tensor("qkv_proj.weight_scale", [8]),
            ],
            mesh_1d(4, fused(0, &[(4, 4), (2, 2), (2, 2)], false)),
        ),
    ]
    .concat()
}

fn scale_columns() -> Vec<Recipe> {
    let blocks = |dim, rows| BlockScale {
        dim,
        block: 4,
        rows,
    };
    let columns = |ranks| mesh_1d(ranks, chunk(1)).place("down_proj.weight_scale", blocks(1, 14));
    let grid = mesh([("dp", 2), ("tp", 2)], [chunk(0), chunk(1)]);
    let row_parallel = [
        float8("down_proj.weight", [6, 14]),
        tensor("down_proj.weight_scale", [2, 4]),
    ];
    [
        merge_split_and_reshard(
            "scales-columns",
            "block scales of a weight that is cut by columns, in mid-block",
            &row_parallel,
            columns(2),
            columns(3),
        ),
        merge_and_split(
            "scales-grid",
            "block scales of a weight that is cut on both axes",
            &row_parallel,
            grid.place("down_proj.weight_scale", [blocks(0, 6), blocks(1, 14)]),
        ),
        merge_and_split(
            "scales-not-cut",
            "a weight cut by columns, whose scales by row and by tensor every rank needs whole",
            &[
                float8("o_proj.weight", [4, 4]),
                tensor("o_proj.weight_scale", [4, 1]),
                tensor("o_proj.input_scale", [1]),
            ],
            mesh_1d(2, chunk(1)).place("o_proj.weight_scale", Replicate),
        ),
    ]
    .concat()
}

/// Returns a layout in which each rank stores the one-element tensors of `slots` in one vector.
fn in_slots(ranks: u64, slots: Vec<Tensor>) -> ExplicitPieces {
    explicit(ranks, &[("tp", ranks)], move || {
        let mut pieces = Vec::new();
        for rank in 0..ranks {
            for (offset, scale) in (0..).zip(&slots) {
                let view = View {
                    offset,
                    payload_shape: vec![slots.len() as u64],
                    strides: vec![1; scale.shape.len()],
                };
                pieces.push(Piece {
                    payload_key: "qkv_proj.weight_scale".to_owned(),
                    view: Some(view),
                    ..on_rank(scale, rank)
                });
            }
        }
        pieces
    })
}

/// Returns a layout of one rank that stores each KV head twice, as it would for twice as many query
/// heads.
fn heads_twice(heads: Tensor) -> ExplicitPieces {
    explicit(1, &[("tp", 1)], move || {
        let slot = |slot: u64| Piece {
            view: Some(View {
                offset: slot * 6,
                payload_shape: vec![8, 3],
                strides: vec![3, 1],
            }),
            ..on_rank(&heads, 0).with_region(&[slot / 2 * 2, 0], &[2, 3])
        };
        (0..4).map(slot).collect()
    })
}

fn repeated_scales() -> Vec<Recipe> {
    let scale = tensor("weight_scale", []);
    let query = tensor("q_proj.weight_scale", [1]);
    let kv = tensor("kv_proj.weight_scale", [1]);
    let heads = tensor("k_proj.weight", [4, 3]);
    [
        merge_and_split(
            "repeated-scalar",
            "one scale in all three slots of a fused layer's vector",
            std::slice::from_ref(&scale),
            in_slots(1, vec![scale.clone(); 3]),
        ),
        merge_and_split(
            "repeated-among-others",
            "vectors of scales in which two of three slots are the same tensor",
            &[query.clone(), kv.clone()],
            in_slots(2, vec![query, kv.clone(), kv]),
        ),
        merge_and_split(
            "repeated-heads",
            "a payload that holds each KV head twice",
            std::slice::from_ref(&heads),
            heads_twice(heads.clone()),
        ),
    ]
    .concat()
}

fn four_bits() -> Vec<Recipe> {
    let float4 = |name: &str, shape: &[u64]| tensor(name, shape).of(Dtype::Float4E2m1fnX2);
    // MXFP4 has a scale for every 32 values, which are 16 elements.
    let mxfp4 = [
        float4("weight", &[4, 64]),
        tensor("weight_scale", [4, 4]).of(Dtype::Float8E8m0fnu),
    ];
    let nvfp4 = [
        tensor("weight_packed", [4, 32]).of(Dtype::Uint8),
        float8("weight_scale", [4, 4]),
        tensor("weight_global_scale", []),
    ];
    // Each int32 holds eight values. AWQ packs the columns, and GPTQ packs the rows.
    let awq = [
        tensor("qweight", [8, 4]).of(Dtype::Int32),
        tensor("qzeros", [2, 4]).of(Dtype::Int32),
        tensor("scales", [2, 32]).of(Dtype::Float16),
    ];
    let fused_awq = |ranks| {
        mesh_1d(ranks, fused(1, &[(2, 2), (2, 2)], false))
            .place("scales", fused(1, &[(16, 2), (16, 2)], false))
    };
    let gptq = [
        tensor("qweight", [4, 8]).of(Dtype::Int32),
        tensor("qzeros", [4, 1]).of(Dtype::Int32),
        tensor("scales", [4, 8]).of(Dtype::Float16),
        tensor("g_idx", [32]).of(Dtype::Int32),
    ];
    let experts = [
        tensor("experts.down_proj_blocks", [2, 3, 2, 16]).of(Dtype::Uint8),
        tensor("experts.down_proj_scales", [2, 3, 2]).of(Dtype::Uint8),
    ];
    [
        merge_split_and_reshard(
            "mxfp4",
            "packed 4-bit floats and their scales, cut along the packed axis",
            &mxfp4,
            mesh_1d(2, chunk(1)),
            mesh_1d(4, chunk(1)),
        ),
        merge_and_split(
            "mxfp4-rows",
            "packed 4-bit floats and their scales, cut by rows",
            &mxfp4,
            mesh_1d(2, chunk(0)),
        ),
        merge_and_split(
            "float4-odd-columns",
            "packed 4-bit floats in padded shards of an odd number of bytes",
            &[float4("weight", &[3, 5])],
            mesh_1d(2, padded(1)),
        ),
        merge_and_split(
            "float4-transposed",
            "packed 4-bit floats whose bytes are stored transposed",
            &[float4("weight", &[4, 3])],
            mesh_1d(2, rule([chunk(0)]).permute([1, 0])),
        ),
        merge_split_and_reshard(
            "nvfp4",
            "4-bit values in bytes, with block scales and a global scale",
            &nvfp4,
            mesh_1d(2, chunk(1)),
            mesh_1d(2, chunk(0)),
        ),
        merge_split_and_reshard(
            "awq",
            "4-bit columns in int32, with packed zero points and unpacked scales",
            &awq,
            mesh_1d(2, chunk(1)),
            mesh_1d(2, chunk(0)),
        ),
        merge_and_split(
            "awq-fused",
            "fused 4-bit columns, whose parts are eight times as wide in the scales",
            &awq,
            fused_awq(2),
        ),
        merge_split_and_reshard(
            "gptq",
            "4-bit rows in int32, with their groups' scales and indices",
            &gptq,
            mesh_1d(2, chunk(0)),
            mesh_1d(4, chunk(0)),
        ),
        merge_and_split(
            "experts-4-bit-blocks",
            "grouped experts as blocks of 32 4-bit values, with a scale for each block",
            &experts,
            mesh_1d(2, chunk(2)),
        ),
    ]
    .concat()
}
