//! Recipes for things that fast code meets only in larger tensors: round sizes, other widths and
//! axes, and runs of equal values.

use reshardcheck_core::Dtype;

use super::helpers::{merge_and_split, w};
use crate::layout::Placement::Replicate;
use crate::layout::{
    Scheme, boxes, chunk, flat, fused, mesh, mesh_1d, rule, single, sizes, strided,
};
use crate::recipe::{Recipe, SizeClass, case};
use crate::tensor::{Tensor, tensor};
use crate::values::Values::{Except, Noise, Repeat, Weights};
use crate::{variations, views};

pub(super) fn recipes() -> Vec<Recipe> {
    let heavy = [round_sizes(), layouts(), values(), copies()].concat();
    let heavy = heavy
        .into_iter()
        .map(|recipe| recipe.with_size_class(SizeClass::Heavy));
    heavy.chain(tiles()).collect()
}

/// Returns recipes with a whole number of blocks. Their remainder of 0 is easily mistaken for the
/// size of the last block.
fn round_sizes() -> Vec<Recipe> {
    let transposed = |dim| mesh_1d(2, rule([chunk(dim)]).permute([1, 0]));
    vec![
        case(
            "round-64-kib",
            "Reshards transposed shards of exactly 64 KiB, whose sides are powers of two.",
            w([256, 128]),
            transposed(0),
        )
        .to(mesh_1d(2, chunk(1))),
        case(
            "round-2-mib",
            "Writes transposed shards of exactly 2 MiB, whose sides are powers of two.",
            w([1024, 1024]),
            mesh_1d(2, chunk(0)),
        )
        .to(transposed(1)),
        case(
            "round-32-mib",
            "Splits exactly 32 MiB, which are 2^24 elements, into halves.",
            [tensor("w", [4096, 4096])
                .of(Dtype::Bfloat16)
                .holding(Weights)],
            single(),
        )
        .to(mesh_1d(2, chunk(0))),
        case(
            "round-65536-elements",
            "Reshards pieces of one element less than 2^16, exactly that, and one more.",
            w([3 << 16]),
            mesh_1d(3, sizes(0, [65_535, 65_536, 65_537])),
        )
        .to(mesh_1d(3, sizes(0, [65_535, 65_537, 65_536]))),
    ]
}

fn tiles() -> Vec<Recipe> {
    let widths = [Dtype::Bool, Dtype::Uint8, Dtype::Bfloat16, Dtype::Float64];
    let of_each_width: Vec<Tensor> = widths
        .into_iter()
        .map(|dtype| tensor(format!("as_{dtype}"), [141, 67]).of(dtype))
        .collect();
    let lengths = [
        15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257,
    ];
    let of_each_length: Vec<Tensor> = lengths
        .into_iter()
        .map(|len| tensor(format!("w{len}"), [3, 2 * len]))
        .collect();
    let transposed = |dim| mesh_1d(2, rule([chunk(dim)]).permute([1, 0]));
    [
        merge_and_split(
            "tile-33",
            "transposed shards of one tile of 32 and a bit",
            &w([70, 33]),
            transposed(0),
        ),
        merge_and_split(
            "tile-widths",
            "transposed shards of 1, 2 and 8 bytes an element, past a tile of 64",
            &of_each_width,
            transposed(0),
        ),
        merge_and_split(
            "row-lengths",
            "rows of each power of two from 16 to 256 elements, one less and one more",
            &of_each_length,
            mesh_1d(2, chunk(1)),
        ),
        merge_and_split(
            "row-lengths-transposed",
            "transposed rows of those lengths around powers of two",
            &of_each_length,
            transposed(1),
        ),
        merge_and_split(
            "axes-seventeen",
            "a tensor of 17 axes, cut on its tenth and its last",
            &w([2, 1, 1, 1, 1, 1, 1, 1, 2, 2, 1, 1, 1, 1, 1, 2, 3]),
            mesh([("dp", 2), ("tp", 2)], [chunk(9), chunk(16)]),
        ),
    ]
    .concat()
}

