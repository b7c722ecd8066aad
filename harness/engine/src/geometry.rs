//! Holds the engine's arithmetic on regions, and makes the windows that a sweep moves through.

use std::cmp::Reverse;

use reshardcheck_core::{Dims, Region};

use crate::address::packed_strides;

/// Returns the length that two regions share on one axis.
pub(crate) fn shared_len(a: &Region, b: &Region, axis: usize) -> u64 {
    let start = a.offset[axis].max(b.offset[axis]);
    a.end(axis).min(b.end(axis)).saturating_sub(start)
}

/// Returns the elements that two regions share, if there are any.
pub(crate) fn overlap(a: &Region, b: &Region) -> Option<Region> {
    let mut shared = a.clone();
    for axis in 0..a.axes() {
        shared.offset[axis] = a.offset[axis].max(b.offset[axis]);
        shared.extent[axis] = shared_len(a, b, axis);
        if shared.extent[axis] == 0 {
            return None;
        }
    }
    Some(shared)
}

/// Splits `region` at `position` on `axis`.
pub(crate) fn split(region: &Region, axis: usize, position: u64) -> [Region; 2] {
    let mut low = region.clone();
    low.extent[axis] = position - region.offset[axis];
    let mut high = region.clone();
    high.offset[axis] = position;
    high.extent[axis] = region.end(axis) - position;
    [low, high]
}

/// Returns the distance from the first element of `outer` to that of `inner`, in an array with
/// these strides.
pub(crate) fn distance(outer: &Region, inner: &Region, strides: &[u64]) -> u64 {
    (0..outer.axes())
        .map(|axis| (inner.offset[axis] - outer.offset[axis]) * strides[axis])
        .sum()
}

/// Tiles `region` with windows of at most `limit` elements, each contiguous in row-major order. A
/// chunk's share of a window is then contiguous in that chunk too, so the chunk can be hashed
/// window by window.
pub(crate) fn windows(region: Region, limit: u64) -> impl Iterator<Item = Region> {
    let strides = packed_strides(&region.extent);
    let cut_axis = strides.iter().position(|&stride| stride <= limit);
    let total = region.elements();
    let mut done = 0;
    std::iter::from_fn(move || {
        if done >= total {
            return None;
        }
        let mut window = region.clone();
        if let Some(cut) = cut_axis {
            for axis in 0..=cut {
                window.offset[axis] += done / strides[axis] % region.extent[axis];
            }
            window.extent[..cut].fill(1);
            window.extent[cut] = (limit / strides[cut]).min(region.end(cut) - window.offset[cut]);
        }
        done += window.elements();
        Some(window)
    })
}

/// Tracks the items whose regions may touch the current window, as windows advance through a
/// tensor.
pub(crate) struct ActiveRegions<T> {
    strides: Dims,
    /// The items that no window has reached yet. The next one to be reached is last.
    waiting: Vec<(FlatBounds, T)>,
    active: Vec<(FlatBounds, T)>,
}

/// The positions of a region's first and last elements in the flattened tensor.
struct FlatBounds {
    first: u64,
    last: u64,
}

impl FlatBounds {
    fn of(region: &Region, strides: &[u64]) -> Self {
        let mut bounds = Self { first: 0, last: 0 };
        for (axis, stride) in strides.iter().enumerate() {
            bounds.first += region.offset[axis] * stride;
            bounds.last += (region.end(axis) - 1) * stride;
        }
        bounds
    }
}

impl<T> ActiveRegions<T> {
    pub(crate) fn new<'a>(shape: &[u64], items: impl Iterator<Item = (&'a Region, T)>) -> Self {
        let strides = packed_strides(shape);
        let mut waiting: Vec<_> = items
            .filter(|(region, _)| !region.is_empty())
            .map(|(region, item)| (FlatBounds::of(region, &strides), item))
            .collect();
        waiting.sort_by_key(|(bounds, _)| Reverse(bounds.first));
        Self {
            strides,
            waiting,
            active: Vec::new(),
        }
    }

    pub(crate) fn advance(&mut self, window: &Region) -> impl Iterator<Item = &mut T> {
        let window = FlatBounds::of(window, &self.strides);
        while let Some(entry) = self
            .waiting
            .pop_if(|(bounds, _)| bounds.first <= window.last)
        {
            self.active.push(entry);
        }
        self.active
            .retain(|(bounds, _)| bounds.last >= window.first);
        self.active.iter_mut().map(|(_, item)| item)
    }
}
