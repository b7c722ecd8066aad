//! Checks whether regions hold each element of a tensor exactly once.
//!
//! Every index on every axis gets a random weight, and an element weighs the product of its
//! indices' weights. A region's total is then a product of one sum for each axis. If the regions'
//! totals add up to the tensor's, they tile it, except with a probability of about 2^-56. The check
//! visits no element and shares no code with the engine's check.

use std::hash::{DefaultHasher, Hash, Hasher};

use reshardcheck_core::Region;

use super::geometry::intersection;

const PRIME: u128 = (1 << 61) - 1;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum CoverageFault {
    /// No region holds these elements.
    Gap(Region),
    /// The regions at these two positions both hold `shared`.
    Overlap {
        first: usize,
        second: usize,
        shared: Region,
    },
}

/// Returns the sum of the weights of all indices before `index`.
fn weight_before(axis: usize, index: u64) -> u128 {
    let mut hasher = DefaultHasher::new();
    (axis, index).hash(&mut hasher);
    u128::from(hasher.finish()) % PRIME
}

fn weight(region: &Region) -> u128 {
    let mut product = 1;
    for axis in 0..region.axes() {
        let sum = PRIME + weight_before(axis, region.end(axis))
            - weight_before(axis, region.offset[axis]);
        product = product * sum % PRIME;
    }
    product
}

fn is_tiled(window: &Region, regions: &[&Region]) -> bool {
    let parts = regions
        .iter()
        .filter_map(|region| intersection(region, window));
    parts.map(|part| weight(&part)).sum::<u128>() % PRIME == weight(window)
}

/// Returns the first gap or overlap in row-major order.
pub(super) fn find_fault(shape: &[u64], regions: &[&Region]) -> Option<CoverageFault> {
    let mut window = Region::whole(shape);
    if window.is_empty() || regions == [&window] || is_tiled(&window, regions) {
        return None;
    }
    // If a window has a fault, one of its halves has it, so halving ends at a faulty element.
    let mut inside = regions.to_vec();
    while let Some(axis) = window.extent.iter().position(|&len| len > 1) {
        let len = window.extent[axis];
        window.extent[axis] = len / 2;
        if is_tiled(&window, &inside) {
            window.offset[axis] += len / 2;
            window.extent[axis] = len - len / 2;
        }
        inside.retain(|region| intersection(region, &window).is_some());
    }
    let mut holders = (0..regions.len()).filter(|&at| intersection(regions[at], &window).is_some());
    Some(match holders.next().zip(holders.next()) {
        Some((first, second)) => CoverageFault::Overlap {
            first,
            second,
            shared: intersection(regions[first], regions[second])?,
        },
        None => CoverageFault::Gap(widened(window, shape, regions)),
    })
}

/// Grows `gap` along each axis until it meets a region.
fn widened(mut gap: Region, shape: &[u64], regions: &[&Region]) -> Region {
    for axis in (0..shape.len()).rev() {
        gap.extent[axis] = shape[axis] - gap.offset[axis];
        let met = regions
            .iter()
            .filter_map(|region| intersection(region, &gap));
        if let Some(end) = met.map(|part| part.offset[axis]).min() {
            gap.extent[axis] = end - gap.offset[axis];
        }
    }
    gap
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn region([row, column, rows, columns]: [u64; 4]) -> Region {
        Region::new(
            &[row, column],
            &[rows.min(3 - row), columns.min(3 - column)],
        )
    }

    #[test]
    fn an_overlap_does_not_make_up_for_a_gap() {
        let regions = [[0, 0, 2, 3], [1, 0, 1, 3]].map(region);
        let fault = find_fault(&[3, 3], &[&regions[0], &regions[1]]);
        let shared = regions[1].clone();
        assert_eq!(
            fault,
            Some(CoverageFault::Overlap {
                first: 0,
                second: 1,
                shared
            })
        );
        let gap = CoverageFault::Gap(region([2, 0, 1, 3]));
        assert_eq!(find_fault(&[3, 3], &[&regions[0]]), Some(gap));
    }

    #[test]
    fn a_scalar_needs_one_region_and_an_empty_tensor_none() {
        let scalar = Region::whole(&[]);
        assert!(find_fault(&[], &[]).is_some());
        assert!(find_fault(&[], &[&scalar]).is_none());
        assert!(find_fault(&[], &[&scalar, &scalar]).is_some());
        assert!(find_fault(&[2, 0], &[]).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_counting_each_element(
            corners in prop::collection::vec([0..3u64, 0..3, 0..6, 0..6], 0..5),
            fills_gaps: bool,
        ) {
            let mut regions: Vec<Region> = corners.into_iter().map(region).collect();
            let cells: Vec<Region> = (0..9).map(|flat| region([flat / 3, flat % 3, 1, 1])).collect();
            let holders = |regions: &[Region], part: &Region| {
                regions.iter().filter(|region| intersection(region, part).is_some()).count()
            };
            for cell in &cells {
                if fills_gaps && holders(&regions, cell) == 0 {
                    regions.push(cell.clone());
                }
            }
            match find_fault(&[3, 3], &regions.iter().collect::<Vec<_>>()) {
                None => prop_assert!(cells.iter().all(|cell| holders(&regions, cell) == 1)),
                Some(CoverageFault::Gap(gap)) => prop_assert!(!gap.is_empty() && holders(&regions, &gap) == 0),
                Some(CoverageFault::Overlap { shared, .. }) => prop_assert!(holders(&regions, &shared) > 1),
            }
        }
    }
}
