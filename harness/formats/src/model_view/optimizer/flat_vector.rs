//! A vector that holds the elements of several parameters, and the named moments that are cut from such vectors.

use std::collections::HashMap;
use std::ops::Range;

use reshardcheck_core::{Checkpoint, Chunk, Dtype, LogicalTensor, Region, row_major_strides};

use crate::zero::regions_of;

/// A vector whose parts may lie in several files.
#[derive(Clone)]
pub(super) struct FlatVector {
    pub(super) dtype: Dtype,
    pub(super) len: u64,
    /// The stored parts, by their position in the vector.
    parts: Vec<Chunk>,
}

impl FlatVector {
    /// Returns every tensor of one axis, by its name.
    pub(super) fn all_in(checkpoint: &Checkpoint) -> HashMap<&str, Self> {
        let mut vectors = HashMap::new();
        for (tensor, chunks) in checkpoint.tensors.iter().zip(checkpoint.chunks_by_tensor()) {
            let &[len] = &tensor.shape[..] else { continue };
            let chunks = chunks.into_iter().map(|index| &checkpoint.chunks[index]);
            let mut parts: Vec<Chunk> =
                chunks.filter(|it| !it.region.is_empty()).cloned().collect();
            parts.sort_by_key(|part| part.region.offset[0]);
            let dtype = tensor.dtype;
            vectors.insert(tensor.name.as_str(), Self { dtype, len, parts });
        }
        vectors
    }

    /// Returns the part of a vector that a chunk holds along its last axis. Its other axes have one element.
    pub(super) fn of_last_axis(dtype: Dtype, chunk: &Chunk) -> Self {
        let axis = chunk.region.axes() - 1;
        let part = Chunk {
            region: Region::new(&chunk.region.offset[axis..], &chunk.region.extent[axis..]),
            strides: chunk.strides[axis..].into(),
            ..chunk.clone()
        };
        Self {
            dtype,
            len: chunk.region.end(axis),
            parts: vec![part],
        }
    }

    /// Puts another vector after this one. It gives `None` if the two cannot be one vector.
    pub(super) fn append(&mut self, next: &Self) -> Option<()> {
        let len = self
            .len
            .checked_add(next.len)
            .filter(|_| next.dtype == self.dtype)?;
        for mut part in next.parts.iter().cloned() {
            part.region.offset[0] += self.len;
            self.parts.push(part);
        }
        self.len = len;
        Some(())
    }

    /// Returns the stored runs of the elements in `range`, in order, with positions that count from its start.
    pub(super) fn runs(&self, range: Range<u64>) -> impl Iterator<Item = Chunk> {
        let before = self
            .parts
            .partition_point(|it| it.region.end(0) <= range.start);
        let parts = self.parts[before..].iter();
        let parts = parts.take_while(move |part| part.region.offset[0] < range.end);
        parts.filter_map(move |part| {
            let first = part.region.offset[0].max(range.start);
            let len = part.region.end(0).min(range.end).checked_sub(first)?;
            let skipped = (first - part.region.offset[0]) * part.strides[0];
            Some(Chunk {
                region: Region::new(&[first - range.start], &[len]),
                start: part.start + skipped * self.dtype.width() as u64,
                ..part.clone()
            })
        })
    }
}

/// A checkpoint to which moments are added under the names of their parameters.
pub(super) struct NamedMoments {
    checkpoint: Checkpoint,
    positions: HashMap<String, usize>,
}

impl NamedMoments {
    /// Starts with the files of `source`, and with those of its tensors that `keeps` accepts.
    pub(super) fn beside(source: &Checkpoint, keeps: impl Fn(&str) -> bool) -> Self {
        let mut checkpoint = Checkpoint {
            files: source.files.clone(),
            checksums: source.checksums.clone(),
            scratch: source.scratch.clone(),
            ..Checkpoint::default()
        };
        for (kept, chunks) in source.tensors.iter().zip(source.chunks_by_tensor()) {
            if keeps(&kept.name) {
                let tensor = checkpoint.tensors.len();
                checkpoint.tensors.push(kept.clone());
                checkpoint
                    .chunks
                    .extend(chunks.into_iter().map(|index| Chunk {
                        tensor,
                        ..source.chunks[index].clone()
                    }));
            }
        }
        let positions = HashMap::new();
        Self {
            checkpoint,
            positions,
        }
    }

    /// Fills `region` of the moment `name`, row by row, with the elements of `vector` from `first` on.
    pub(super) fn fill(
        &mut self,
        name: String,
        shape: &[u64],
        region: &Region,
        vector: &FlatVector,
        first: u64,
    ) {
        let Checkpoint {
            tensors, chunks, ..
        } = &mut self.checkpoint;
        let tensor = *self.positions.entry(name).or_insert_with_key(|name| {
            tensors.push(LogicalTensor::new(name, vector.dtype, shape));
            tensors.len() - 1
        });
        for run in vector.runs(first..first + region.elements()) {
            // The stride of a vector of one element is arbitrary, and may be huge.
            let step = if run.region.elements() > 1 {
                run.strides[0]
            } else {
                0
            };
            let mut start = run.start;
            for mut part in regions_of(&region.extent, run.region.offset[0]..run.region.end(0)) {
                for (index, corner) in part.offset.iter_mut().zip(&region.offset) {
                    *index += corner;
                }
                let bytes = part.elements() * step * vector.dtype.width() as u64;
                let strides = row_major_strides(&part.extent);
                chunks.push(Chunk {
                    tensor,
                    start,
                    strides: strides.iter().map(|stride| stride * step).collect(),
                    region: part,
                    ..run.clone()
                });
                start += bytes;
            }
        }
    }

    pub(super) fn into_checkpoint(self) -> Checkpoint {
        self.checkpoint
    }
}
