//! Recipes for tensors that are cut over a mesh of several axes.

use super::helpers::{merge_and_split, merge_split_and_reshard, w};
use crate::layout::Placement::Replicate;
use crate::layout::{chunk, mesh, mesh_1d, only, strided};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;

pub(super) fn meshes() -> Vec<Recipe> {
    let square = [("dp", 2), ("tp", 2)];
    let wide = [("dp", 2), ("tp", 3)];
    let cube = [("pp", 2), ("dp", 2), ("tp", 2)];
    [
        merge_split_and_reshard(
            "mesh2-grid",
            "an even 2 x 2 grid",
            &w([4, 6]),
            mesh(square, [chunk(0), chunk(1)]),
            mesh(wide, [chunk(0), chunk(1)]),
        ),
        merge_split_and_reshard(
            "mesh2-grid-uneven",
            "an uneven 2 x 3 grid",
            &w([5, 7]),
            mesh(wide, [chunk(0), chunk(1)]),
            mesh(square, [chunk(1), chunk(0)]),
        ),
        merge_and_split(
            "mesh2-grid-column-major",
            "a square grid whose first mesh axis cuts columns",
            &w([4, 4]),
            mesh(square, [chunk(1), chunk(0)]),
        ),
        merge_and_split(
            "mesh2-grid-with-empties",
            "a grid whose last column of shards is empty",
            &w([3, 2]),
            mesh(wide, [chunk(0), chunk(1)]),
        ),
        merge_split_and_reshard(
            "mesh2-replicate-shard",
            "shards replicated over the outer mesh axis",
            &w([4, 3]),
            mesh(square, [Replicate, chunk(0)]),
            mesh(wide, [chunk(0), Replicate]),
        ),
        merge_and_split(
            "mesh2-shard-replicate",
            "uneven shards replicated over the inner mesh axis",
            &w([2, 5]),
            mesh(square, [chunk(1), Replicate]),
        ),
        merge_and_split(
            "mesh2-nested",
            "one axis cut twice, 2, 1, 2, 1, which is not one cut into four",
            &w([6]),
            mesh(square, [chunk(0), chunk(0)]),
        ),
        merge_split_and_reshard(
            "mesh2-strided-under-tp",
            "FSDP under TP, where the ranks hold pieces 0, 2, 1, 3",
            &w([4, 2]),
            mesh(square, [strided(0, 2), chunk(0)]),
            mesh_1d(4, chunk(0)),
        ),
        merge_and_split(
            "mesh2-strided-under-tp-uneven",
            "FSDP under TP with 6 rows, cut 2, 2, 1, 1",
            &w([6, 2]),
            mesh(square, [strided(0, 2), chunk(0)]),
        ),
        merge_split_and_reshard(
            "strided-alone",
            "a lone strided shard, which gives each rank two boxes",
            &w([4]),
            mesh_1d(2, strided(0, 2)),
            mesh_1d(4, chunk(0)),
        ),
        merge_split_and_reshard(
            "strided-rows",
            "three strides of rows",
            &w([12, 2]),
            mesh_1d(2, strided(0, 3)),
            mesh_1d(3, strided(0, 2)),
        ),
        merge_and_split(
            "strided-columns",
            "strided columns, whose boxes interleave in storage",
            &w([3, 8]),
            mesh_1d(2, strided(1, 2)),
        ),
        merge_and_split(
            "strided-uneven",
            "strides of unequal length",
            &w([7]),
            mesh_1d(2, strided(0, 2)),
        ),
        merge_split_and_reshard(
            "mesh3-cube",
            "a 2 x 2 x 2 grid",
            &w([4, 2, 6]),
            mesh(cube, [chunk(0), chunk(1), chunk(2)]),
            mesh(square, [chunk(2), chunk(0)]),
        ),
        merge_and_split(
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
                mesh_1d(2, chunk(0)),
            )
            .to(mesh_1d(2, strided(0, 2))),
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
