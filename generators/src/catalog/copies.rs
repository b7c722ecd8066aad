//! Recipes for replicas, which store data more than once, and for ties, which name it more than
//! once.

use reshardcheck_core::Dtype;

use super::helpers::{merge_and_split, merge_split_and_reshard, w};
use crate::draft::Draft;
use crate::layout::Placement::{Replicate, Vocab};
use crate::layout::{Scheme, chunk, flat, mesh, mesh_1d, only, padded, rule, strided};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;
use crate::values::Values;
use crate::variations;

const NAN: u64 = 0x7fc0_0000;

fn in_one_file(draft: &mut Draft) {
    variations::name_files(draft, |_| "rank-00000.safetensors".to_owned());
}

pub(super) fn replicas() -> Vec<Recipe> {
    let holding = |values| [tensor("w", [4]).holding(values)];
    let layer = [tensor("weight", [4, 2]), tensor("norm", [2])];
    let square = [("dp", 2), ("tp", 2)];
    let tall = [("dp", 3), ("tp", 2)];
    let pair = [tensor("a", [4]), tensor("b", [4])];
    [
        merge_split_and_reshard(
            "replicas-whole",
            "a tensor that every rank holds whole",
            &w([2, 2]),
            mesh_1d(2, Replicate),
            mesh_1d(3, Replicate),
        ),
        merge_and_split(
            "replicas-beside-shards",
            "a replicated tensor beside a sharded one",
            &layer,
            mesh_1d(2, chunk(0)).place("norm", Replicate),
        ),
        merge_and_split(
            "replicas-of-uneven-shards",
            "three copies of uneven shards",
            &w([3, 2]),
            mesh(tall, [Replicate, chunk(0)]),
        ),
        merge_and_split(
            "replicas-of-strided-shards",
            "copies of strided shards",
            &w([4]),
            mesh(square, [Replicate, strided(0, 2)]),
        ),
        merge_and_split(
            "replicas-with-empty-shard",
            "copies of shards of which one is empty",
            &w([1, 2]),
            mesh(square, [Replicate, chunk(0)]),
        ),
        vec![
            case(
                "replicas-three",
                "Merges three copies of a vector.",
                w([4]),
                mesh_1d(3, Replicate),
            ),
            case(
                "replicas-five",
                "Merges five copies of a matrix.",
                w([3, 3]),
                mesh_1d(5, Replicate),
            ),
            case(
                "replicas-to-shards",
                "Cuts a replicated tensor on the same ranks.",
                w([4, 2]),
                mesh_1d(2, Replicate),
            )
            .to(mesh_1d(2, chunk(0))),
            case(
                "shards-to-replicas",
                "Gathers shards onto each of the same ranks.",
                w([4, 2]),
                mesh_1d(2, chunk(0)),
            )
            .to(mesh_1d(2, Replicate)),
            case(
                "replicas-nan",
                "Has equal replicas that hold NaN, which is unequal to itself as a number.",
                holding(Values::Except(1..3, NAN)),
                mesh_1d(2, Replicate),
            ),
            case(
                "replicas-nan-first",
                "Has equal replicas that start with NaN.",
                holding(Values::Except(0..1, NAN)),
                mesh_1d(2, Replicate),
            ),
            case(
                "replicas-zero-first",
                "Has equal replicas that start with +0.",
                holding(Values::Except(0..1, 0)),
                mesh_1d(2, Replicate),
            ),
            case(
                "replicas-special-values",
                "Has three replicas of extreme values, which averaging would change.",
                [tensor("w", [24]).holding(Values::Special)],
                mesh_1d(3, Replicate),
            ),
            case(
                "replicas-int64",
                "Has replicas of integers too large for a float64.",
                [tensor("w", [3]).of(Dtype::Int64)],
                mesh_1d(2, Replicate),
            ),
            case(
                "replicas-bfloat16",
                "Has replicas in bfloat16.",
                [tensor("w", [4]).of(Dtype::Bfloat16)],
                mesh_1d(2, Replicate),
            ),
            case(
                "replicas-buffer",
                "Has a replicated buffer beside a parameter.",
                [tensor("weight", [4]), tensor("running_mean", [2]).buffer()],
                mesh_1d(2, chunk(0)).place("running_mean", Replicate),
            ),
            case(
                "replicas-scalar",
                "Has a replicated scalar.",
                w([]),
                mesh_1d(3, Replicate),
            ),
            case(
                "replicas-no-digests",
                "Has replicas with no digests, so only their bytes show that they agree.",
                w([4]),
                mesh_1d(3, Replicate),
            )
            .with(variations::no_digests),
            case(
                "replicas-large",
                "Has replicas larger than a typical buffer.",
                [tensor("w", [16_500])],
                mesh_1d(2, Replicate),
            )
            .with(variations::no_digests),
            case(
                "replicas-group-id-shared",
                "Uses one replica group id for different boxes and tensors.",
                pair.clone(),
                mesh(square, [Replicate, chunk(0)]),
            )
            .with(variations::one_replica_group_id),
            case(
                "replicas-numbered-backwards",
                "Lists member 0 of each replica group last.",
                w([4]),
                mesh(tall, [Replicate, chunk(0)]),
            )
            .with(variations::replica_members_reversed),
            case(
                "replicas-one-stored-tensor",
                "Has replicas that name the same stored tensor.",
                w([3]),
                mesh_1d(2, Replicate),
            )
            .with(in_one_file),
            case(
                "replicas-count-differs-by-tensor",
                "Replicates one tensor four times and another twice.",
                pair,
                mesh(square, [Replicate, Replicate]).place("b", [Replicate, chunk(0)]),
            ),
            case(
                "replicas-of-some-boxes",
                "Replicates one half of a tensor and not the other.",
                w([4]),
                crate::layout::boxes(3).of_w([(0, [0], [2]), (1, [2], [2]), (2, [2], [2])]),
            ),
        ],
    ]
    .concat()
}

