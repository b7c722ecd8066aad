//! Padding on any side. It is poison in the source and must be zero in the target.

use super::ways::{both_ways, three_ways, w};
use crate::layout::Placement::{Replicate, Vocab};
use crate::layout::{boxes, chunk, line, mesh, padded, rule};
use crate::quirks;
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;

pub(super) fn recipes() -> Vec<Recipe> {
    let vocab = |ranks, multiple| line(ranks, Vocab { dim: 0, multiple });
    let square = [("dp", 2), ("tp", 2)];
    let each_its_own = boxes(3)
        .add("w", 0, [0], [2])
        .pad([2], [0])
        .add("w", 1, [2], [3])
        .add("w", 2, [5], [2])
        .pad([1], [3]);
    [
        three_ways(
            "padding-after",
            "5 rows padded to 6",
            &w([5, 2]),
            line(2, padded(0)),
            line(4, padded(0)),
        ),
        three_ways(
            "padding-in-each-shard",
            "shards of 3 + 1 rows, whose padded size is not the source's stride",
            &w([6, 2]),
            line(2, rule([chunk(0)]).pad([0, 0], [1, 0])),
            line(3, rule([chunk(0)]).pad([0, 0], [2, 0])),
        ),
        both_ways(
            "padding-before",
            "shards with padding in front",
            &w([4, 2]),
            line(2, rule([chunk(0)]).pad([1, 0], [0, 0])),
        ),
        both_ways(
            "padding-columns",
            "column shards padded after each row",
            &w([3, 5]),
            line(2, padded(1)),
        ),
        both_ways(
            "padding-uncut-axis",
            "row shards padded on both sides of the axis that is not cut",
            &w([4, 3]),
            line(2, rule([chunk(0)]).pad([0, 2], [0, 1])),
        ),
        three_ways(
            "padding-all-sides",
            "a grid with different padding on each side",
            &w([3, 5]),
            mesh(square, rule([chunk(0), chunk(1)]).pad([1, 2], [2, 1])),
            line(2, rule([chunk(1)]).pad([2, 1], [1, 3])),
        ),
        both_ways(
            "padding-middle-axis",
            "a 3-d tensor padded on its middle axis only",
            &w([2, 3, 2]),
            line(2, rule([chunk(2)]).pad([0, 1, 0], [0, 2, 0])),
        ),
        both_ways(
            "padding-differs-by-rank",
            "shards that each have their own padding",
            &w([7]),
            each_its_own,
        ),
        both_ways(
            "padding-past-last-rank",
            "5 values padded to 8 over 4 ranks, so one shard is all padding",
            &w([5]),
            line(4, padded(0)),
        ),
        both_ways(
            "padding-whole-tensor",
            "a tensor that is padded but not cut",
            &w([2, 3]),
            line(1, rule([Replicate]).pad([0, 0], [1, 1])),
        ),
        both_ways(
            "padding-to-global-shape",
            "shards padded to the shape of the whole tensor",
            &w([4, 2]),
            line(2, rule([chunk(0)]).pad([0, 0], [2, 0])),
        ),
        three_ways(
            "padding-replicated",
            "padded, uneven and replicated shards",
            &w([5, 2]),
            mesh(square, [Replicate, padded(0)]),
            mesh([("dp", 2), ("tp", 3)], [Replicate, padded(0)]),
        ),
        three_ways(
            "vocab",
            "a vocabulary whose padding changes with the number of ranks",
            &w([11, 2]),
            vocab(2, 4),
            vocab(3, 4),
        ),
        both_ways(
            "vocab-all-padding-shard",
            "a vocabulary of which the last shard is all padding",
            &w([7, 2]),
            vocab(3, 4),
        ),
        three_ways(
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
                line(2, padded(0)),
            )
            .to(line(2, padded(0))),
            case(
                "padding-changes-side",
                "Moves padding from after to before while the local shape stays.",
                w([4]),
                line(2, rule([chunk(0)]).pad([0], [1])),
            )
            .to(line(2, rule([chunk(0)]).pad([1], [0]))),
            case(
                "padding-declared-but-zero",
                "Declares a padding semantic with no padding.",
                w([4, 2]),
                line(2, chunk(0)),
            )
            .to(line(2, chunk(1)))
            .with(quirks::padding_declared_everywhere),
            case(
                "padding-differs-between-replicas",
                "Has replicas that differ only in their padding bytes, which mean nothing.",
                w([3]),
                line(2, rule([Replicate]).pad([1], [1])),
            )
            .with(quirks::poison_differs_by_rank),
            case(
                "padding-after-larger-tensor",
                "Pads a small tensor after a larger one, where a reused buffer would show.",
                [tensor("a", [8, 2]), tensor("b", [3, 2])],
                line(1, Replicate),
            )
            .to(line(2, padded(0)).place("b", rule([chunk(0)]).pad([0, 0], [2, 0]))),
        ],
    ]
    .concat()
}
