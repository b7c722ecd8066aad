//! Recipes with many hard features at once. They cover the pairs of features that the simpler cases
//! leave out.

use reshardcheck_core::{View, element_count};

use crate::layout::Placement::Replicate;
use crate::layout::{Scheme, chunk, flat, mesh, mesh_1d, rule, strided};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;
use crate::variations::view_target;
use crate::views::column_major_view;

fn flat_column_major_view(shape: &[u64]) -> View {
    View {
        payload_shape: vec![element_count(shape).unwrap_or(0)],
        ..column_major_view(shape)
    }
}

pub(super) fn recipes() -> Vec<Recipe> {
    let tied = [tensor("a", [4, 3, 2]), tensor("b", [4, 3, 2]).tied_to("a")];
    let awkward = mesh([("dp", 2), ("tp", 3)], [Replicate, chunk(1)])
        .place("a", rule([strided(0, 2), chunk(2)]).permute([1, 0, 2]));
    let grid = mesh([("dp", 2), ("tp", 2)], [Replicate, chunk(0)])
        .place("a", rule([chunk(1), chunk(2)]).permute([1, 2, 0]));
    vec![
        case(
            "combined-to-permuted-grid",
            "Moves tied, strided, permuted, empty and replicated \
             shards to an uneven permuted grid.",
            tied.clone(),
            awkward.clone(),
        )
        .to(grid.clone()),
        case(
            "combined-to-zero2",
            "Moves tied, strided, permuted, empty and replicated shards \
             to a flat buffer and replicas.",
            tied.clone(),
            awkward,
        )
        .to(flat(Scheme::Zero2, 2).group(["a"])),
        case(
            "combined-zero3-to-permuted-grid",
            "Moves tied tensors from ZeRO-3 buffers to an uneven permuted grid.",
            tied,
            flat(Scheme::Zero3, 3),
        )
        .to(grid),
        case(
            "combined-five-axes",
            "Moves a 5-d tensor from padded to permuted storage, \
             past any fast path for few axes.",
            [tensor("w", [2, 2, 3, 2, 3])],
            mesh_1d(2, rule([chunk(3)]).pad([0, 1, 0, 1, 0], [1, 0, 0, 0, 1])),
        )
        .to(mesh_1d(
            2,
            rule([chunk(2)])
                .pad([1, 0, 0, 0, 1], [0, 0, 0, 1, 0])
                .permute([4, 0, 3, 1, 2]),
        )),
        case(
            "combined-column-major-in-flat-payload",
            "Writes column-major shards into flat payloads.",
            [tensor("w", [4, 3])],
            mesh_1d(3, chunk(1)),
        )
        .to(mesh_1d(2, chunk(0)))
        .with(|draft| view_target(draft, flat_column_major_view)),
    ]
}
