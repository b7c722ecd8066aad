//! Works out the features that a source and a target can both have.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::{Piece, Region, element_count, row_major_strides};

use crate::by_payload;

pub(super) fn names_of_true_flags<const N: usize>(
    flags: [(&'static str, bool); N],
) -> Vec<&'static str> {
    let held = flags.into_iter().filter(|&(_, holds)| holds);
    held.map(|(name, _)| name).collect()
}

pub(super) fn features(pieces: &[&Piece], world_size: u64) -> BTreeSet<&'static str> {
    let mut found = BTreeSet::from_iter(names_of_true_flags([
        ("many_fragments", pieces.len() > 256),
        ("many_ranks", world_size > 10),
    ]));
    let mut tensors: BTreeMap<&str, Vec<&Piece>> = BTreeMap::new();
    for &piece in pieces {
        found.extend(of_piece(piece));
        tensors
            .entry(&piece.logical_tensor_id)
            .or_default()
            .push(piece);
    }
    for file in by_payload(pieces.iter().copied()).values() {
        found.extend(file.values().flat_map(|sharing| of_payload(sharing)));
    }
    found.extend(
        tensors
            .values()
            .flat_map(|pieces| of_tensor(pieces, world_size)),
    );
    found
}

fn stored_elements(piece: &Piece) -> u64 {
    element_count(piece.payload_shape()).unwrap_or(u64::MAX)
}

pub(super) fn stored_bytes(piece: &Piece) -> u64 {
    stored_elements(piece).saturating_mul(piece.dtype.width() as u64)
}

fn of_piece(piece: &Piece) -> Vec<&'static str> {
    names_of_true_flags([
        (
            "empty_box",
            piece.is_empty() && !piece.global_shape.contains(&0),
        ),
        (
            "flat",
            piece.payload_shape().len() == 1 && piece.local_shape.len() != 1,
        ),
        ("large_payload", stored_bytes(piece) > 1 << 16),
        (
            "padding_before",
            piece.padding.before.iter().any(|&amount| amount > 0),
        ),
        ("strided", is_strided(piece)),
        ("view", piece.view.is_some()),
    ])
}

fn is_strided(piece: &Piece) -> bool {
    let Some(view) = piece.view.as_ref().filter(|_| !piece.is_empty()) else {
        return false;
    };
    let plain = row_major_strides(&piece.local_shape);
    let mut axes = view.strides.iter().zip(plain).zip(&piece.local_shape);
    axes.any(|((&stride, plain), &size)| size > 1 && stride != plain)
}

fn of_payload(sharing: &[&Piece]) -> Vec<&'static str> {
    let first = sharing[0];
    let mut places = BTreeSet::new();
    let mut starts = BTreeMap::new();
    let mut is_repeated = false;
    for piece in sharing.iter().filter(|piece| !piece.is_empty()) {
        let (start, strides) = piece.stored_at();
        places.insert((start, strides, piece.elements()));
        let first_start = starts.entry((&piece.logical_tensor_id, piece.region()));
        is_repeated |= *first_start.or_insert(start) != start;
    }
    let named = places
        .iter()
        .fold(0u64, |sum, &(_, _, elements)| sum.saturating_add(elements));
    let is_shared = sharing
        .iter()
        .any(|piece| piece.logical_tensor_id != first.logical_tensor_id);
    names_of_true_flags([
        ("padding", named < stored_elements(first)),
        ("repeated_box", is_repeated),
        ("shared_payload", is_shared),
    ])
}

fn of_tensor(pieces: &[&Piece], world_size: u64) -> Vec<&'static str> {
    let shape = &pieces[0].global_shape;
    let mut filled = pieces.to_vec();
    filled.retain(|piece| !piece.is_empty() && &piece.global_shape == shape);
    let regions: BTreeSet<Region> = filled.iter().map(|piece| piece.region()).collect();
    let extents: BTreeSet<_> = regions.iter().map(|region| &region.extent).collect();
    let spans: Vec<usize> = (0..shape.len())
        .map(|axis| distinct_spans(&regions, axis))
        .collect();
    let cells = spans
        .iter()
        .fold(1usize, |cells, &count| cells.saturating_mul(count));
    names_of_true_flags([
        ("grid", spans.iter().filter(|&&count| count > 1).count() > 1),
        ("inner_axis", spans.iter().skip(1).any(|&count| count > 1)),
        ("irregular", !regions.is_empty() && cells != regions.len()),
        ("multi_box", holders(&filled) < filled.len()),
        ("pipeline", (holders(pieces) as u64) < world_size),
        ("replicas", regions.len() < filled.len()),
        ("uneven", extents.len() > 1),
    ])
}

fn distinct_spans(regions: &BTreeSet<Region>, axis: usize) -> usize {
    let spans = regions
        .iter()
        .map(|region| (region.offset[axis], region.extent[axis]));
    spans.collect::<BTreeSet<_>>().len()
}

/// Counts the ranks that hold `pieces`. A rank counts once for each of its files.
fn holders(pieces: &[&Piece]) -> usize {
    let holders = pieces
        .iter()
        .map(|piece| (piece.rank(), &piece.payload_file));
    holders.collect::<BTreeSet<_>>().len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use reshardcheck_core::{Dtype, View};

    fn whole(file: &str) -> Piece {
        Piece::whole("w", Dtype::Float32, &[4, 4], file)
    }

    #[test]
    fn column_shards_of_two_widths_are_uneven_on_an_inner_axis() {
        let left = whole("a").with_region(&[0, 0], &[4, 3]);
        let right = whole("b").with_region(&[0, 3], &[4, 1]);
        assert_eq!(
            features(&[&left, &right], 2),
            ["inner_axis", "uneven"].into()
        );
    }

    #[test]
    fn a_box_is_repeated_only_at_two_places_of_one_payload() {
        let at = |offset| Piece {
            view: Some(View {
                offset,
                payload_shape: vec![8, 4],
                strides: vec![4, 1],
            }),
            ..whole("a")
        };
        assert_eq!(of_payload(&[&at(0), &at(16)]), ["repeated_box"]);
        assert_eq!(of_payload(&[&at(0), &at(0)]), ["padding"]);
    }
}
