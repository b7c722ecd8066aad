//! The dimensions that most architectures share, and that code asks about by name.

use std::ops::{Index, IndexMut};

use strum::{EnumCount, IntoStaticStr, VariantArray};

/// A dimension that the generator chooses and that Megatron's settings state. A description may have others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Size {
    Layers,
    Hidden,
    Heads,
    KvHeads,
    /// The width of a head. In latent attention it is the part that is not rotated.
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

impl Size {
    /// Its name among the dimensions of a description.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A number for each [`Size`]. It is 0 for those that an architecture lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes([u64; Size::COUNT]);

impl Sizes {
    pub(crate) fn from_fn(value_of: impl Fn(Size) -> u64) -> Self {
        Self(std::array::from_fn(|index| value_of(Size::VARIANTS[index])))
    }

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
