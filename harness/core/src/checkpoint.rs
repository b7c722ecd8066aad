//! The one model that cases, jobs and real checkpoints all become: tensors, files, and chunks that
//! point into both.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use reshardcheck_support::Scratch;
use serde::Serialize;

use crate::{Dims, Dtype, Piece, Region, View, element_count};

/// Whoever builds one guarantees that each chunk lies inside its tensor and inside its file.
/// Coverage, replicas, ties and checksums are left to whoever reads it.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    pub files: Vec<PathBuf>,
    /// In any order. Two of one name are a fault of the checkpoint.
    pub tensors: Vec<LogicalTensor>,
    /// In any order. A tensor without elements needs none.
    pub chunks: Vec<Chunk>,
    pub checksums: Vec<Checksum>,
    /// Holds those of the files that a reader had to decode, for as long as the checkpoint lives.
    pub scratch: Option<Arc<Scratch>>,
}

/// A whole tensor, however it is cut.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogicalTensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub role: Role,
    /// Tensors of one tie group must hold the same bytes.
    pub tie_group: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Parameter,
    PersistentBuffer,
}

/// One region of a tensor, as one file stores it.
///
/// Element `region.offset + i` of the tensor is at byte `start + width * sum(i[k] * strides[k])`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// An index into [`Checkpoint::tensors`].
    pub tensor: usize,
    /// An index into [`Checkpoint::files`].
    pub file: usize,
    pub region: Region,
    /// Of the region's first element, in bytes from the start of the file.
    pub start: u64,
    /// In elements, one for each axis.
    pub strides: Dims,
    pub lazy: Lazy,
    /// Chunks of one tensor with the same region and the same group are copies, which must agree.
    /// Any other chunks that share elements overlap, which is a fault.
    pub replica_group: Option<u32>,
}

impl LogicalTensor {
    /// An untied parameter.
    pub fn new(name: impl Into<String>, dtype: Dtype, shape: &[u64]) -> Self {
        Self {
            name: name.into(),
            dtype,
            shape: shape.to_vec(),
            role: Role::Parameter,
            tie_group: None,
        }
    }

    /// `u64::MAX` if there are too many to count.
    pub fn bytes(&self) -> u64 {
        let elements = element_count(&self.shape).unwrap_or(u64::MAX);
        elements.saturating_mul(self.dtype.width() as u64)
    }
}

impl Chunk {
    /// The number of stored elements from its first to its last.
    pub fn span(&self) -> u64 {
        if self.region.is_empty() {
            return 0;
        }
        let steps = self.region.extent.iter().zip(&self.strides);
        1 + steps.map(|(len, stride)| (len - 1) * stride).sum::<u64>()
    }
}

impl Checkpoint {
    /// A file's name without its folder, for messages.
    pub fn file_name(&self, file: usize) -> Cow<'_, str> {
        let name = self.files[file].file_name();
        name.unwrap_or_default().to_string_lossy()
    }

    /// The bytes of all logical tensors.
    pub fn bytes(&self) -> u64 {
        let sizes = self.tensors.iter().map(LogicalTensor::bytes);
        sizes.fold(0, u64::saturating_add)
    }

    /// For each tensor, the indices of its chunks.
    pub fn chunks_by_tensor(&self) -> Vec<Vec<usize>> {
        let mut lists = vec![Vec::new(); self.tensors.len()];
        for (index, chunk) in self.chunks.iter().enumerate() {
            lists[chunk.tensor].push(index);
        }
        lists
    }

    /// A chunk as a piece whose payload begins at the chunk's `start`.
    pub fn piece_of(&self, chunk: &Chunk) -> Piece {
        let tensor = &self.tensors[chunk.tensor];
        let file = self.file_name(chunk.file);
        let whole = Piece::whole(&tensor.name, tensor.dtype, &tensor.shape, &file);
        Piece {
            view: Some(View {
                offset: 0,
                payload_shape: vec![chunk.span()],
                strides: chunk.strides.to_vec(),
            }),
            ..whole.with_region(&chunk.region.offset, &chunk.region.extent)
        }
    }
}

/// Operations that PyTorch records beside a tensor instead of applying them to its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lazy {
    pub negate: bool,
    pub conjugate: bool,
}

/// The CRC-32 that a file declares for a range of its own bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checksum {
    /// An index into [`Checkpoint::files`].
    pub file: usize,
    pub start: u64,
    pub len: u64,
    pub crc32: u32,
}

impl Lazy {
    /// Turns whole stored elements into the values that they stand for.
    pub fn apply(self, dtype: Dtype, elements: &mut [u8]) {
        if self == Self::default() {
            return;
        }
        let width = dtype.width();
        for element in elements.chunks_exact_mut(width) {
            if dtype == Dtype::Complex64 {
                element[3] ^= u8::from(self.negate) << 7;
                element[7] ^= u8::from(self.negate != self.conjugate) << 7;
            } else if self.negate && dtype.is_float() {
                element[width - 1] ^= 0x80;
            } else if self.negate {
                element
                    .copy_from_slice(&Dtype::bits(element).wrapping_neg().to_le_bytes()[..width]);
            }
        }
    }
}
