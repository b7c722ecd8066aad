//! Which fragments DCP's two formats store: they have no padding and no views, and keep a replica once.

use std::collections::{BTreeMap, HashSet};

use reshardcheck_format::{Detail, Piece};

use super::faults::{self, Copies};
use super::source::Source;
use super::{Stop, unsupported};

/// What to do with replicas that disagree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Disagreeing {
    KeepOne,
    KeepAll,
}

/// Each tensor's chunks.
pub(super) fn choose(
    source: &Source,
    disagreeing: Disagreeing,
) -> Result<BTreeMap<&str, Vec<&Piece>>, Stop> {
    let mut tensors = BTreeMap::new();
    for (name, boxes) in faults::tensors(source) {
        let (empty, filled): (Vec<&Piece>, Vec<&Piece>) = boxes
            .iter()
            .flat_map(|copies| kept(source, copies, disagreeing))
            .partition(|piece| piece.is_empty());
        let lost_its_box = |piece: &&Piece| {
            let is_plain = piece.view.is_none() && piece.padding.is_zero();
            !is_plain && source.fault(piece) == Some(Detail::PayloadShapeMismatch)
        };
        if filled.iter().any(lost_its_box) {
            return Err(unsupported(
                "the payload of the wrong shape has padding or a view, which DCP cannot store",
            ));
        }
        // Chunks are known by their offsets, so an empty one gives way to any other there.
        let mut offsets: HashSet<&[u64]> =
            filled.iter().map(|piece| &*piece.element_offset).collect();
        let empty = empty
            .into_iter()
            .filter(|piece| offsets.insert(&piece.element_offset));
        tensors.insert(name, empty.chain(filled).collect());
    }
    Ok(tensors)
}

/// Of equal copies DCP keeps any one. Keeping a damaged one carries the damage over.
fn kept<'a>(source: &Source, copies: &Copies<'a>, disagreeing: Disagreeing) -> Vec<&'a Piece> {
    let mut pieces = copies.iter().map(|copy| &copy.piece);
    if let Some(damaged) = pieces.clone().find(|piece| source.fault(piece).is_some()) {
        vec![damaged]
    } else if disagreeing == Disagreeing::KeepAll && faults::copies_disagree(source, copies) {
        pieces.collect()
    } else {
        pieces.next().into_iter().collect()
    }
}

/// The chunks by the job's file that they come from, in the order of the ranks. Those with elements
/// come last in a file, so that cutting it short reaches them.
pub(super) fn by_file<'a>(tensors: &BTreeMap<&str, Vec<&'a Piece>>) -> Vec<Vec<&'a Piece>> {
    let mut files: BTreeMap<&str, Vec<&Piece>> = BTreeMap::new();
    for piece in tensors.values().flatten() {
        files.entry(&piece.payload_file).or_default().push(piece);
    }
    let mut files: Vec<_> = files.into_values().collect();
    files
        .iter_mut()
        .for_each(|pieces| pieces.sort_by_key(|piece| !piece.is_empty()));
    files.sort_by_key(|pieces| pieces[0].rank());
    files
}

/// The same box twice is one box in DCP's formats, where it looks like a replica and not like an overlap.
pub(super) fn distinct_boxes<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> Vec<&'a Piece> {
    let mut seen = HashSet::new();
    let is_new = |piece: &&'a Piece| {
        !piece.is_empty() && seen.insert((&piece.element_offset, &piece.element_extent))
    };
    pieces.into_iter().filter(is_new).collect()
}
