//! Recipes for tensors that are cut along one axis.

use super::helpers::{merge_and_split, merge_split_and_reshard, w};
use crate::draft::Draft;
use crate::layout::Placement::Replicate;
use crate::layout::{boxes, chunk, mesh_1d, sizes, split};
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
                mesh_1d(1, Replicate),
            ),
            case(
                "rows-to-columns",
                "Moves a square matrix from rows to columns on as many ranks, \
                 where copying files looks right.",
                w([4, 4]),
                mesh_1d(2, chunk(0)),
            )
            .to(mesh_1d(2, chunk(1))),
            case(
                "columns-to-rows",
                "Moves a matrix from 3 column shards to 2 row shards.",
                w([4, 6]),
                mesh_1d(3, chunk(1)),
            )
            .to(mesh_1d(2, chunk(0))),
            case(
                "same-layout",
                "Leaves a layout as it is.",
                w([6, 2]),
                mesh_1d(3, chunk(0)),
            )
            .to(mesh_1d(3, chunk(0))),
            case(
                "chunk-to-tensor-split",
                "Moves between two cuts of 10 over 4 that agree on the first two ranks only.",
                w([10]),
                mesh_1d(4, chunk(0)),
            )
            .to(mesh_1d(4, split(0))),
            case(
                "halve-ranks",
                "Joins neighbouring shards in pairs.",
                w([8, 2]),
                mesh_1d(4, chunk(0)),
            )
            .to(mesh_1d(2, chunk(0))),
            case(
                "double-ranks",
                "Cuts each shard in two.",
                w([8, 2]),
                mesh_1d(2, chunk(0)),
            )
            .to(mesh_1d(4, chunk(0))),
            case(
                "target-spans-four-sources",
                "Fills one target shard from parts of four source shards.",
                w([10, 2]),
                mesh_1d(5, chunk(0)),
            )
            .to(mesh_1d(3, sizes(0, [1, 6, 3]))),
            case(
                "axis-differs-by-tensor",
                "Merges tensors that are cut on different axes.",
                mixed.clone(),
                mesh_1d(2, chunk(0)).place("columns", chunk(1)),
            ),
            case(
                "axis-differs-by-tensor-reshard",
                "Swaps the cut axes of two tensors of one shape.",
                mixed,
                mesh_1d(2, chunk(0)).place("columns", chunk(1)),
            )
            .to(mesh_1d(2, chunk(0)).place("rows", chunk(1))),
            case(
                "cut-differs-by-tensor",
                "Merges two tensors of one shape whose shards have different sizes.",
                [tensor("a", [6]), tensor("b", [6])],
                mesh_1d(2, sizes(0, [4, 2])).place("b", sizes(0, [1, 5])),
            ),
            case(
                "pair-on-two-ranks",
                "Merges two elements from two ranks.",
                w([2]),
                mesh_1d(2, chunk(0)),
            ),
        ],
        merge_split_and_reshard(
            "chunk-even",
            "equal row shards",
            &w([4, 3]),
            mesh_1d(2, chunk(0)),
            mesh_1d(4, chunk(0)),
        ),
        merge_split_and_reshard(
            "chunk-uneven",
            "torch.chunk's 3, 3, 1, where floor strides misplace rows",
            &w([7, 2]),
            mesh_1d(3, chunk(0)),
            mesh_1d(2, chunk(0)),
        ),
        merge_split_and_reshard(
            "chunk-vector",
            "a vector of 5 cut 3 + 2, whose length is no multiple of its first shard",
            &w([5]),
            mesh_1d(2, chunk(0)),
            mesh_1d(3, chunk(0)),
        ),
        merge_split_and_reshard(
            "chunk-columns",
            "column shards of a square matrix, where a wrong axis keeps the shape",
            &w([6, 6]),
            mesh_1d(2, chunk(1)),
            mesh_1d(3, chunk(1)),
        ),
        merge_split_and_reshard(
            "chunk-columns-uneven",
            "column shards of unequal width",
            &w([3, 7]),
            mesh_1d(3, chunk(1)),
            mesh_1d(2, chunk(1)),
        ),
        merge_and_split(
            "chunk-middle-axis",
            "shards of the middle axis of a cube",
            &w([4, 4, 4]),
            mesh_1d(2, chunk(1)),
        ),
        merge_split_and_reshard(
            "chunk-last-axis",
            "uneven shards of the last of three axes",
            &w([2, 3, 5]),
            mesh_1d(2, chunk(2)),
            mesh_1d(3, chunk(2)),
        ),
        merge_split_and_reshard(
            "chunk-trailing-empty",
            "6 rows over 4 ranks, the last empty at offset = size",
            &w([6, 2]),
            mesh_1d(4, chunk(0)),
            mesh_1d(5, chunk(0)),
        ),
        merge_and_split(
            "chunk-more-ranks-than-rows",
            "2 rows over 5 ranks, three of them empty",
            &w([2, 3]),
            mesh_1d(5, chunk(0)),
        ),
        merge_and_split(
            "chunk-empty-columns",
            "column shards of which the last is empty",
            &w([3, 2]),
            mesh_1d(3, chunk(1)),
        ),
        merge_split_and_reshard(
            "tensor-split",
            "tensor_split's 3, 2, 2, which torch.chunk would cut otherwise",
            &w([7, 2]),
            mesh_1d(3, split(0)),
            mesh_1d(4, split(0)),
        ),
        merge_split_and_reshard(
            "tensor-split-columns",
            "tensor_split's cut of columns",
            &w([2, 10]),
            mesh_1d(4, split(1)),
            mesh_1d(3, split(1)),
        ),
        merge_split_and_reshard(
            "sizes-unequal",
            "shards of 1, 3 and 2, whose offsets follow from no single size",
            &w([6, 2]),
            mesh_1d(3, sizes(0, [1, 3, 2])),
            mesh_1d(2, sizes(0, [4, 2])),
        ),
        merge_and_split(
            "sizes-growing",
            "shards that grow, so the first is not the largest",
            &w([6]),
            mesh_1d(3, sizes(0, [1, 2, 3])),
        ),
        merge_and_split(
            "sizes-empty-before-real",
            "sizes 1, 0, 1, 0, where an empty shard comes before a real one at its offset",
            &w([2, 2]),
            mesh_1d(4, sizes(0, [1, 0, 1, 0])),
        ),
        merge_and_split(
            "sizes-empty-first",
            "shards of which rank 0's is empty",
            &w([5]),
            mesh_1d(3, sizes(0, [0, 3, 2])),
        ),
    ]
    .concat()
}

/// Returns the case that the authors of the base format published, which must come out byte for
/// byte.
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
        .of(reshardcheck_core::Dtype::Int64)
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
