//! Recipes with unusual shapes and sizes.

use reshardcheck_core::Dtype;

use super::helpers::{merge_and_split, merge_split_and_reshard, w};
use crate::layout::Placement::Replicate;
use crate::layout::{boxes, chunk, mesh, mesh_1d, only, rule, single, sizes, split};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;
use crate::variations;

pub(super) fn edges() -> Vec<Recipe> {
    let square = [("dp", 2), ("tp", 2)];
    let nothing = [tensor("a", [0, 3]), tensor("b", [5, 0]), tensor("w", [2])];
    let with_step = [tensor("w", [4, 2]), tensor("step", []).buffer()];
    [
        vec![
            case(
                "scalar",
                "Copies a scalar that is not zero, keeping its shape [].",
                w([]),
                single(),
            ),
            case(
                "scalar-on-later-rank",
                "Has a scalar that only the second rank holds.",
                with_step.clone(),
                mesh_1d(2, chunk(0)).place("step", only(1)),
            ),
            case(
                "scalar-and-one-element",
                "Has shapes [], [1] and [1, 1], which must stay apart.",
                [tensor("a", []), tensor("b", [1]), tensor("c", [1, 1])],
                single(),
            ),
            case(
                "zero-size-vector",
                "Has only a tensor of no elements.",
                w([0]),
                single(),
            ),
            case(
                "zero-size-different-shapes",
                "Has empty tensors of shapes [0, 3] and [5, 0], which are not one tensor.",
                nothing.clone(),
                single(),
            ),
            case(
                "zero-size-different-dtypes",
                "Has empty tensors of one shape and two dtypes.",
                [
                    tensor("a", [0]),
                    tensor("b", [0]).of(Dtype::Float16),
                    tensor("w", [2]),
                ],
                single(),
            ),
            case(
                "zero-size-replicated",
                "Replicates empty tensors.",
                nothing,
                mesh_1d(2, Replicate),
            )
            .to(mesh_1d(2, Replicate)),
            case(
                "zero-size-padded",
                "Stores an empty tensor as nothing but padding.",
                w([0, 2]),
                mesh_1d(1, rule([Replicate]).pad([1, 0], [1, 0])),
            )
            .to(mesh_1d(1, rule([Replicate]).pad([0, 0], [3, 1]))),
            case(
                "buffers",
                "Has buffers beside a parameter, one sharded and one of integers.",
                [
                    tensor("weight", [4]),
                    tensor("running_var", [4]).buffer(),
                    tensor("num_batches_tracked", []).of(Dtype::Int64).buffer(),
                ],
                mesh_1d(2, chunk(0)),
            ),
            case(
                "only-a-buffer",
                "Reshards a buffer with no parameter beside it.",
                [tensor("mask", [6]).buffer()],
                mesh_1d(2, chunk(0)),
            )
            .to(mesh_1d(3, chunk(0))),
            case(
                "axes-eight",
                "Reshards a tensor of eight axes.",
                w([2, 1, 2, 1, 2, 1, 2, 3]),
                mesh_1d(2, chunk(6)),
            )
            .to(mesh_1d(3, chunk(7))),
        ],
        merge_split_and_reshard(
            "scalar-beside-shards",
            "a replicated scalar beside a sharded matrix",
            &with_step,
            mesh_1d(2, chunk(0)),
            mesh_1d(4, chunk(0)),
        ),
        merge_and_split(
            "zero-size-sharded",
            "shards of an empty tensor's other axis",
            &w([4, 0]),
            mesh_1d(2, chunk(0)),
        ),
        merge_and_split(
            "zero-size-middle-axis",
            "a tensor whose middle axis is empty, beside a real one",
            &[tensor("a", [2, 0, 4]), tensor("w", [4])],
            mesh_1d(2, chunk(0)).place("a", chunk(2)),
        ),
        merge_split_and_reshard(
            "unit-axes",
            "a tensor with axes of length 1, which must not be squeezed",
            &w([1, 6, 1]),
            mesh_1d(2, chunk(1)),
            mesh_1d(3, chunk(1)),
        ),
        merge_and_split(
            "one-row-each",
            "shards of one row",
            &w([3, 2]),
            mesh_1d(3, chunk(0)),
        ),
        merge_and_split(
            "one-column-each",
            "shards of one column",
            &w([2, 3]),
            mesh_1d(3, chunk(1)),
        ),
        merge_and_split(
            "one-element-two-ranks",
            "one element over two ranks",
            &w([1]),
            mesh_1d(2, chunk(0)),
        ),
        merge_split_and_reshard(
            "axes-four",
            "a 4-d tensor cut on two inner axes",
            &w([2, 3, 4, 2]),
            mesh(square, [chunk(1), chunk(2)]),
            mesh_1d(2, chunk(3)),
        ),
        merge_split_and_reshard(
            "axes-five",
            "a 5-d tensor cut on its first and last axes",
            &w([2, 2, 3, 2, 3]),
            mesh(square, [chunk(0), chunk(4)]),
            mesh(square, [chunk(3), chunk(1)]),
        ),
    ]
    .concat()
}

