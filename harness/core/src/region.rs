//! Defines the region, which is a rectangular set of a tensor's elements.

use std::fmt;

use reshardcheck_support::text::ranges;
use smallvec::{SmallVec, smallvec};

use crate::element_count;

/// A list with one number for each axis. Up to three axes need no allocation, which keeps a table
/// of chunks small.
pub type Dims = SmallVec<[u64; 3]>;

/// The elements from `offset` up to `offset + extent` on every axis.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub offset: Dims,
    pub extent: Dims,
}

impl Region {
    pub fn new(offset: &[u64], extent: &[u64]) -> Self {
        Self {
            offset: Dims::from_slice(offset),
            extent: Dims::from_slice(extent),
        }
    }

    /// Returns the region that covers all of a tensor of this shape.
    pub fn whole(shape: &[u64]) -> Self {
        Self {
            offset: smallvec![0; shape.len()],
            extent: Dims::from_slice(shape),
        }
    }

    pub fn axes(&self) -> usize {
        self.extent.len()
    }

    pub fn is_empty(&self) -> bool {
        self.extent.contains(&0)
    }

    /// Returns the number of elements, or `u64::MAX` if there are too many to count.
    pub fn elements(&self) -> u64 {
        element_count(&self.extent).unwrap_or(u64::MAX)
    }

    /// Returns the first index past the region on one axis.
    pub fn end(&self, axis: usize) -> u64 {
        self.offset[axis] + self.extent[axis]
    }
}

impl fmt::Display for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&ranges(&self.offset, &self.extent))
    }
}
