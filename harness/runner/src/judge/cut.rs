//! Checks whether an output in a real format is cut as the target is.

use std::collections::{BTreeSet, HashMap};

use reshardcheck_case::Case;
use reshardcheck_compare::CheckpointReader;
use reshardcheck_core::{Piece, Region};

use super::finding::Finding;
use super::values::Pairing;

/// Finds the first tensor whose regions are not the target's. A backend that is not told the target cannot be
/// blamed for merging.
pub(super) fn compare(
    case: &Case,
    target: &[Piece],
    written: &CheckpointReader,
    pairings: &[Pairing],
    is_target_known: bool,
) -> Option<Finding> {
    let checkpoint = written.checkpoint();
    let stored = |pairing: &Pairing| -> BTreeSet<Region> {
        let chunks = written.chunks_of(pairing.written).iter();
        let regions = chunks.map(|&chunk| checkpoint.chunks[chunk].region.clone());
        regions.filter(|region| !region.is_empty()).collect()
    };
    if !is_target_known && pairings.iter().all(|pairing| stored(pairing).len() <= 1) {
        return None;
    }
    let mut wanted: HashMap<&str, BTreeSet<Region>> = HashMap::new();
    for piece in target.iter().filter(|piece| !piece.is_empty()) {
        wanted
            .entry(&piece.logical_tensor_id)
            .or_default()
            .insert(piece.region());
    }
    pairings.iter().find_map(|pairing| {
        let got = stored(pairing);
        let expected = wanted.get(&*case.oracles[pairing.oracle].logical_tensor_id)?;
        (got != *expected).then(|| Finding::WronglyCut {
            tensor: checkpoint.tensors[pairing.written].name.clone(),
            got: got.into_iter().collect(),
            expected: expected.iter().cloned().collect(),
        })
    })
}

/// Whether each rank has the same regions on both sides, so that there is nothing to do.
pub(super) fn is_source_as_target(case: &Case, target: &[Piece]) -> bool {
    let world_size = case.target.as_ref().map_or(1, |target| target.world_size);
    case.world_size == world_size
        && holdings(case.fragments.iter().map(|fragment| &fragment.piece))
            == holdings(target.iter())
}

fn holdings<'p>(
    pieces: impl Iterator<Item = &'p Piece>,
) -> BTreeSet<(Option<u64>, &'p str, Region)> {
    let holding = |piece: &'p Piece| (piece.rank(), &*piece.logical_tensor_id, piece.region());
    pieces
        .filter(|piece| !piece.is_empty())
        .map(holding)
        .collect()
}
