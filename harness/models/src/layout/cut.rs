//! What one rank holds of a whole stored tensor.

use reshardcheck_core::{Dims, Region};

/// Rank `index` of `of`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub index: u64,
    pub of: u64,
}

/// The stretches of one axis that a rank holds, one after another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AxisCut {
    axis: usize,
    stretches: Vec<std::ops::Range<u64>>,
}

/// A region of the whole tensor, and the index at which the rank's tensor has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    pub region: Region,
    pub at: Dims,
}

/// A rank's tensor: its shape, and what it is made of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slices {
    pub shape: Vec<u64>,
    pub slices: Vec<Slice>,
}

impl AxisCut {
    pub fn new(axis: usize) -> Self {
        Self {
            axis,
            stretches: Vec::new(),
        }
    }

    /// As `torch.chunk` cuts: the last ranks may get less, or nothing.
    pub fn chunk(axis: usize, len: u64, share: Share) -> Self {
        Self::new(axis).and(0, len, share)
    }

    /// Adds the rank's chunk of the `len` indices from `start`.
    #[must_use]
    pub fn and(mut self, start: u64, len: u64, share: Share) -> Self {
        let each = len.div_ceil(share.of);
        let edge = |index: u64| start + index.saturating_mul(each).min(len);
        self.stretches
            .push(edge(share.index)..edge(share.index + 1));
        self
    }

    /// Returns the same cut of a tensor that has one element for each block of this shape, or `None` if
    /// the cut goes through a block.
    pub fn in_blocks(&self, block: &[u64]) -> Option<Self> {
        let side = *block.get(self.axis)?;
        let edge = |index: u64| {
            index
                .checked_div(side)
                .filter(|_| index.is_multiple_of(side))
        };
        let stretches = self
            .stretches
            .iter()
            .map(|it| Some(edge(it.start)?..edge(it.end)?));
        Some(Self {
            axis: self.axis,
            stretches: stretches.collect::<Option<_>>()?,
        })
    }
}

impl Slices {
    pub fn of(whole_shape: &[u64], cuts: &[AxisCut]) -> Self {
        let mut shape = whole_shape.to_vec();
        let whole = Region::whole(whole_shape);
        let mut slices = vec![Slice {
            at: whole.offset.clone(),
            region: whole,
        }];
        for AxisCut { axis, stretches } in cuts {
            let uncut = std::mem::take(&mut slices);
            shape[*axis] = 0;
            for stretch in stretches {
                let len = stretch.end - stretch.start;
                for mut slice in uncut.iter().cloned() {
                    slice.region.offset[*axis] = stretch.start;
                    slice.region.extent[*axis] = len;
                    slice.at[*axis] = shape[*axis];
                    slices.push(slice);
                }
                shape[*axis] += len;
            }
        }
        Self { shape, slices }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_holds_its_experts_and_its_share_of_gate_and_of_up() {
        let second = Share { index: 1, of: 2 };
        let rows = AxisCut::chunk(1, 6, second).and(6, 6, second);
        let held = Slices::of(&[4, 12], &[AxisCut::chunk(0, 4, second), rows]);
        assert_eq!(held.shape, [2, 6]);
        assert_eq!(held.slices[0].region, Region::new(&[2, 3], &[2, 3]));
        assert_eq!(held.slices[1].region, Region::new(&[2, 9], &[2, 3]));
        assert_eq!(*held.slices[1].at, [0, 3]);
    }

    #[test]
    fn the_last_chunks_are_short_or_empty() {
        let rows =
            |index| Slices::of(&[5], &[AxisCut::chunk(0, 5, Share { index, of: 4 })]).shape[0];
        assert_eq!([0, 1, 2, 3].map(rows), [2, 2, 1, 0]);
    }
}
