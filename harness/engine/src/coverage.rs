//! Checks whether regions tile a tensor exactly, in about n log n time and without visiting
//! elements.

use reshardcheck_core::Region;

use crate::geometry::{overlap, shared_len, split};

pub(crate) struct Overlap {
    /// The positions of the two overlapping regions in the list.
    pub(crate) holders: [usize; 2],
    pub(crate) shared: Region,
}

pub(crate) struct Gap {
    /// The number of the tensor's elements that no region holds.
    pub(crate) missing: u64,
    /// One region of such elements.
    pub(crate) example: Region,
}

pub(crate) fn find_overlap(regions: &[&Region]) -> Option<Overlap> {
    let filled = (0..regions.len()).filter(|&index| !regions[index].is_empty());
    let mut pending: Vec<Vec<usize>> = vec![filled.collect()];
    while let Some(group) = pending.pop() {
        if let Some([low, high]) = divide(regions, &group) {
            pending.extend([high, low]);
            continue;
        }
        for (position, &first) in group.iter().enumerate() {
            for &second in &group[position + 1..] {
                if let Some(shared) = overlap(regions[first], regions[second]) {
                    let holders = [first, second];
                    return Some(Overlap { holders, shared });
                }
            }
        }
    }
    None
}

/// Divides `group` by the best plane. A region that the plane cuts goes to both sides. Returns
/// `None` when comparing all pairs is cheaper, which also bounds the worst case.
fn divide(regions: &[&Region], group: &[usize]) -> Option<[Vec<usize>; 2]> {
    if group.len() <= 8 {
        return None;
    }
    let pairs = |count: usize| (count as u128).pow(2);
    let mut best = None;
    let mut best_cost = pairs(group.len()) / 10 * 9;
    for axis in 0..regions[group[0]].axes() {
        let start = |index: usize| regions[index].offset[axis];
        let end = |index: usize| regions[index].end(axis);
        let mut starts: Vec<u64> = group.iter().map(|&index| start(index)).collect();
        let median = *starts.select_nth_unstable(group.len() / 2).1;
        // When most regions start at the median, the plane must be the next start after it.
        let next = starts.iter().copied().filter(|&start| start > median).min();
        for plane in std::iter::once(median).chain(next) {
            let low = group.iter().copied().filter(|&index| start(index) < plane);
            let high = group.iter().copied().filter(|&index| end(index) > plane);
            let cost = pairs(low.clone().count()) + pairs(high.clone().count());
            if cost < best_cost {
                best = Some([low.collect(), high.collect()]);
                best_cost = cost;
            }
        }
    }
    best
}

/// Finds elements that no region holds. The regions must not overlap.
pub(crate) fn find_gap(shape: &[u64], regions: &[&Region]) -> Option<Gap> {
    let mut example = Region::whole(shape);
    let missing = missing_elements(&example, regions);
    if missing == 0 {
        return None;
    }
    let mut inside = regions.to_vec();
    loop {
        inside.retain(|region| shared_elements(&example, region) > 0);
        let Some(region) = inside.get(inside.len() / 2) else {
            return Some(Gap { missing, example });
        };
        // Any face of a region inside cuts the example, and one of the two sides must lack elements.
        let (axis, face) = (0..shape.len())
            .flat_map(|axis| [(axis, region.offset[axis]), (axis, region.end(axis))])
            .find(|&(axis, face)| example.offset[axis] < face && face < example.end(axis))?;
        let [low, high] = split(&example, axis, face);
        example = if missing_elements(&low, &inside) > 0 {
            low
        } else {
            high
        };
    }
}

fn shared_elements(a: &Region, b: &Region) -> u64 {
    if b.is_empty() {
        return 0;
    }
    (0..a.axes()).map(|axis| shared_len(a, b, axis)).product()
}

fn missing_elements(within: &Region, regions: &[&Region]) -> u64 {
    let held = regions.iter().map(|region| shared_elements(within, region));
    within.elements() - held.sum::<u64>()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use reshardcheck_core::unravel;

    use super::*;

    /// Makes a tiling by repeated cuts, and then moves, resizes or empties some of its regions.
    fn near_tiling(shape: &[u64], cuts: Vec<[u8; 3]>, nudges: Vec<[u8; 4]>) -> Vec<Region> {
        let mut regions = vec![Region::whole(shape)];
        for [which, axis, position] in cuts {
            let region = regions.remove(which as usize % regions.len());
            let axis = axis as usize % shape.len();
            let position = region.offset[axis] + u64::from(position) % (region.extent[axis] + 1);
            regions.extend(split(&region, axis, position));
        }
        for [which, axis, start, len] in nudges {
            let which = which as usize % regions.len();
            let axis = axis as usize % shape.len();
            let start = u64::from(start) % (shape[axis] + 1);
            regions[which].offset[axis] = start;
            regions[which].extent[axis] = u64::from(len) % (shape[axis] - start + 1);
        }
        regions
    }

    fn holders(regions: &[Region], index: &[u64]) -> usize {
        let holds = |region: &&Region| {
            (0..index.len()).all(|k| (region.offset[k]..region.end(k)).contains(&index[k]))
        };
        regions.iter().filter(holds).count()
    }

    fn check_against_counting(shape: &[u64], regions: &[Region]) {
        let counts: Vec<usize> = (0..shape.iter().product())
            .map(|flat| holders(regions, &unravel(flat, shape)))
            .collect();
        let listed: Vec<&Region> = regions.iter().collect();
        if let Some(found) = find_overlap(&listed) {
            assert!(holders(regions, &found.shared.offset) > 1);
            return;
        }
        assert!(counts.iter().all(|&count| count <= 1));
        let missing = counts.iter().filter(|&&count| count == 0).count() as u64;
        let gap = find_gap(shape, &listed);
        assert_eq!(gap.as_ref().map_or(0, |gap| gap.missing), missing);
        if let Some(Gap { example, .. }) = gap {
            assert!(!example.is_empty());
            assert!(regions.iter().all(|held| overlap(&example, held).is_none()));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn coverage_agrees_with_counting_each_element(
            shape in vec(0..9u64, 1..4),
            cuts in vec(any::<[u8; 3]>(), 0..60),
            nudges in vec(any::<[u8; 4]>(), 0..3),
        ) {
            check_against_counting(&shape, &near_tiling(&shape, cuts, nudges));
        }
    }
}
