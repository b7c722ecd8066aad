//! Gives access to the values of a checkpoint's tensors.

use std::collections::HashMap;

use reshardcheck_core::{Checkpoint, Chunk};
use reshardcheck_support::SystemError;

use super::chunk_source::ChunkSource;
use super::coverage::find_fault;
use super::files::OpenFiles;
use super::values::TensorValues;

/// Reads and checks the tensors of one checkpoint.
pub struct CheckpointReader<'a> {
    pub(super) checkpoint: &'a Checkpoint,
    pub(super) files: OpenFiles<'a>,
    chunks_by_tensor: Vec<Vec<usize>>,
}

/// The chunks of one tensor, divided into originals and replicas. Each number is an index into the
/// checkpoint's chunks.
pub(super) struct OriginalsAndReplicas {
    /// The chunks that the tensor's values are read from.
    pub(super) originals: Vec<usize>,
    pub(super) replicas: Vec<ReplicaOf>,
}

pub(super) struct ReplicaOf {
    pub(super) original: usize,
    pub(super) replica: usize,
}

impl<'a> CheckpointReader<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        Self::with_content(checkpoint, None)
    }

    /// Makes a reader. `memory` is the content of the checkpoint's only file, if that file is not
    /// on disk.
    pub fn with_content(checkpoint: &'a Checkpoint, memory: Option<&'a [u8]>) -> Self {
        Self {
            checkpoint,
            files: OpenFiles::new(&checkpoint.files, memory),
            chunks_by_tensor: checkpoint.chunks_by_tensor(),
        }
    }

    pub fn checkpoint(&self) -> &'a Checkpoint {
        self.checkpoint
    }

    /// Returns the indices of a tensor's chunks.
    pub fn chunks_of(&self, tensor: usize) -> &[usize] {
        &self.chunks_by_tensor[tensor]
    }

    /// Returns one tensor, read from the first of each set of replicas. The values can be trusted
    /// only if [`Self::faults`] finds nothing.
    pub fn values(&self, tensor: usize) -> TensorValues<'_> {
        self.values_from(tensor, &self.roles(tensor).originals)
    }

    pub fn all_values(&self) -> Vec<TensorValues<'_>> {
        let tensors = 0..self.checkpoint.tensors.len();
        tensors.map(|tensor| self.values(tensor)).collect()
    }

    /// Returns a tensor that is read only from the given `chunks`.
    pub fn values_from(&self, tensor: usize, chunks: &[usize]) -> TensorValues<'_> {
        let tensor = &self.checkpoint.tensors[tensor];
        let regions = chunks
            .iter()
            .map(|&chunk| ChunkSource::new(&self.files, self.chunk(chunk), tensor.dtype));
        TensorValues::new(&tensor.name, tensor.dtype, &tensor.shape, regions.collect())
    }

    /// Returns one chunk as a tensor of its own.
    pub fn chunk_values(&self, index: usize) -> TensorValues<'_> {
        let chunk = self.chunk(index);
        self.values_from(chunk.tensor, &[index])
            .cropped(&chunk.region)
    }

    /// Returns whether the tensor's chunks hold each element once, apart from replicas that agree.
    pub fn is_whole(&self, tensor: usize) -> Result<bool, SystemError> {
        let roles = self.roles(tensor);
        let regions: Vec<_> = roles
            .originals
            .iter()
            .map(|&at| &self.chunk(at).region)
            .collect();
        let shape = &self.checkpoint.tensors[tensor].shape;
        Ok(find_fault(shape, &regions).is_none() && self.unequal_replica(&roles)?.is_none())
    }

    pub(super) fn chunk(&self, index: usize) -> &'a Chunk {
        &self.checkpoint.chunks[index]
    }

    pub(super) fn roles(&self, tensor: usize) -> OriginalsAndReplicas {
        let mut firsts = HashMap::new();
        let mut roles = OriginalsAndReplicas {
            originals: Vec::new(),
            replicas: Vec::new(),
        };
        for &index in self.chunks_of(tensor) {
            let chunk = self.chunk(index);
            let original = match chunk.replica_group {
                Some(group) => *firsts.entry((group, &chunk.region)).or_insert(index),
                None => index,
            };
            if original == index {
                roles.originals.push(index);
            } else {
                roles.replicas.push(ReplicaOf {
                    original,
                    replica: index,
                });
            }
        }
        roles
    }

    pub(super) fn unequal_replica<'r>(
        &self,
        roles: &'r OriginalsAndReplicas,
    ) -> Result<Option<&'r ReplicaOf>, SystemError> {
        for pair in &roles.replicas {
            let is_same_place = self.chunk(pair.original) == self.chunk(pair.replica);
            let original = self.chunk_values(pair.original);
            if !is_same_place && !original.equals(&self.chunk_values(pair.replica))? {
                return Ok(Some(pair));
            }
        }
        Ok(None)
    }
}
