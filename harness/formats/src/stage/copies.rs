//! Groups a case's fragments by tensor and by region.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use reshardcheck_case::Fragment;
use reshardcheck_core::{Piece, Region, element_count};

/// The pieces of a tensor that stand for the same region: a replica group, or one alone.
pub(super) type Replicas<'a> = Vec<&'a Piece>;

/// Lists each tensor's regions, in the order of the case.
pub(super) fn copies_by_tensor(fragments: &[Fragment]) -> BTreeMap<&str, Vec<Replicas<'_>>> {
    let mut tensors: BTreeMap<&str, Vec<Replicas>> = BTreeMap::new();
    let mut places = HashMap::new();
    for Fragment { piece, replica, .. } in fragments {
        let name = &piece.logical_tensor_id;
        let regions = tensors.entry(name).or_default();
        let mut place = regions.len();
        if let Some(group) = &replica.group_id {
            place = *places.entry((name, group, piece.region())).or_insert(place);
        }
        if place == regions.len() {
            regions.push(Vec::new());
        }
        regions[place].push(piece);
    }
    tensors
}

/// Whether regions inside `shape` cover it exactly once. The same region twice counts as a replica.
pub(super) fn is_tiling(shape: &[u64], regions: impl Iterator<Item = Region>) -> bool {
    let distinct: BTreeSet<Region> = regions.filter(|region| !region.is_empty()).collect();
    let sorted = Vec::from_iter(distinct);
    let held = sorted.iter().map(Region::elements);
    if element_count(shape) != Some(held.fold(0, u64::saturating_add)) {
        return false;
    }
    for (index, region) in sorted.iter().enumerate() {
        let later = sorted[index + 1..].iter();
        let mut near = later.take_while(|other| other.offset[0] < region.end(0));
        if near.any(|other| overlap(region, other)) {
            return false;
        }
    }
    true
}

fn overlap(a: &Region, b: &Region) -> bool {
    (0..a.axes()).all(|axis| a.offset[axis] < b.end(axis) && b.offset[axis] < a.end(axis))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_and_an_overlap_of_one_size_are_no_tiling() {
        let columns = |starts: &[u64]| {
            let regions = starts.iter().map(|&at| Region::new(&[0, at], &[3, 2]));
            is_tiling(&[3, 4], regions)
        };
        assert!(columns(&[2, 0]));
        assert!(columns(&[0, 2, 0]));
        assert!(!columns(&[0, 1]));
        assert!(!columns(&[0]));
        assert!(is_tiling(&[], [Region::default()].into_iter()));
    }
}
