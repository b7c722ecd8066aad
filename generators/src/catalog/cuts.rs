//! Plain boxes: one cut, meshes of cuts, and tilings that form no grid.

use super::ways::{both_ways, three_ways, w};
use crate::draft::Draft;
use crate::layout::Placement::Replicate;
use crate::layout::{Boxes, boxes, chunk, line, mesh, only, sizes, split, strided};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;

pub(super) fn lines() -> Vec<Recipe> {
    let mixed = [
        tensor("rows", [4, 6]),
        tensor("columns", [4, 6]),
        tensor("bias", [4]),
    ];
    [
        vec![
            public_case(),
            case(
                "single-rank",
                "Copies one whole tensor: the least that a backend can do.",
                w([3, 2]),
                line(1, Replicate),
            ),
            case(
                "rows-to-columns",
                "Moves a square matrix from rows to columns on as many ranks, \
                 where copying files looks right.",
                w([4, 4]),
                line(2, chunk(0)),
            )
            .to(line(2, chunk(1))),
            case(
                "columns-to-rows",
                "Moves a matrix from 3 column shards to 2 row shards.",
                w([4, 6]),
                line(3, chunk(1)),
            )
            .to(line(2, chunk(0))),
            case(
                "same-layout",
                "Leaves a layout as it is.",
                w([6, 2]),
                line(3, chunk(0)),
            )
            .to(line(3, chunk(0))),
            case(
                "chunk-to-tensor-split",
                "Moves between two cuts of 10 over 4 that agree on the first two ranks only.",
                w([10]),
                line(4, chunk(0)),
            )
            .to(line(4, split(0))),
            case(
                "halve-ranks",
                "Joins neighbouring shards in pairs.",
                w([8, 2]),
                line(4, chunk(0)),
            )
            .to(line(2, chunk(0))),
            case(
                "double-ranks",
                "Cuts each shard in two.",
                w([8, 2]),
                line(2, chunk(0)),
            )
            .to(line(4, chunk(0))),
            case(
                "target-spans-four-sources",
                "Fills one target shard from parts of four source shards.",
                w([10, 2]),
                line(5, chunk(0)),
            )
            .to(line(3, sizes(0, [1, 6, 3]))),
            case(
                "axis-differs-by-tensor",
                "Merges tensors that are cut on different axes.",
                mixed.clone(),
                line(2, chunk(0)).place("columns", chunk(1)),
            ),
            case(
                "axis-differs-by-tensor-reshard",
                "Swaps the cut axes of two tensors of one shape.",
                mixed,
                line(2, chunk(0)).place("columns", chunk(1)),
            )
            .to(line(2, chunk(0)).place("rows", chunk(1))),
            case(
                "cut-differs-by-tensor",
                "Merges two tensors of one shape whose shards have different sizes.",
                [tensor("a", [6]), tensor("b", [6])],
                line(2, sizes(0, [4, 2])).place("b", sizes(0, [1, 5])),
            ),
            case(
                "pair-on-two-ranks",
                "Merges two elements from two ranks.",
                w([2]),
                line(2, chunk(0)),
            ),
        ],
        three_ways(
            "chunk-even",
            "equal row shards",
            &w([4, 3]),
            line(2, chunk(0)),
            line(4, chunk(0)),
        ),
        three_ways(
            "chunk-uneven",
            "torch.chunk's 3, 3, 1, where floor strides misplace rows",
            &w([7, 2]),
            line(3, chunk(0)),
            line(2, chunk(0)),
        ),
        three_ways(
            "chunk-vector",
            "a vector of 5 cut 3 + 2, whose length is no multiple of its first shard",
            &w([5]),
            line(2, chunk(0)),
            line(3, chunk(0)),
        ),
        three_ways(
            "chunk-columns",
            "column shards of a square matrix, where a wrong axis keeps the shape",
            &w([6, 6]),
            line(2, chunk(1)),
            line(3, chunk(1)),
        ),
        three_ways(
            "chunk-columns-uneven",
            "column shards of unequal width",
            &w([3, 7]),
            line(3, chunk(1)),
            line(2, chunk(1)),
        ),
        both_ways(
            "chunk-middle-axis",
            "shards of the middle axis of a cube",
            &w([4, 4, 4]),
            line(2, chunk(1)),
        ),
        three_ways(
            "chunk-last-axis",
            "uneven shards of the last of three axes",
            &w([2, 3, 5]),
            line(2, chunk(2)),
            line(3, chunk(2)),
        ),
        three_ways(
            "chunk-trailing-empty",
            "6 rows over 4 ranks, the last empty at offset = size",
            &w([6, 2]),
            line(4, chunk(0)),
            line(5, chunk(0)),
        ),
        both_ways(
            "chunk-more-ranks-than-rows",
            "2 rows over 5 ranks, three of them empty",
            &w([2, 3]),
            line(5, chunk(0)),
        ),
        both_ways(
            "chunk-empty-columns",
            "column shards of which the last is empty",
            &w([3, 2]),
            line(3, chunk(1)),
        ),
        three_ways(
            "tensor-split",
            "tensor_split's 3, 2, 2, which torch.chunk would cut otherwise",
            &w([7, 2]),
            line(3, split(0)),
            line(4, split(0)),
        ),
        three_ways(
            "tensor-split-columns",
            "tensor_split's cut of columns",
            &w([2, 10]),
            line(4, split(1)),
            line(3, split(1)),
        ),
        three_ways(
            "sizes-unequal",
            "shards of 1, 3 and 2, whose offsets follow from no single size",
            &w([6, 2]),
            line(3, sizes(0, [1, 3, 2])),
            line(2, sizes(0, [4, 2])),
        ),
        both_ways(
            "sizes-growing",
            "shards that grow, so the first is not the largest",
            &w([6]),
            line(3, sizes(0, [1, 2, 3])),
        ),
        both_ways(
            "sizes-empty-before-real",
            "sizes 1, 0, 1, 0, where an empty shard comes before a real one at its offset",
            &w([2, 2]),
            line(4, sizes(0, [1, 0, 1, 0])),
        ),
        both_ways(
            "sizes-empty-first",
            "shards of which rank 0's is empty",
            &w([5]),
            line(3, sizes(0, [0, 3, 2])),
        ),
    ]
    .concat()
}

