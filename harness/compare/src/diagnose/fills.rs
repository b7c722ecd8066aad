//! Recognises wrong elements that hold no tensor's data: zeros, poison and the source's padding.

use std::collections::HashSet;
use std::ops::Range;

use reshardcheck_core::{Dtype, Region};

use crate::read::geometry::{bounding_region, regions_of};

/// The Python package fills each output buffer with this byte, so that unwritten parts can be seen.
pub const POISON: u8 = 0xCD;

/// A kind of value that a wrong element holds in place of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filler {
    SourcePadding,
    Zero,
    Poison,
}

/// The values that count as fills in one tensor.
#[derive(Clone, Copy)]
pub(super) struct FillValues<'a> {
    pub(super) dtype: Dtype,
    pub(super) padding: &'a HashSet<u64>,
}

/// The count and the location of the wrong elements that hold one kind of fill.
#[derive(Clone, Debug, Default)]
pub(super) struct FilledElements {
    pub(super) count: u64,
    /// The smallest region around all the counted elements except those in `run`.
    bounding_region: Option<Region>,
    run: Range<u64>,
}

impl Filler {
    pub(super) const ALL: [Self; 3] = [Self::SourcePadding, Self::Zero, Self::Poison];
}

impl FillValues<'_> {
    pub(super) fn poison(self) -> u64 {
        u64::from_le_bytes([POISON; 8]) >> (64 - 8 * self.dtype.width())
    }

    pub(super) fn fill_of(self, bits: u64) -> Option<Filler> {
        if bits == 0 {
            (self.dtype != Dtype::Bool).then_some(Filler::Zero)
        } else if bits == self.poison() {
            Some(Filler::Poison)
        } else {
            let is_padding = !self.padding.is_empty() && self.padding.contains(&bits);
            is_padding.then_some(Filler::SourcePadding)
        }
    }
}

impl FilledElements {
    pub(super) fn add(&mut self, position: u64, shape: &[u64]) {
        if position != self.run.end {
            self.bounding_region = self.region(shape);
            self.run.start = position;
        }
        self.run.end = position + 1;
        self.count += 1;
    }

    /// Returns the smallest region that holds all the counted elements.
    pub(super) fn region(&self, shape: &[u64]) -> Option<Region> {
        let regions = regions_of(shape, self.run.clone()).chain(self.bounding_region.clone());
        regions.reduce(|a, b| bounding_region(&a, &b))
    }
}
