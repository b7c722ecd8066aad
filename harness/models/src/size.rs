//! The numbers of a config that shapes depend on.

use std::ops::{Index, IndexMut};

use strum::{EnumCount, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, VariantArray)]
pub enum Size {
    Layers,
    Hidden,
    Heads,
    KvHeads,
    /// In latent attention, the part of a head that is not rotated.
    HeadDim,
    Intermediate,
    Vocabulary,
    Positions,
    Experts,
    ExpertWidth,
    SharedExperts,
    /// The layers at the start that have no experts.
    DenseLayers,
    QueryRank,
    KvRank,
    RopeDim,
    ValueDim,
}

/// A number for each [`Size`]: 0 for those that an architecture lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes([u64; Size::COUNT]);

impl Sizes {
    #[must_use]
    pub fn with(mut self, size: Size, value: u64) -> Self {
        self[size] = value;
        self
    }
}

impl Index<Size> for Sizes {
    type Output = u64;

    fn index(&self, size: Size) -> &u64 {
        &self.0[size as usize]
    }
}

impl IndexMut<Size> for Sizes {
    fn index_mut(&mut self, size: Size) -> &mut u64 {
        &mut self.0[size as usize]
    }
}