/// The case that the base format's origin publishes, which must come out byte for byte.
fn public_case() -> Recipe {
    fn as_published(draft: &mut Draft) {
        for (rank, fragment) in (0..).zip(&mut draft.case.fragments) {
            fragment.fragment_id = format!("w2-r{rank}");
            fragment.piece.payload_key = fragment.fragment_id.clone();
            fragment
                .piece
                .topology_coordinates
                .push(("tp".to_owned(), rank));
            fragment.evidence_refs = vec![format!("synthetic:{}", fragment.fragment_id)];
        }
        draft.case.topology.source = [("tp".to_owned(), 2.into())].into_iter().collect();
        draft.poison = |_| 0xff;
        draft.labels = Some(vec!["padding".to_owned(), "uneven_1d".to_owned()]);
    }
    let weight = tensor("model.weight", [7])
        .of(reshardcheck_format::Dtype::Int64)
        .holding(crate::values::Values::Count);
    let layout =
        boxes(2)
            .add("model.weight", 0, [0], [3])
            .pad([0], [1])
            .add("model.weight", 1, [3], [4]);
    case(
        "world2-uneven-1d",
        "Merges 3 + 4 integers, with padding between them that must not be kept.",
        [weight],
        layout,
    )
    .with(as_published)
}

pub(super) fn meshes() -> Vec<Recipe> {
    let square = [("dp", 2), ("tp", 2)];
    let wide = [("dp", 2), ("tp", 3)];
    let cube = [("pp", 2), ("dp", 2), ("tp", 2)];
    [
        three_ways(
            "mesh2-grid",
            "an even 2 x 2 grid",
            &w([4, 6]),
            mesh(square, [chunk(0), chunk(1)]),
            mesh(wide, [chunk(0), chunk(1)]),
        ),
        three_ways(
            "mesh2-grid-uneven",
            "an uneven 2 x 3 grid",
            &w([5, 7]),
            mesh(wide, [chunk(0), chunk(1)]),
            mesh(square, [chunk(1), chunk(0)]),
        ),
        both_ways(
            "mesh2-grid-column-major",
            "a square grid whose first mesh axis cuts columns",
            &w([4, 4]),
            mesh(square, [chunk(1), chunk(0)]),
        ),
        both_ways(
            "mesh2-grid-with-empties",
            "a grid whose last column of shards is empty",
            &w([3, 2]),
            mesh(wide, [chunk(0), chunk(1)]),
        ),
        three_ways(
            "mesh2-replicate-shard",
            "shards replicated over the outer mesh axis",
            &w([4, 3]),
            mesh(square, [Replicate, chunk(0)]),
            mesh(wide, [chunk(0), Replicate]),
        ),
        both_ways(
            "mesh2-shard-replicate",
            "uneven shards replicated over the inner mesh axis",
            &w([2, 5]),
            mesh(square, [chunk(1), Replicate]),
        ),
        both_ways(
            "mesh2-nested",
            "one axis cut twice, 2, 1, 2, 1, which is not one cut into four",
            &w([6]),
            mesh(square, [chunk(0), chunk(0)]),
        ),
        three_ways(
            "mesh2-strided-under-tp",
            "FSDP under TP, where the ranks hold pieces 0, 2, 1, 3",
            &w([4, 2]),
            mesh(square, [strided(0, 2), chunk(0)]),
            line(4, chunk(0)),
        ),
        both_ways(
            "mesh2-strided-under-tp-uneven",
            "FSDP under TP with 6 rows, cut 2, 2, 1, 1",
            &w([6, 2]),
            mesh(square, [strided(0, 2), chunk(0)]),
        ),
        three_ways(
            "strided-alone",
            "a lone strided shard, which gives each rank two boxes",
            &w([4]),
            line(2, strided(0, 2)),
            line(4, chunk(0)),
        ),
        three_ways(
            "strided-rows",
            "three strides of rows",
            &w([12, 2]),
            line(2, strided(0, 3)),
            line(3, strided(0, 2)),
        ),
        both_ways(
            "strided-columns",
            "strided columns, whose boxes interleave in storage",
            &w([3, 8]),
            line(2, strided(1, 2)),
        ),
        both_ways(
            "strided-uneven",
            "strides of unequal length",
            &w([7]),
            line(2, strided(0, 2)),
        ),
        three_ways(
            "mesh3-cube",
            "a 2 x 2 x 2 grid",
            &w([4, 2, 6]),
            mesh(cube, [chunk(0), chunk(1), chunk(2)]),
            mesh(square, [chunk(2), chunk(0)]),
        ),
        both_ways(
            "mesh3-replicated-grid",
            "an uneven grid replicated over the middle mesh axis",
            &w([3, 5]),
            mesh(cube, [chunk(0), Replicate, chunk(1)]),
        ),
        vec![
            case(
                "shard-to-strided",
                "Loads plain shards into a lone strided shard.",
                w([4]),
                line(2, chunk(0)),
            )
            .to(line(2, strided(0, 2))),
            case(
                "mesh2-strided-to-inner-shard",
                "Moves a strided shard on the outer mesh axis to a plain one on the inner.",
                w([8]),
                mesh(square, [strided(0, 2), Replicate]),
            )
            .to(mesh(square, [Replicate, chunk(0)])),
            case(
                "mesh2-swap-axes",
                "Swaps the mesh axes of a square grid, so that two \
                 ranks trade equal-shaped shards.",
                w([4, 4]),
                mesh(square, [chunk(0), chunk(1)]),
            )
            .to(mesh(square, [chunk(1), chunk(0)])),
            case(
                "mesh2-nested-to-strided",
                "Changes which mesh axis is the outer cut of one axis.",
                w([8]),
                mesh(square, [chunk(0), chunk(0)]),
            )
            .to(mesh(square, [strided(0, 2), chunk(0)])),
            case(
                "mesh3-hybrid",
                "Moves stages of FSDP under TP to one grid.",
                [tensor("a", [8, 2]), tensor("b", [4, 4])],
                mesh(cube, [only(0), strided(0, 2), chunk(0)])
                    .place("b", [only(1), chunk(0), chunk(1)]),
            )
            .to(mesh(square, [chunk(0), chunk(1)])),
        ],
    ]
    .concat()
}