pub(super) fn ties() -> Vec<Recipe> {
    let tied = |shape: &[u64]| {
        [
            tensor("embed", shape),
            tensor("head", shape).tied_to("embed"),
        ]
    };
    let holding = |values| {
        [
            tensor("embed", [4]).holding(values),
            tensor("head", [4]).tied_to("embed"),
        ]
    };
    let alias = |original| rule([chunk(0)]).alias_of(original);
    let three = [
        tensor("a", [4]),
        tensor("b", [4]).tied_to("a"),
        tensor("c", [4]).tied_to("a"),
    ];
    let two_groups = [
        tensor("a", [4]),
        tensor("b", [4]),
        tensor("c", [4]).tied_to("a"),
        tensor("d", [4]).tied_to("b"),
    ];
    let late = [
        tensor("z.embed", [4, 2]),
        tensor("a.head", [4, 2]).tied_to("z.embed"),
        tensor("m.other", [4, 2]),
    ];
    let square = [("dp", 2), ("tp", 2)];
    [
        merge_split_and_reshard(
            "tied-across-stages",
            "tied tensors on the first and last pipeline stage",
            &tied(&[3, 2]),
            mesh_1d(2, only(0)).place("head", only(1)),
            mesh_1d(3, only(0)).place("head", only(2)),
        ),
        merge_split_and_reshard(
            "tied-different-cuts",
            "tied tensors that are cut on different axes",
            &tied(&[4, 6]),
            mesh_1d(2, chunk(0)).place("head", chunk(1)),
            mesh_1d(3, chunk(1)).place("head", chunk(0)),
        ),
        merge_split_and_reshard(
            "tied-padded-replicated",
            "tied tensors that are uneven, padded and replicated",
            &tied(&[5, 2]),
            mesh(square, [Replicate, padded(0)]),
            mesh_1d(
                3,
                Vocab {
                    dim: 0,
                    multiple: 2,
                },
            ),
        ),
        vec![
            case(
                "tied-same-cut",
                "Merges two tied tensors, each stored in full.",
                tied(&[4, 2]),
                mesh_1d(2, chunk(0)),
            ),
            case(
                "tied-stored-once",
                "Has two names for one stored copy, and both must be written.",
                tied(&[4, 2]),
                mesh_1d(2, chunk(0)).place("head", alias("embed")),
            ),
            case(
                "tied-stored-once-reshard",
                "Cuts two names for one stored copy in different ways.",
                tied(&[4, 3]),
                mesh_1d(2, chunk(0)).place("head", alias("embed")),
            )
            .to(mesh_1d(3, chunk(0)).place("head", chunk(1))),
            case(
                "tied-original-sorts-last",
                "Has an alias that sorts before the tensor that is stored.",
                late,
                mesh_1d(2, chunk(0)).place("a.head", alias("z.embed")),
            ),
            case(
                "tied-uneven",
                "Merges tied tensors whose shards have different sizes.",
                tied(&[7]),
                mesh_1d(3, chunk(0)).place("head", crate::layout::split(0)),
            ),
            case(
                "tied-sharded-and-replicated",
                "Ties a sharded tensor to a replicated one.",
                tied(&[4]),
                mesh_1d(2, chunk(0)).place("head", Replicate),
            ),
            case(
                "tied-transposed",
                "Ties a tensor to one that is stored transposed.",
                tied(&[4, 4]),
                mesh_1d(2, chunk(0)).place("head", rule([chunk(0)]).permute([1, 0])),
            ),
            case(
                "tied-three",
                "Ties three tensors.",
                three,
                mesh_1d(2, chunk(0)),
            ),
            case(
                "tied-two-groups",
                "Has two tie groups of one shape, which must not be mixed.",
                two_groups,
                mesh_1d(2, chunk(0)),
            ),
            case(
                "tied-scalars",
                "Ties two scalars.",
                tied(&[]),
                mesh_1d(2, only(0)).place("head", only(1)),
            ),
            case(
                "tied-nan",
                "Ties tensors that hold NaN.",
                holding(Values::Except(1..2, NAN)),
                mesh_1d(2, chunk(0)),
            ),
            case(
                "tied-zero-first",
                "Ties tensors that start with +0.",
                holding(Values::Except(0..1, 0)),
                mesh_1d(2, chunk(0)),
            ),
            case(
                "tied-no-digests",
                "Ties tensors that have no digests.",
                tied(&[4]),
                mesh_1d(2, chunk(0)),
            )
            .with(variations::no_digests),
            case(
                "tied-both-in-flat-buffer",
                "Ties two tensors that each have a place in a flat buffer.",
                tied(&[3, 2]),
                flat(Scheme::Zero3, 2),
            ),
            case(
                "untied-embedding-and-head",
                "Has an embedding and a head of one shape that are not tied.",
                [
                    tensor("model.embed_tokens.weight", [4, 2]),
                    tensor("lm_head.weight", [4, 2]),
                ],
                mesh_1d(2, chunk(0)),
            ),
            case(
                "equal-but-untied",
                "Has two tensors with equal values and no tie, and both must be written.",
                [
                    tensor("a", [4]),
                    tensor("b", [4]).holding(Values::SameAs("a".into())),
                ],
                mesh_1d(2, chunk(0)),
            ),
            case(
                "same-bytes-other-shape",
                "Has two tensors with equal bytes in different shapes.",
                [
                    tensor("a", [2, 3]),
                    tensor("b", [3, 2]).holding(Values::SameAs("a".into())),
                ],
                mesh_1d(1, Replicate),
            ),
        ],
    ]
    .concat()
}
