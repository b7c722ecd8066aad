//! The tensors that have been found so far, by name.

use std::collections::BTreeMap;

use reshardcheck_core::{Dtype, Region};

use crate::stored::StoredTensor;

pub(super) type FoundWeights = BTreeMap<String, FoundWeight>;

pub(super) struct FoundWeight {
    pub(super) shape: Vec<u64>,
    pub(super) dtype: Dtype,
    pub(super) is_buffer: bool,
    pub(super) regions: Vec<WeightRegion>,
}

pub(super) struct WeightRegion {
    pub(super) region: Region,
    /// The builder's index of the file.
    pub(super) file: usize,
    pub(super) stored: StoredTensor,
}

impl FoundWeight {
    pub(super) fn whole(file: usize, stored: StoredTensor) -> Self {
        Self {
            shape: stored.shape.clone(),
            dtype: stored.dtype,
            is_buffer: false,
            regions: vec![WeightRegion {
                region: Region::whole(&stored.shape),
                file,
                stored,
            }],
        }
    }
}

/// One rank's state, and the builder's index of its file.
pub(super) struct FromFile<T> {
    pub(super) file: usize,
    pub(super) state: T,
}
