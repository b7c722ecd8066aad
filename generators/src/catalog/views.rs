//! Recipes whose payloads are not simply their regions in row-major order.

use reshardcheck_core::Dtype;

use super::helpers::{merge_and_split, merge_split_and_reshard, w};
use crate::layout::Placement::Replicate;
use crate::layout::{chunk, mesh, mesh_1d, rule, single, strided};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;
use crate::values::Values;
use crate::variations::{Variation, view_source, view_target};
use crate::views::{
    broadcast_view, column_major_view, loose_unit_stride_view, offset_view, stepped_view,
    window_view,
};

pub(super) fn recipes() -> Vec<Recipe> {
    let transposed = |ranks, dim| mesh_1d(ranks, rule([chunk(dim)]).permute([1, 0]));
    let padded = |ranks| mesh_1d(ranks, rule([chunk(0)]).pad([1, 2], [0, 1]));
    let mut recipes = [
        merge_split_and_reshard(
            "transposed",
            "uneven shards stored transposed",
            &w([5, 4]),
            transposed(2, 0),
            transposed(3, 1),
        ),
        merge_and_split(
            "transposed-square",
            "square shards stored transposed, which their shape does not show",
            &w([6, 3]),
            transposed(2, 0),
        ),
        merge_and_split(
            "transposed-whole",
            "a whole square matrix stored transposed",
            &w([3, 3]),
            transposed(1, 0),
        ),
        merge_and_split(
            "transposed-padded",
            "padded shards stored transposed",
            &w([4, 3]),
            mesh_1d(2, rule([chunk(0)]).pad([1, 2], [0, 1]).permute([1, 0])),
        ),
        merge_and_split(
            "transposed-strided",
            "strided shards stored transposed",
            &w([8, 2]),
            mesh_1d(2, rule([strided(0, 2)]).permute([1, 0])),
        ),
        merge_and_split(
            "transposed-replicated",
            "replicated shards stored transposed",
            &w([4, 3]),
            mesh(
                [("dp", 2), ("tp", 2)],
                rule([Replicate, chunk(0)]).permute([1, 0]),
            ),
        ),
        merge_and_split(
            "permuted-cube",
            "cubes stored in an order of axes that is not its own inverse",
            &w([4, 2, 2]),
            mesh_1d(2, rule([chunk(0)]).permute([1, 2, 0])),
        ),
        merge_and_split(
            "channels-last",
            "convolution weights stored channels-last",
            &w([4, 3, 2, 2]),
            mesh_1d(2, rule([chunk(0)]).permute([0, 2, 3, 1])),
        ),
        vec![
            case(
                "transposed-to-plain",
                "Drops a transpose and keeps the boxes and local shapes.",
                w([6, 3]),
                transposed(2, 0),
            )
            .to(mesh_1d(2, chunk(0))),
            case(
                "view-broadcast",
                "Reads a row that a stride of 0 repeats.",
                [tensor("w", [4, 3]).holding(Values::Repeat(vec![
                    0x42c8_0001,
                    0x42ca_0003,
                    0x42cc_0005,
                ]))],
                mesh_1d(2, chunk(1)),
            )
            .with(|draft| view_source(draft, broadcast_view)),
            case(
                "view-scalar",
                "Moves a scalar between the middles of two flat payloads.",
                w([]),
                single(),
            )
            .to(single())
            .with(|draft| {
                view_source(draft, offset_view);
                view_target(draft, offset_view)
            }),
            case(
                "view-with-padding",
                "Has padding inside a view's local shape, on both sides.",
                w([4, 2]),
                padded(2),
            )
            .to(padded(3))
            .with(|draft| {
                view_source(draft, window_view);
                view_target(draft, offset_view)
            }),
            case(
                "view-of-empty-box",
                "Has an empty box with a view, whose payload is all padding.",
                w([1, 2]),
                mesh_1d(2, chunk(0)),
            )
            .to(mesh_1d(3, chunk(0)))
            .with(|draft| {
                view_source(draft, offset_view);
                view_target(draft, window_view)
            }),
            case(
                "view-element-widths",
                "Has view offsets and strides in elements of 1, 2 and 8 bytes.",
                [
                    tensor("a", [4, 2]).of(Dtype::Uint8),
                    tensor("b", [4, 2]).of(Dtype::Bfloat16),
                    tensor("c", [4, 2]).of(Dtype::Complex64),
                ],
                mesh_1d(2, chunk(0)),
            )
            .to(mesh_1d(2, chunk(1)))
            .with(|draft| {
                view_source(draft, stepped_view);
                view_target(draft, window_view)
            }),
        ],
    ]
    .concat();
    let kinds: [(&str, &str, &[u64], Variation, Variation); 5] = [
        (
            "offset",
            "starts three elements into a flat payload",
            &[4, 3],
            |draft| view_source(draft, offset_view),
            |draft| view_target(draft, offset_view),
        ),
        (
            "stepped",
            "takes every other stored element",
            &[4, 3],
            |draft| view_source(draft, stepped_view),
            |draft| view_target(draft, stepped_view),
        ),
        (
            "window",
            "is the middle of a larger matrix",
            &[4, 3],
            |draft| view_source(draft, window_view),
            |draft| view_target(draft, window_view),
        ),
        (
            "column-major",
            "is column-major in a payload of the local shape",
            &[4, 3],
            |draft| view_source(draft, column_major_view),
            |draft| view_target(draft, column_major_view),
        ),
        (
            "unit-axis-stride",
            "has a huge stride on an axis of length 1",
            &[2, 3],
            |draft| view_source(draft, loose_unit_stride_view),
            |draft| view_target(draft, loose_unit_stride_view),
        ),
    ];
    for (id, what, shape, of_source, of_target) in kinds {
        recipes.push(
            case(
                format!("view-{id}-merge"),
                format!("Reads through a view that {what}."),
                w(shape),
                mesh_1d(2, chunk(0)),
            )
            .with(of_source),
        );
        recipes.push(
            case(
                format!("view-{id}-split"),
                format!("Writes through a view that {what}."),
                w(shape),
                single(),
            )
            .to(mesh_1d(2, chunk(0)))
            .with(of_target),
        );
    }
    recipes
}
