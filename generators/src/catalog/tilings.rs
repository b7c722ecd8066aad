//! Recipes for tilings that form no grid.

use super::helpers::{merge_and_split, merge_split_and_reshard, w};
use crate::layout::{Boxes, boxes, chunk, mesh, mesh_1d};
use crate::recipe::{Recipe, case};

/// Returns four boxes around a fifth in a 5 x 5 matrix, which no straight cut separates.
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
        merge_split_and_reshard(
            "pinwheel",
            "a pinwheel, which no straight cut divides",
            &w([5, 5]),
            pinwheel(),
            bricks.clone(),
        ),
        merge_and_split(
            "bricks",
            "rows of bricks whose joints do not line up",
            &w([5, 5]),
            bricks,
        ),
        merge_and_split(
            "corner-3d",
            "boxes of a 3-d tensor that form no grid",
            &w([3, 3, 4]),
            corner,
        ),
        merge_and_split(
            "two-boxes-one-rank",
            "two boxes that one rank holds",
            &w([2]),
            boxes(1).of_w([(0, [0], [1]), (0, [1], [1])]),
        ),
        merge_and_split(
            "cyclic-rows",
            "rows dealt to ranks in turn",
            &w([5, 2]),
            cyclic,
        ),
        merge_and_split(
            "ranks-in-reverse",
            "equal shards of which rank 0 holds the last",
            &w([6]),
            boxes(3).of_w([(0, [4], [2]), (1, [2], [2]), (2, [0], [2])]),
        ),
        merge_and_split(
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
                mesh_1d(2, chunk(0)),
            )
            .to(boxes(2).of_w([(0, [0, 0], [4, 2]), (1, [3, 0], [3, 2])])),
            case(
                "target-same-offset-other-extent",
                "Writes a whole tensor on one rank and its first half on another.",
                w([4, 2]),
                mesh_1d(2, chunk(1)),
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
