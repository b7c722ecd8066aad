//! Whether boxes tile a tensor exactly, in about n log n time and without visiting elements.

use reshardcheck_format::Piece;

use crate::region::Region;

/// Two boxes that share elements, by their positions in `boxes`, and what they share.
pub(crate) fn find_overlap(boxes: &[&Piece]) -> Option<(usize, usize, Region)> {
    let mut pending: Vec<Vec<usize>> = vec![
        (0..boxes.len())
            .filter(|&index| !boxes[index].is_empty())
            .collect(),
    ];
    while let Some(group) = pending.pop() {
        if let Some([low, high]) = divide(boxes, &group) {
            pending.extend([high, low]);
            continue;
        }
        for (position, &first) in group.iter().enumerate() {
            let region = Region::of(boxes[first]);
            let mut others = group[position + 1..].iter();
            if let Some(found) =
                others.find_map(|&other| Some((first, other, region.overlap(boxes[other])?)))
            {
                return Some(found);
            }
        }
    }
    None
}

/// The boxes on either side of the best plane; one that it cuts is on both.
/// `None` when comparing all pairs is cheaper, which also bounds the worst case.
fn divide(boxes: &[&Piece], group: &[usize]) -> Option<[Vec<usize>; 2]> {
    if group.len() <= 8 {
        return None;
    }
    let pairs = |count: usize| (count as u128).pow(2);
    let mut best = None;
    let mut best_cost = pairs(group.len()) / 10 * 9;
    for axis in 0..boxes[group[0]].element_offset.len() {
        let start = |index: usize| boxes[index].element_offset[axis];
        let end = |index: usize| start(index) + boxes[index].element_extent[axis];
        let mut starts: Vec<u64> = group.iter().map(|&index| start(index)).collect();
        let median = *starts.select_nth_unstable(group.len() / 2).1;
        // When most boxes start at the median, the plane must be the next start after it.
        let next = starts.iter().copied().filter(|&start| start > median).min();
        for plane in std::iter::once(median).chain(next) {
            let low = group.iter().copied().filter(|&index| start(index) < plane);
            let high = group.iter().copied().filter(|&index| end(index) > plane);
            let cost = pairs(low.clone().count()) + pairs(high.clone().count());
            if cost < best_cost {
                (best, best_cost) = (Some([low.collect(), high.collect()]), cost);
            }
        }
    }
    best
}

/// For boxes that do not overlap: how many elements none of them holds, and a box of such elements.
pub(crate) fn find_gap(shape: &[u64], boxes: &[&Piece]) -> Option<(u64, Region)> {
    let held = |region: &Region, piece: &Piece| match piece.is_empty() {
        true => 0,
        false => (0..shape.len())
            .map(|axis| region.shared(piece, axis))
            .product(),
    };
    let missing = |region: &Region, boxes: &[&Piece]| {
        region.elements() - boxes.iter().map(|piece| held(region, piece)).sum::<u64>()
    };
    let mut region = Region::whole(shape);
    let total = missing(&region, boxes);
    if total == 0 {
        return None;
    }
    let mut inside = boxes.to_vec();
    loop {
        inside.retain(|piece| held(&region, piece) > 0);
        // Any face of a box inside the region cuts it, and one of the two sides must lack elements.
        let Some(piece) = inside.get(inside.len() / 2) else {
            return Some((total, region));
        };
        let faces = (0..shape.len()).flat_map(|axis| {
            let start = piece.element_offset[axis];
            [(axis, start), (axis, start + piece.element_extent[axis])]
        });
        let (axis, face) = faces
            .into_iter()
            .find(|&(axis, face)| region.start[axis] < face && face < region.end(axis))?;
        let [low, high] = region.split(axis, face);
        region = if missing(&low, &inside) > 0 {
            low
        } else {
            high
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use reshardcheck_format::{Dtype, unravel};

    use super::*;

    fn piece(shape: &[u64], region: &Region) -> Piece {
        Piece::whole("w", Dtype::Uint8, shape, "f").with_box(&region.start, &region.shape)
    }

    /// A tiling by repeated cuts, with up to two boxes then moved, resized or dropped.
    fn near_tilings() -> impl Strategy<Value = (Vec<u64>, Vec<Piece>)> {
        let choices = |len| prop::collection::vec(any::<[u8; 4]>(), len);
        (
            prop::collection::vec(0..9u64, 1..4),
            choices(0..60),
            choices(0..3),
        )
            .prop_map(|(shape, cuts, nudges)| {
                let mut regions = vec![Region::whole(&shape)];
                for [which, axis, position, _] in cuts {
                    let (region, axis) = (
                        regions.remove(which as usize % regions.len()),
                        axis as usize % shape.len(),
                    );
                    regions.extend(region.split(
                        axis,
                        region.start[axis] + u64::from(position) % (region.shape[axis] + 1),
                    ));
                }
                for [which, axis, start, len] in nudges {
                    let (which, axis) =
                        (which as usize % regions.len(), axis as usize % shape.len());
                    let start = u64::from(start) % (shape[axis] + 1);
                    regions[which].start[axis] = start;
                    regions[which].shape[axis] = u64::from(len) % (shape[axis] - start + 1);
                }
                let pieces = regions.iter().map(|region| piece(&shape, region)).collect();
                (shape, pieces)
            })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn coverage_agrees_with_counting_each_element((shape, pieces) in near_tilings()) {
            let holders = |index: &[u64]| pieces.iter().filter(|piece| {
                (0..shape.len()).all(|k| (0..piece.element_extent[k]).contains(&index[k].wrapping_sub(piece.element_offset[k])))
            }).count();
            let counts: Vec<usize> = (0..shape.iter().product()).map(|flat| holders(&unravel(flat, &shape))).collect();
            let boxes: Vec<&Piece> = pieces.iter().collect();
            let overlap = find_overlap(&boxes);
            prop_assert_eq!(overlap.is_some(), counts.iter().any(|&count| count > 1));
            if let Some((_, _, shared)) = overlap {
                prop_assert!(holders(&shared.start) > 1);
            } else {
                let gap = find_gap(&shape, &boxes);
                let missing = counts.iter().filter(|&&count| count == 0).count() as u64;
                prop_assert_eq!(gap.as_ref().map_or(0, |gap| gap.0), missing);
                prop_assert!(gap.iter().all(|(_, gap)| gap.elements() > 0 && pieces.iter().all(|piece| gap.overlap(piece).is_none())));
            }
        }
    }
}