fn layouts() -> Vec<Recipe> {
    let square = [("dp", 2), ("tp", 2)];
    let mut recipes = [
        merge_and_split(
            "permuted-three-long-axes",
            "a grid of permuted shards whose three axes are each longer than 32",
            &w([67, 37, 71]),
            mesh(square, rule([chunk(0), chunk(2)]).permute([2, 0, 1])),
        ),
        merge_and_split(
            "middle-axis-of-many-slabs",
            "shards of the middle axis under 70,001 slabs",
            &w([70_001, 3, 2]),
            mesh_1d(2, chunk(1)),
        ),
        merge_and_split(
            "transposed-tall",
            "transposed shards of 70,001 rows, so that a stride is past 2^16",
            &w([70_001, 5]),
            mesh_1d(2, rule([chunk(1)]).permute([1, 0])),
        ),
        merge_and_split(
            "transposed-padded-large",
            "padded, transposed shards of 300 KB",
            &w([541, 277]),
            mesh_1d(2, rule([chunk(0)]).pad([3, 1], [2, 5]).permute([1, 0])),
        ),
        merge_and_split(
            "fused-long-parts",
            "fused parts that start past element 2^16 of their payloads",
            &w([1052, 263]),
            mesh_1d(2, fused(0, &[(526, 2), (526, 2)], false)),
        ),
        merge_and_split(
            "zero3-long-partitions",
            "ZeRO-3 partitions of 400 KB that end in mid-row",
            &[tensor("a", [523, 587]), tensor("b", [5, 7])],
            flat(Scheme::Zero3, 3),
        ),
    ]
    .concat();
    recipes.extend([
        case(
            "grid-to-strided-past-1-mib",
            "Moves a grid of 1.2 MB shards to strided shards.",
            w([1103, 1087]),
            mesh(square, [chunk(0), chunk(1)]),
        )
        .to(mesh_1d(3, strided(0, 2))),
        case(
            "windows-past-1-mib",
            "Reads and writes through windows into larger matrices of over 1 MiB.",
            w([1109, 523]),
            mesh_1d(2, chunk(0)),
        )
        .to(mesh_1d(2, chunk(1)))
        .with(|draft| variations::view_source(draft, views::window_view))
        .with(|draft| variations::view_target(draft, views::window_view)),
        case(
            "broadcast-past-1-mib",
            "Reads 1.2 MB from one row that a stride of 0 repeats.",
            [tensor("w", [100_003, 3]).holding(Repeat(vec![
                0x42c8_0001,
                0x42ca_0003,
                0x42cc_0005,
            ]))],
            single(),
        )
        .with(|draft| variations::view_source(draft, views::broadcast_view)),
        case(
            "one-element-inside-large",
            "Merges a matrix of 1.2 MB, of which one element far from \
             every edge is a box of its own.",
            w([541, 557]),
            boxes(3).of_w([
                (0, [0, 0], [211, 557]),
                (0, [211, 0], [330, 307]),
                (1, [211, 307], [1, 1]),
                (1, [211, 308], [1, 249]),
                (2, [212, 307], [329, 250]),
            ]),
        ),
    ]);
    recipes
}

fn values() -> Vec<Recipe> {
    const LEN: u64 = 600_002;
    const ONE: u64 = 0x3f80_0000;
    let halves = |id: &str, description: &str, values| {
        case(
            id,
            description,
            [tensor("w", [LEN]).holding(values)],
            mesh_1d(2, chunk(0)),
        )
    };
    vec![
        halves(
            "large-any-bits",
            "Merges 2.4 MB of random bits, with NaNs and subnormals among them.",
            Noise,
        ),
        halves(
            "large-ends-in-zeros",
            "Merges a file that ends in 2 MB of zeros, which a writer of sparse files leaves out.",
            Except(99_001..LEN, 0),
        ),
        halves(
            "large-nearly-zeros",
            "Merges 2.4 MB of zeros with three other values at the end.",
            Except(0..LEN - 3, 0),
        ),
        halves(
            "large-nearly-equal-shards",
            "Merges shards of 1.2 MB that differ only in their last element, and are no replicas.",
            Except(0..LEN - 1, ONE),
        ),
    ]
}

/// Returns recipes for replicas and ties in wide dtypes and awkward storage. The `ladder` family
/// has them as plain bytes.
fn copies() -> Vec<Recipe> {
    let tied = [
        tensor("embed", [541, 557]),
        tensor("head", [541, 557]).tied_to("embed"),
    ];
    let mixed = [tensor("w", [541, 279]).of(Dtype::Bfloat16).holding(Weights)];
    vec![
        case(
            "replicas-float32-matrix",
            "Has three replicas of 1.2 MB.",
            w([541, 557]),
            mesh_1d(3, Replicate),
        ),
        case(
            "replicas-padded-transposed",
            "Has padded, transposed replicas of 300 KB in bfloat16, \
             with an odd number of elements.",
            mixed,
            mesh_1d(2, rule([Replicate]).pad([1, 0], [0, 2]).permute([1, 0])),
        )
        .with(variations::no_digests)
        .with(variations::poison_differs_by_rank),
        case(
            "tied-float32-matrix",
            "Ties a matrix of 1.2 MB that is cut by rows to one that is cut by columns.",
            tied,
            mesh_1d(2, chunk(0)).place("head", chunk(1)),
        )
        .with(variations::no_digests),
    ]
}
