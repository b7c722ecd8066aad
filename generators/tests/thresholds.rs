//! Tests that the default run passes every size threshold that fast code may have. For each
//! quantity of a job and each threshold, some case must exceed it and leave a remainder.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use reshardcheck_case::{Case, Suite, by_payload};
use reshardcheck_core::Piece;
use reshardcheck_generators::catalog;

static SOUND: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let recipes = catalog().into_iter();
    let exact = recipes.filter(|recipe| recipe.suite() == Suite::Exact);
    exact.map(|recipe| recipe.outline()).collect()
});

/// A function that measures one quantity in the pieces of a source or a target.
type Quantity = fn(&[Piece]) -> Vec<u64>;

fn each(pieces: &[Piece], measure: impl Fn(&Piece) -> Option<u64>) -> Vec<u64> {
    pieces
        .iter()
        .filter(|piece| !piece.is_empty())
        .filter_map(measure)
        .collect()
}

fn group_sizes<K: Ord>(pieces: &[Piece], key: impl Fn(&Piece) -> K) -> Vec<u64> {
    let mut sizes = BTreeMap::new();
    for piece in pieces {
        *sizes.entry(key(piece)).or_default() += 1;
    }
    sizes.into_values().collect()
}

fn is_transposed(piece: &Piece) -> bool {
    matches!(&piece.view, Some(view) if view.strides.len() == 2 && view.strides[0] < view.strides[1])
}

fn run_of_rows(piece: &Piece) -> Option<u64> {
    let is_one_run =
        piece.view.is_none() && piece.local_shape.get(1..)? == piece.element_extent.get(1..)?;
    is_one_run.then(|| piece.elements())
}

fn padding(piece: &Piece) -> Option<u64> {
    Some(piece.local_shape.iter().product::<u64>() - piece.elements())
}

/// The quantities, each with the power of two that it must exceed. 2^22 elements of float32 are 16
/// MiB.
const QUANTITIES: &[(&str, u32, Quantity)] = &[
    ("elements in one run", 22, |all| each(all, run_of_rows)),
    ("elements of a transposed piece", 22, |all| {
        each(all, |p| is_transposed(p).then(|| p.elements()))
    }),
    ("the shorter side of a transposed piece", 11, |all| {
        each(all, |p| {
            p.element_extent
                .iter()
                .copied()
                .min()
                .filter(|_| is_transposed(p))
        })
    }),
    ("elements in a row of a matrix", 22, |all| {
        each(all, |p| p.element_extent.get(1).copied())
    }),
    ("rows that are stored apart", 19, |all| {
        each(all, |p| {
            (p.element_extent.get(1)? < &p.global_shape[1]).then(|| p.element_extent[0])
        })
    }),
    ("an offset in a tensor", 22, |all| {
        each(all, |p| p.element_offset.iter().copied().max())
    }),
    ("the offset of a view", 22, |all| {
        each(all, |p| Some(p.view.as_ref()?.offset))
    }),
    ("a stride of a view", 16, |all| {
        each(all, |p| p.view.as_ref()?.strides.iter().copied().max())
    }),
    ("elements of padding", 22, |all| each(all, padding)),
    ("files", 10, |all| vec![by_payload(all).len() as u64]),
    ("pieces in a file", 10, |all| {
        group_sizes(all, |p| p.payload_file.clone())
    }),
    ("pieces in a payload", 8, |all| {
        group_sizes(all, |p| (p.payload_file.clone(), p.payload_key.clone()))
    }),
    ("pieces of a tensor", 10, |all| {
        group_sizes(all, |p| p.logical_tensor_id.clone())
    }),
    ("replicas", 8, |all| {
        group_sizes(all, |p| (p.logical_tensor_id.clone(), p.region()))
    }),
    ("tensors", 10, |all| {
        vec![group_sizes(all, |p| p.logical_tensor_id.clone()).len() as u64]
    }),
];

fn assert_every_threshold_is_passed(sides: &[Vec<Piece>]) {
    for &(name, highest, quantity) in QUANTITIES {
        let values: BTreeSet<u64> = sides.iter().flat_map(|pieces| quantity(pieces)).collect();
        for threshold in (5..=highest).map(|power| 1u64 << power) {
            let has_tail = values
                .range(threshold..)
                .any(|value| value % threshold != 0);
            assert!(has_tail, "no case has {name} past {threshold}");
        }
    }
}

#[test]
fn sources_pass_every_threshold() {
    let pieces = |case: &Case| {
        case.fragments
            .iter()
            .map(|fragment| fragment.piece.clone())
            .collect()
    };
    assert_every_threshold_is_passed(&SOUND.iter().map(pieces).collect::<Vec<_>>());
}

#[test]
fn targets_pass_every_threshold() {
    let targets: Vec<_> = SOUND
        .iter()
        .map(|case| case.full_target().fragments)
        .collect();
    assert_every_threshold_is_passed(&targets);
}