/// Four boxes around a fifth in a 5 x 5 matrix: no straight cut separates them.
fn pinwheel() -> Boxes {
    boxes(5).of_w([
        (0, [0, 0], [2, 3]),
        (1, [0, 3], [3, 2]),
        (2, [3, 2], [2, 3]),
        (3, [2, 0], [3, 2]),
        (4, [2, 2], [1, 1]),
    ])
}

pub(super) fn tilings() -> Vec<Recipe> {
    let bricks = boxes(4).of_w([
        (0, [0, 0], [2, 2]),
        (1, [0, 2], [2, 3]),
        (2, [2, 0], [3, 4]),
        (3, [2, 4], [3, 1]),
    ]);
    let corner = boxes(4).of_w([
        (0, [0, 0, 0], [1, 2, 2]),
        (1, [0, 0, 2], [3, 2, 2]),
        (2, [0, 2, 0], [3, 1, 4]),
        (3, [1, 0, 0], [2, 2, 2]),
    ]);
    let cyclic = boxes(2).of_w((0..5).map(|row| (row % 2, [row, 0], [1, 2])));
    [
        three_ways(
            "pinwheel",
            "a pinwheel, which no straight cut divides",
            &w([5, 5]),
            pinwheel(),
            bricks.clone(),
        ),
        both_ways(
            "bricks",
            "rows of bricks whose joints do not line up",
            &w([5, 5]),
            bricks,
        ),
        both_ways(
            "corner-3d",
            "boxes of a 3-d tensor that form no grid",
            &w([3, 3, 4]),
            corner,
        ),
        both_ways(
            "two-boxes-one-rank",
            "two boxes that one rank holds",
            &w([2]),
            boxes(1).of_w([(0, [0], [1]), (0, [1], [1])]),
        ),
        both_ways(
            "cyclic-rows",
            "rows dealt to ranks in turn",
            &w([5, 2]),
            cyclic,
        ),
        both_ways(
            "ranks-in-reverse",
            "equal shards of which rank 0 holds the last",
            &w([6]),
            boxes(3).of_w([(0, [4], [2]), (1, [2], [2]), (2, [0], [2])]),
        ),
        both_ways(
            "idle-rank",
            "shards of a world whose first and third ranks have no file",
            &w([4]),
            boxes(4).of_w([(1, [0], [2]), (3, [2], [2])]),
        ),
        vec![
            case(
                "empty-box-inside",
                "Merges with an empty box inside a real one, which is no overlap.",
                w([4, 3]),
                boxes(3).of_w([
                    (0, [0, 0], [3, 3]),
                    (1, [1, 1], [0, 2]),
                    (2, [3, 0], [1, 3]),
                ]),
            ),
            case(
                "empty-box-after-real",
                "Merges with an empty box listed after the real one at its offset.",
                w([4]),
                boxes(3).of_w([(0, [0], [2]), (1, [2], [2]), (2, [2], [0])]),
            ),
            case(
                "target-boxes-overlap",
                "Writes target boxes that share a row, as halos do.",
                w([6, 2]),
                line(2, chunk(0)),
            )
            .to(boxes(2).of_w([(0, [0, 0], [4, 2]), (1, [3, 0], [3, 2])])),
            case(
                "target-same-offset-other-extent",
                "Writes a whole tensor on one rank and its first half on another.",
                w([4, 2]),
                line(2, chunk(1)),
            )
            .to(boxes(2).of_w([(0, [0, 0], [4, 2]), (1, [0, 0], [2, 2])])),
            case(
                "pinwheel-to-grid",
                "Moves a pinwheel to a grid.",
                w([5, 5]),
                pinwheel(),
            )
            .to(mesh([("dp", 2), ("tp", 2)], [chunk(0), chunk(1)])),
        ],
    ]
    .concat()
}
