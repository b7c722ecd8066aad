//! Recipes with padding on any side. Padding holds a poison byte in the source, and must be zero in
//! the target.

use super::helpers::{merge_and_split, merge_split_and_reshard, w};
use crate::layout::Placement::{Replicate, Vocab};
use crate::layout::{boxes, chunk, mesh, mesh_1d, padded, rule};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;
use crate::variations;

pub(super) fn recipes() -> Vec<Recipe> {
    let vocab = |ranks, multiple| mesh_1d(ranks, Vocab { dim: 0, multiple });
    let square = [("dp", 2), ("tp", 2)];
    let each_its_own = boxes(3)
        .add("w", 0, [0], [2])
        .pad([2], [0])
        .add("w", 1, [2], [3])
        .add("w", 2, [5], [2])
        .pad([1], [3]);
    [
        merge_split_and_reshard(
            "padding-after",
            "5 rows padded to 6",
            &w([5, 2]),
            mesh_1d(2, padded(0)),
            mesh_1d(4, padded(0)),
        ),
        merge_split_and_reshard(
            "padding-in-each-shard",
            "shards of 3 + 1 rows, whose padded size is not the source's stride",
            &w([6, 2]),
            mesh_1d(2, rule([chunk(0)]).pad([0, 0], [1, 0])),
            mesh_1d(3, rule([chunk(0)]).pad([0, 0], [2, 0])),
        ),
        merge_and_split(
            "padding-before",
            "shards with padding in front",
            &w([4, 2]),
            mesh_1d(2, rule([chunk(0)]).pad([1, 0], [0, 0])),
        ),
        merge_and_split(
            "padding-columns",
            "column shards padded after each row",
            &w([3, 5]),
            mesh_1d(2, padded(1)),
        ),
        merge_and_split(
            "padding-uncut-axis",
            "row shards padded on both sides of the axis that is not cut",
            &w([4, 3]),
            mesh_1d(2, rule([chunk(0)]).pad([0, 2], [0, 1])),
        ),
        merge_split_and_reshard(
            "padding-all-sides",
            "a grid with different padding on each side",
            &w([3, 5]),
            mesh(square, rule([chunk(0), chunk(1)]).pad([1, 2], [2, 1])),
            mesh_1d(2, rule([chunk(1)]).pad([2, 1], [1, 3])),
        ),
        merge_and_split(
            "padding-middle-axis",
            "a 3-d tensor padded on its middle axis only",
            &w([2, 3, 2]),
            mesh_1d(2, rule([chunk(2)]).pad([0, 1, 0], [0, 2, 0])),
        ),
        merge_and_split(
            "padding-differs-by-rank",
            "shards that each have their own padding",
            &w([7]),
            each_its_own,
        ),
        merge_and_split(
            "padding-past-last-rank",
            "5 values padded to 8 over 4 ranks, so one shard is all padding",
            &w([5]),
            mesh_1d(4, padded(0)),
        ),
        merge_and_split(
            "padding-whole-tensor",
            "a tensor that is padded but not cut",
            &w([2, 3]),
            mesh_1d(1, rule([Replicate]).pad([0, 0], [1, 1])),
        ),
        merge_and_split(
            "padding-to-global-shape",
            "shards padded to the shape of the whole tensor",
            &w([4, 2]),
            mesh_1d(2, rule([chunk(0)]).pad([0, 0], [2, 0])),
        ),
        merge_split_and_reshard(
            "padding-replicated",
            "padded, uneven and replicated shards",
            &w([5, 2]),
            mesh(square, [Replicate, padded(0)]),
            mesh([("dp", 2), ("tp", 3)], [Replicate, padded(0)]),
        ),
        merge_split_and_reshard(
            "vocab",
            "a vocabulary whose padding changes with the number of ranks",
            &w([11, 2]),
            vocab(2, 4),
            vocab(3, 4),
        ),
        merge_and_split(
            "vocab-all-padding-shard",
            "a vocabulary of which the last shard is all padding",
            &w([7, 2]),
            vocab(3, 4),
        ),
        merge_split_and_reshard(
            "vocab-bias",
            "a 1-d vocabulary bias",
            &w([7]),
            vocab(2, 2),
            vocab(3, 2),
        ),
        vec![
            case(
                "padding-same-layout",
                "Keeps a padded layout, where copying files would keep the poison.",
                w([5, 2]),
                mesh_1d(2, padded(0)),
            )
            .to(mesh_1d(2, padded(0))),
            case(
                "padding-changes-side",
                "Moves padding from after to before while the local shape stays.",
                w([4]),
                mesh_1d(2, rule([chunk(0)]).pad([0], [1])),
            )
            .to(mesh_1d(2, rule([chunk(0)]).pad([1], [0]))),
            case(
                "padding-declared-but-zero",
                "Declares a padding semantic with no padding.",
                w([4, 2]),
                mesh_1d(2, chunk(0)),
            )
            .to(mesh_1d(2, chunk(1)))
            .with(variations::padding_declared_everywhere),
            case(
                "padding-differs-between-replicas",
                "Has replicas that differ only in their padding bytes, which mean nothing.",
                w([3]),
                mesh_1d(2, rule([Replicate]).pad([1], [1])),
            )
            .with(variations::poison_differs_by_rank),
            case(
                "padding-after-larger-tensor",
                "Pads a small tensor after a larger one, where a reused buffer would show.",
                [tensor("a", [8, 2]), tensor("b", [3, 2])],
                mesh_1d(1, Replicate),
            )
            .to(mesh_1d(2, padded(0)).place("b", rule([chunk(0)]).pad([0, 0], [2, 0]))),
        ],
    ]
    .concat()
}
