//! A block: one region of a weight, and where it lies in a stored tensor.

use reshardcheck_core::{Dims, Region};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// The weight, as an index into the config's weights.
    pub weight: usize,
    pub region: Region,
    /// The index, in the stored tensor, of the region's first element.
    pub at: Dims,
    /// How each axis of the weight lies in the stored tensor. It is `None` for the axis of a stack of
    /// experts, of which the block has one.
    pub axes: Vec<Option<Along>>,
}

/// One step along an axis of a weight is `step` steps along this axis of the stored tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Along {
    pub axis: usize,
    pub step: u64,
}

impl Block {
    /// A weight that is stored just as it is.
    pub fn whole(weight: usize, shape: &[u64]) -> Self {
        let region = Region::whole(shape);
        Self {
            weight,
            at: region.offset.clone(),
            region,
            axes: (0..shape.len())
                .map(|axis| Some(Along { axis, step: 1 }))
                .collect(),
        }
    }

    /// What lies in a region of the stored tensor, with `at` counted from that region's corner.
    pub fn within(&self, stored: &Region) -> Option<Self> {
        let follows = |axis: usize| self.axes.iter().flatten().any(|along| along.axis == axis);
        let is_inside =
            |axis: usize| (stored.offset[axis]..stored.end(axis)).contains(&self.at[axis]);
        if !(0..stored.axes()).all(|axis| follows(axis) || is_inside(axis)) {
            return None;
        }
        let mut part = self.clone();
        for (own, along) in self.axes.iter().enumerate() {
            let Some(Along { axis, step }) = *along else {
                continue;
            };
            let steps_to = |edge: u64| edge.saturating_sub(self.at[axis]).div_ceil(step);
            let first = steps_to(stored.offset[axis]);
            let end = steps_to(stored.end(axis)).min(self.region.extent[own]);
            if first >= end {
                return None;
            }
            part.region.offset[own] += first;
            part.region.extent[own] = end - first;
            part.at[axis] += first * step;
        }
        for (at, corner) in part.at.iter_mut().zip(&stored.offset) {
            *at -= corner;
        }
        Some(part)
    }

    /// Where its first element is in a stored tensor with these strides.
    pub fn start(&self, stored_strides: &[u64]) -> u64 {
        let steps = self.at.iter().zip(stored_strides);
        steps.map(|(index, stride)| index * stride).sum()
    }

    /// Its own strides in a stored tensor with these.
    pub fn strides(&self, stored_strides: &[u64]) -> Dims {
        let stride = |along: Along| along.step * stored_strides[along.axis];
        self.axes.iter().map(|it| it.map_or(1, stride)).collect()
    }

    /// Grows the block by `next` if that continues it along the axis `own`, both in the weight and as stored.
    pub(crate) fn absorb(&mut self, next: &Self, own: usize) -> bool {
        let Some(along) = self.axes[own].filter(|_| self.weight == next.weight) else {
            return false;
        };
        let len = self.region.extent[own];
        let mut expected = self.clone();
        expected.region.offset[own] += len;
        expected.region.extent[own] = next.region.extent[own];
        expected.at[along.axis] += len * along.step;
        let carries_on = expected == *next;
        if carries_on {
            self.region.extent[own] += next.region.extent[own];
        }
        carries_on
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows 4..8 of a weight, on every other row from 1 of layer 2 of a stack.
    fn block() -> Block {
        Block {
            weight: 0,
            region: Region::new(&[4, 0], &[4, 3]),
            at: Dims::from_slice(&[2, 1, 0]),
            axes: vec![
                Some(Along { axis: 1, step: 2 }),
                Some(Along { axis: 2, step: 1 }),
            ],
        }
    }

    #[test]
    fn a_cut_between_alternate_rows_keeps_those_inside() {
        let part = block()
            .within(&Region::new(&[1, 2, 1], &[2, 4, 2]))
            .unwrap();
        assert_eq!(part.region, Region::new(&[5, 1], &[2, 2]));
        assert_eq!(*part.at, [1, 1, 0]);
        assert_eq!(part.start(&[8, 2, 1]), 10);
        assert_eq!(*part.strides(&[8, 2, 1]), [4, 1]);
    }

    #[test]
    fn another_layer_or_a_row_in_between_holds_nothing() {
        assert_eq!(block().within(&Region::new(&[0, 0, 0], &[2, 8, 3])), None);
        assert_eq!(block().within(&Region::new(&[2, 2, 0], &[1, 1, 3])), None);
    }
}