pub(super) fn by_size() -> Vec<Recipe> {
    let bytes = |shape: &[u64]| [tensor("w", shape).of(Dtype::Uint8)];
    let many: Vec<_> = (0..70)
        .map(|number| tensor(format!("t{number}"), [1]))
        .collect();
    let in_files = |recipes: Vec<Recipe>| {
        recipes
            .into_iter()
            .map(|recipe| recipe.with(variations::unpadded_file_numbers))
            .collect()
    };
    [
        in_files(merge_split_and_reshard(
            "ranks-12",
            "12 ranks whose file numbers are not padded, so 10 sorts before 2",
            &w([12]),
            mesh_1d(12, chunk(0)),
            mesh_1d(11, split(0)),
        )),
        vec![
            case(
                "ranks-101-merge",
                "Merges 101 ranks whose file numbers have two digits, so 100 sorts before 11.",
                w([101]),
                mesh_1d(101, chunk(0)),
            )
            .with(|draft| {
                variations::name_files(draft, |rank| format!("rank-{rank:02}.safetensors"))
            }),
            case(
                "ranks-101-split",
                "Splits into 101 ranks whose file numbers have two digits.",
                w([101]),
                single(),
            )
            .to(mesh_1d(101, chunk(0)))
            .with(|draft| {
                variations::name_target_files(draft, |rank| format!("rank-{rank:02}.safetensors"))
            }),
            case(
                "ranks-12-replicated-grid",
                "Moves a grid of 12 ranks to 12 that are partly replicas.",
                w([6, 4]),
                mesh([("dp", 3), ("tp", 4)], [chunk(0), chunk(1)]),
            )
            .to(mesh([("dp", 4), ("tp", 3)], [Replicate, chunk(0)])),
            case(
                "boxes-twelve-on-one-rank",
                "Merges 12 boxes of one rank, whose ids and keys sort badly as text.",
                w([12]),
                boxes(1).of_w((0..12).map(|at| (0, [at], [1]))),
            ),
            case(
                "tensors-70",
                "Has 70 tensors in one file, and a header of over 4 KiB.",
                many,
                single(),
            ),
            case(
                "offsets-past-255",
                "Has offsets and extents that do not fit in a byte.",
                w([2, 600]),
                mesh_1d(2, chunk(1)),
            )
            .to(mesh_1d(3, chunk(1))),
            case(
                "offsets-past-65535",
                "Has offsets and extents that do not fit in 16 bits.",
                bytes(&[66_001]),
                mesh_1d(2, sizes(0, [65_600, 401])),
            )
            .to(mesh_1d(2, sizes(0, [300, 65_701]))),
            case(
                "payload-past-64-kib",
                "Moves padded column shards of over 64 KiB to transposed rows, in \
                 sizes that fill no buffer evenly.",
                w([131, 129]),
                mesh_1d(2, rule([sizes(1, [126, 3])]).pad([0, 1], [1, 0])),
            )
            .to(mesh_1d(2, rule([sizes(0, [2, 129])]).permute([1, 0]))),
            case(
                "payload-past-1-mib",
                "Merges a shard of over 1 MiB, more than most copy \
                 buffers, into a target of over 4 MiB.",
                w([263_001]),
                mesh_1d(2, sizes(0, [262_990, 11])),
            )
            .to(mesh_1d(1, rule([Replicate]).pad([800_000], [3]))),
        ],
    ]
    .concat()
}
