//! A tensor as one file stores it.

use reshardcheck_format::{Dtype, Lazy, element_count, row_major_strides};

/// Whoever builds one has checked that every element lies inside the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    /// Of the first element, in bytes from the start of the file.
    pub(crate) start: u64,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
    /// In elements.
    pub(crate) strides: Vec<u64>,
    pub(crate) lazy: Lazy,
}

impl Stored {
    pub(crate) fn row_major(start: u64, dtype: Dtype, shape: Vec<u64>) -> Self {
        Self {
            start,
            dtype,
            strides: row_major_strides(&shape),
            shape,
            lazy: Lazy::default(),
        }
    }

    pub(crate) fn elements(&self) -> u64 {
        element_count(&self.shape).unwrap_or(u64::MAX)
    }

    /// The number of stored elements from the first to the last.
    pub(crate) fn span(&self) -> u64 {
        if self.elements() == 0 {
            return 0;
        }
        1 + self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(size, stride)| (size - 1) * stride)
            .sum::<u64>()
    }

    /// The elements of this vector from `first` on, as a row-major box. They must be there.
    pub(crate) fn reshaped_run(&self, first: u64, shape: Vec<u64>) -> Self {
        let step = if self.elements() > 1 {
            self.strides[0]
        } else {
            0
        };
        let strides = row_major_strides(&shape)
            .iter()
            .map(|stride| stride.saturating_mul(step))
            .collect();
        Self {
            start: self.start + first * step * self.dtype.width() as u64,
            shape,
            strides,
            ..*self
        }
    }
}
