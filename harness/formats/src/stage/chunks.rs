//! Chooses the fragments that a format stores if it has no padding and no views, and keeps a replica once.

use std::collections::{BTreeMap, HashSet};

use reshardcheck_case::Fragment;
use reshardcheck_core::Piece;

use super::copies::{Replicas, copies_by_tensor};
use super::error::Unfit;
use super::shards::JobShards;

/// The pieces to store, by tensor.
pub(super) type ChunkChoice<'a> = BTreeMap<&'a str, Vec<&'a Piece>>;

/// What to do with replicas that disagree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Disagreeing {
    KeepOne,
    KeepAll,
}

pub(super) fn choose<'a>(
    fragments: &'a [Fragment],
    shards: &JobShards,
    disagreeing: Disagreeing,
) -> Result<ChunkChoice<'a>, Unfit> {
    let mut tensors = BTreeMap::new();
    for (name, regions) in copies_by_tensor(fragments) {
        let (empty, filled): (Vec<&Piece>, Vec<&Piece>) = regions
            .into_iter()
            .flat_map(|copies| kept(copies, shards, disagreeing))
            .partition(|piece| piece.is_empty());
        if filled.iter().any(|piece| shards.has_lost_region(piece)) {
            return Err(Unfit::RegionLost);
        }
        // Chunks are known by their offsets, so an empty one gives way to any other there.
        let mut offsets: HashSet<&[u64]> = filled.iter().map(|it| &*it.element_offset).collect();
        let empty = empty
            .into_iter()
            .filter(|piece| offsets.insert(&piece.element_offset));
        tensors.insert(name, empty.chain(filled).collect());
    }
    Ok(tensors)
}

/// Chooses which replicas to store. Of equal copies any one is kept. Keeping a damaged one carries the damage
/// over.
fn kept<'a>(
    mut copies: Replicas<'a>,
    shards: &JobShards,
    disagreeing: Disagreeing,
) -> Replicas<'a> {
    if let Some(damaged) = copies.iter().find(|piece| shards.fault(piece).is_some()) {
        return vec![damaged];
    }
    if disagreeing == Disagreeing::KeepOne || !shards.is_disputed(copies[0]) {
        copies.truncate(1);
    }
    copies
}

/// Groups the chunks by the job's file that they come from, in the order of the ranks. Those with elements come
/// last in a file, so that cutting it short reaches them.
pub(super) fn by_file<'a>(tensors: &ChunkChoice<'a>) -> Vec<Vec<&'a Piece>> {
    let mut files: BTreeMap<&str, Vec<&Piece>> = BTreeMap::new();
    for piece in tensors.values().flatten() {
        files.entry(&piece.payload_file).or_default().push(piece);
    }
    let mut files: Vec<_> = files.into_values().collect();
    for pieces in &mut files {
        pieces.sort_by_key(|piece| !piece.is_empty());
    }
    files.sort_by_key(|pieces| pieces[0].rank());
    files
}
