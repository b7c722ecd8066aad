//! Tilings that form no grid.

use super::ways::{both_ways, three_ways, w};
use crate::layout::{Boxes, boxes, chunk, line, mesh};
use crate::recipe::{Recipe, case};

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
