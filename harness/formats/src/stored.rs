//! A tensor as one file stores it.

use reshardcheck_core::{Dims, Dtype, PendingOperations, element_count, row_major_strides};

/// Where a tensor's elements are in a file. Whoever builds one has checked that every element lies
/// inside the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StoredTensor {
    /// The position of the first element, in bytes from the start of the file.
    pub(crate) start: u64,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
    /// The stride of each axis, in elements.
    pub(crate) strides: Dims,
    pub(crate) lazy: PendingOperations,
}

impl StoredTensor {
    pub(crate) fn row_major(start: u64, dtype: Dtype, shape: Vec<u64>) -> Self {
        Self {
            start,
            dtype,
            strides: Dims::from_slice(&row_major_strides(&shape)),
            shape,
            lazy: PendingOperations::default(),
        }
    }

    pub(crate) fn elements(&self) -> u64 {
        element_count(&self.shape).unwrap_or(u64::MAX)
    }

    /// Keeps `len` indices of one axis, from `first` on. They must exist.
    pub(crate) fn narrow(&self, axis: usize, first: u64, len: u64) -> Self {
        let mut narrowed = self.clone();
        narrowed.shape[axis] = len;
        if narrowed.elements() > 0 {
            narrowed.start += first * self.strides[axis] * self.dtype.width() as u64;
        }
        narrowed
    }

    /// Gives the elements of this vector from `first` on in another shape. They must exist.
    pub(crate) fn reshaped_run(&self, first: u64, shape: &[u64]) -> Self {
        // The stride of an axis of one element is arbitrary, and may be huge.
        let step = if self.elements() > 1 {
            self.strides[0]
        } else {
            0
        };
        let plain = row_major_strides(shape);
        Self {
            start: self.start + first * step * self.dtype.width() as u64,
            shape: shape.to_vec(),
            strides: plain
                .iter()
                .map(|stride| stride.saturating_mul(step))
                .collect(),
            ..*self
        }
    }
}
