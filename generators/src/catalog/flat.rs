//! Recipes for the flat buffers of ZeRO stages 1 to 3 and of FSDP1.

use reshardcheck_core::Dtype;

use super::helpers::{merge_and_split, merge_split_and_reshard};
use crate::layout::Scheme::{Fsdp1, Zero1, Zero2, Zero3};
use crate::layout::{chunk, flat, mesh, mesh_1d};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;

pub(super) fn recipes() -> Vec<Recipe> {
    let two = [tensor("a", [3, 3]), tensor("b", [4])];
    let five = [tensor("w", [5])];
    let unsorted = [tensor("z", [3]), tensor("a", [3]), tensor("m", [2, 2])];
    let with_extras = [
        tensor("w", [3, 2]),
        tensor("frozen", [2]),
        tensor("running_mean", [2]).buffer(),
    ];
    let tied = [
        tensor("embed", [3, 2]),
        tensor("norm", [3]),
        tensor("head", [3, 2]).tied_to("embed"),
    ];
    let with_scalar = [tensor("a", [3]), tensor("gain", []), tensor("b", [2])];
    let with_nothing = [
        tensor("a", [3]),
        tensor("nothing", [0, 2]),
        tensor("b", [2]),
    ];
    let mut recipes = [
        merge_split_and_reshard(
            "zero2",
            "a ZeRO-2 buffer whose partitions end in mid-row",
            &two,
            flat(Zero2, 3),
            flat(Zero2, 2),
        ),
        merge_split_and_reshard(
            "zero3",
            "ZeRO-3 buffers, where each parameter is padded by itself",
            &two,
            flat(Zero3, 2),
            flat(Zero3, 3),
        ),
        merge_split_and_reshard(
            "fsdp1",
            "an FSDP1 flat parameter, padded at its end",
            &two,
            flat(Fsdp1, 3),
            flat(Fsdp1, 2),
        ),
        merge_and_split(
            "zero1-125-over-3",
            "a ZeRO-1 buffer of 125 elements cut 42, 42, 41",
            &[tensor("a", [10, 10]), tensor("b", [25])],
            flat(Zero1, 3),
        ),
        merge_split_and_reshard(
            "zero2-aligned",
            "a ZeRO-2 buffer with alignment padding between parameters",
            &two,
            flat(Zero2, 2).aligned(4),
            flat(Zero2, 3).aligned(8),
        ),
        merge_split_and_reshard(
            "fsdp1-aligned",
            "an FSDP1 flat parameter whose members start on 16 bytes",
            &unsorted,
            flat(Fsdp1, 2).aligned(4),
            flat(Fsdp1, 5).aligned(4),
        ),
        merge_and_split(
            "zero2-empty-partition",
            "a ZeRO-2 buffer of which the last rank holds nothing",
            &five,
            flat(Zero2, 4),
        ),
        merge_and_split(
            "zero3-padding-spans-ranks",
            "5 values padded to 8 over 4 ZeRO-3 ranks",
            &five,
            flat(Zero3, 4),
        ),
        merge_and_split(
            "fsdp1-padding-spans-ranks",
            "5 values padded to 8 over 4 FSDP1 ranks",
            &five,
            flat(Fsdp1, 4),
        ),
        merge_and_split(
            "fsdp1-five-boxes",
            "a flat range of a 3-d tensor that takes five boxes",
            &[tensor("w", [7, 3, 3])],
            flat(Fsdp1, 3).aligned(66),
        ),
        vec![
            case(
                "zero3-vector",
                "Merges 5 values from 3 ZeRO-3 ranks.",
                five,
                flat(Zero3, 3),
            ),
            case(
                "zero2-to-zero3",
                "Moves from ZeRO-2 to ZeRO-3 on as many ranks.",
                two.clone(),
                flat(Zero2, 2),
            )
            .to(flat(Zero3, 2)),
            case(
                "zero3-to-columns",
                "Moves from ZeRO-3 to column shards.",
                two.clone(),
                flat(Zero3, 2),
            )
            .to(mesh_1d(3, chunk(1))),
            case(
                "grid-to-fsdp1",
                "Moves from a grid to an FSDP1 flat parameter.",
                [tensor("w", [4, 5])],
                mesh([("dp", 2), ("tp", 2)], [chunk(0), chunk(1)]),
            )
            .to(flat(Fsdp1, 3)),
            case(
                "zero2-group-per-dtype",
                "Reshards flat groups of 2-byte and 8-byte elements.",
                [
                    tensor("a", [5]).of(Dtype::Bfloat16),
                    tensor("b", [2]).of(Dtype::Bfloat16),
                    tensor("c", [3]).of(Dtype::Float64),
                    tensor("d", [2]).of(Dtype::Float64),
                ],
                flat(Zero2, 2),
            )
            .to(flat(Zero3, 2)),
            case(
                "zero3-eleven-ranks",
                "Merges ZeRO-3 buffers of 11 ranks, whose files sort badly as text.",
                [tensor("w", [21])],
                flat(Zero3, 11),
            ),
            case(
                "zero1-frozen-and-buffer",
                "Merges ZeRO-1 with a frozen parameter and a buffer outside the flat buffer.",
                with_extras.clone(),
                flat(Zero1, 2).group(["w"]),
            ),
        ],
    ]
    .concat();
    for (name, scheme) in [("zero2", Zero2), ("zero3", Zero3)] {
        let mut add = |id: &str, what: &str, tensors: &[_], layout| {
            recipes.push(case(
                format!("{name}-{id}"),
                format!("Merges a flat buffer {what}."),
                tensors,
                layout,
            ))
        };
        add("one-rank", "of one rank", &two, flat(scheme, 1));
        add(
            "even",
            "that needs no padding",
            &[tensor("a", [4, 2]), tensor("b", [4])],
            flat(scheme, 2),
        );
        add(
            "order-not-by-name",
            "whose parameters are not in the order of their names",
            &unsorted,
            flat(scheme, 2),
        );
        add(
            "two-groups",
            "for each of two parameter groups",
            &unsorted,
            flat(scheme, 2).group(["z", "m"]).group(["a"]),
        );
        add(
            "frozen-and-buffer",
            "that leaves out a frozen parameter and a buffer",
            &with_extras,
            flat(scheme, 2).group(["w"]),
        );
        add(
            "tied",
            "that holds a tied tensor once",
            &tied,
            flat(scheme, 2).alias("head", "embed"),
        );
        add(
            "scalar",
            "with a scalar between two vectors",
            &with_scalar,
            flat(scheme, 2),
        );
        add(
            "zero-size",
            "with a parameter of no elements",
            &with_nothing,
            flat(scheme, 2),
        );
    }
    recipes
}
