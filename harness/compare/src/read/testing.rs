//! Builds checkpoints in memory for tests.

use reshardcheck_core::{Checkpoint, Chunk, Dims, Dtype, LogicalTensor, PendingOperations, Region};

use super::{CheckpointReader, dense_strides};

pub(crate) struct InMemoryCheckpoint {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) bytes: Vec<u8>,
}

impl InMemoryCheckpoint {
    pub(crate) fn new() -> Self {
        let files = vec!["memory".into()];
        Self {
            checkpoint: Checkpoint {
                files,
                ..Checkpoint::default()
            },
            bytes: Vec::new(),
        }
    }

    /// Adds a tensor that is stored as one chunk.
    pub(crate) fn add(&mut self, name: &str, dtype: Dtype, shape: &[u64], elements: &[u64]) {
        self.declare(name, dtype, shape);
        self.add_chunk(Region::whole(shape), dense_strides(shape), elements);
    }

    pub(crate) fn declare(&mut self, name: &str, dtype: Dtype, shape: &[u64]) {
        self.checkpoint
            .tensors
            .push(LogicalTensor::new(name, dtype, shape));
    }

    /// Adds a chunk to the last tensor.
    pub(crate) fn add_chunk(&mut self, region: Region, strides: Dims, stored: &[u64]) {
        let tensor = self.checkpoint.tensors.len() - 1;
        let width = self.checkpoint.tensors[tensor].dtype.width();
        self.checkpoint.chunks.push(Chunk {
            tensor,
            file: 0,
            region,
            start: self.bytes.len() as u64,
            strides,
            lazy: PendingOperations::default(),
            replica_group: Some(0),
        });
        for element in stored {
            self.bytes.extend(&element.to_le_bytes()[..width]);
        }
    }

    pub(crate) fn reader(&self) -> CheckpointReader<'_> {
        CheckpointReader::with_content(&self.checkpoint, Some(&self.bytes))
    }
}
