//! Converts between regions and flat positions. The engine has its own arithmetic, so that neither
//! can hide a mistake of the other.

use std::ops::Range;

use reshardcheck_core::{Dims, Region};

/// Returns the strides of a row-major tensor, in elements.
pub fn dense_strides(shape: &[u64]) -> Dims {
    let mut strides = Dims::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
    }
    strides
}

/// Returns the elements that `a` and `b` share, if there are any.
pub(crate) fn intersection(a: &Region, b: &Region) -> Option<Region> {
    let mut shared = a.clone();
    for axis in 0..a.axes() {
        let start = a.offset[axis].max(b.offset[axis]);
        let end = a.end(axis).min(b.end(axis));
        if start >= end {
            return None;
        }
        shared.offset[axis] = start;
        shared.extent[axis] = end - start;
    }
    Some(shared)
}

/// Returns the smallest region that holds both `a` and `b`.
pub(crate) fn bounding_region(a: &Region, b: &Region) -> Region {
    let mut bounding_region = a.clone();
    for axis in 0..a.axes() {
        bounding_region.offset[axis] = a.offset[axis].min(b.offset[axis]);
        bounding_region.extent[axis] = a.end(axis).max(b.end(axis)) - bounding_region.offset[axis];
    }
    bounding_region
}

/// Returns how many stored elements lie between the start of `outer` and the start of `inner`.
pub(super) fn distance_within(outer: &Region, inner: &Region, strides: &[u64]) -> u64 {
    (0..outer.axes())
        .map(|axis| (inner.offset[axis] - outer.offset[axis]) * strides[axis])
        .sum()
}

/// Returns the flat positions from a region's first element to its last. The region must not be
/// empty.
pub(super) fn flat_bounds(region: &Region, strides: &[u64]) -> Range<u64> {
    let mut bounds = 0..1;
    for (axis, stride) in strides.iter().enumerate() {
        bounds.start += region.offset[axis] * stride;
        bounds.end += (region.end(axis) - 1) * stride;
    }
    bounds
}

/// Returns the regions that make up a range of flat positions, in order.
pub(crate) fn regions_of(shape: &[u64], mut range: Range<u64>) -> impl Iterator<Item = Region> {
    let strides = dense_strides(shape);
    std::iter::from_fn(move || {
        if range.is_empty() {
            return None;
        }
        let left = range.end - range.start;
        let mut region = Region::whole(shape);
        for (axis, &stride) in strides.iter().enumerate() {
            let index = range.start / stride % shape[axis];
            region.offset[axis] = index;
            if range.start.is_multiple_of(stride) && left >= stride {
                region.extent[axis] = (left / stride).min(shape[axis] - index);
                break;
            }
            region.extent[axis] = 1;
        }
        range.start += region.elements();
        Some(region)
    })
}

/// Splits `range` into ranges of `len`. The last one may be shorter.
pub(crate) fn split_range(range: Range<u64>, len: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range
        .step_by(len as usize)
        .map(move |start| start..end.min(start + len))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flat_range_is_a_head_a_body_and_a_tail() {
        let regions: Vec<String> = regions_of(&[4, 5], 3..17)
            .map(|region| region.to_string())
            .collect();
        assert_eq!(regions, ["[0..1, 3..5]", "[1..3, 0..5]", "[3..4, 0..2]"]);
        assert_eq!(regions_of(&[], 0..1).count(), 1);
    }
}
