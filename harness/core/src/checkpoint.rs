//! Defines the checkpoint, which every case, job and real format becomes. It is a table of tensors,
//! a table of files, and chunks that point into both.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use half::{bf16, f16};
use reshardcheck_support::Scratch;
use serde::Serialize;

use crate::{Dims, Dtype, Piece, Region, View, element_count};

/// A set of tensors and the files that store them.
///
/// The code that builds a checkpoint guarantees that each chunk lies inside its tensor and inside
/// its file. The code that reads it must check coverage, replicas, ties and checksums.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    pub files: Vec<PathBuf>,
    /// The tensors, in any order. Two tensors with one name are a fault of the checkpoint.
    pub tensors: Vec<LogicalTensor>,
    /// The chunks, in any order. A tensor without elements needs no chunk.
    pub chunks: Vec<Chunk>,
    pub checksums: Vec<Checksum>,
    /// The folder for any files that a reader had to decode. It lives as long as the checkpoint.
    pub scratch: Option<Arc<Scratch>>,
}

/// A whole tensor, however it is cut into chunks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogicalTensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub role: Role,
    /// The tensor's tie group. All tensors of one group must hold the same bytes.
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
    /// The chunk's tensor, as an index into [`Checkpoint::tensors`].
    pub tensor: usize,
    /// The chunk's file, as an index into [`Checkpoint::files`].
    pub file: usize,
    pub region: Region,
    /// The position of the region's first element, in bytes from the start of the file.
    pub start: u64,
    /// The stride of each axis, in elements.
    pub strides: Dims,
    pub lazy: PendingOperations,
    /// Chunks of one tensor with the same region and the same group are copies, which must agree.
    /// Any other chunks that share elements overlap, which is a fault.
    pub replica_group: Option<u32>,
}

impl LogicalTensor {
    /// Makes a parameter that is not tied to another.
    pub fn new(name: impl Into<String>, dtype: Dtype, shape: &[u64]) -> Self {
        Self {
            name: name.into(),
            dtype,
            shape: shape.to_vec(),
            role: Role::Parameter,
            tie_group: None,
        }
    }

    /// Returns the tensor's size in bytes, or `u64::MAX` if that is too large to count.
    pub fn bytes(&self) -> u64 {
        let elements = element_count(&self.shape).unwrap_or(u64::MAX);
        elements.saturating_mul(self.dtype.width() as u64)
    }
}

impl Chunk {
    /// Returns the number of stored elements from the chunk's first element to its last.
    pub fn span(&self) -> u64 {
        if self.region.is_empty() {
            return 0;
        }
        let steps = self.region.extent.iter().zip(&self.strides);
        1 + steps.map(|(len, stride)| (len - 1) * stride).sum::<u64>()
    }
}

impl Checkpoint {
    /// Returns a file's name without its folder, for messages.
    pub fn file_name(&self, file: usize) -> Cow<'_, str> {
        let name = self.files[file].file_name();
        name.unwrap_or_default().to_string_lossy()
    }

    /// Returns the total size of the logical tensors in bytes.
    pub fn bytes(&self) -> u64 {
        let sizes = self.tensors.iter().map(LogicalTensor::bytes);
        sizes.fold(0, u64::saturating_add)
    }

    /// Returns the indices of each tensor's chunks.
    pub fn chunks_by_tensor(&self) -> Vec<Vec<usize>> {
        let mut lists = vec![Vec::new(); self.tensors.len()];
        for (index, chunk) in self.chunks.iter().enumerate() {
            lists[chunk.tensor].push(index);
        }
        lists
    }

    /// Describes a chunk as a piece whose payload begins at the chunk's `start`.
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

/// Operations that a framework records beside a tensor instead of applying them to its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PendingOperations {
    pub negate: bool,
    pub conjugate: bool,
    /// A number to add to each float, for a norm that Megatron stores minus one.
    pub shift: i8,
}

/// The CRC-32 that a file declares for a range of its own bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checksum {
    /// The checked file, as an index into [`Checkpoint::files`].
    pub file: usize,
    pub start: u64,
    pub len: u64,
    pub crc32: u32,
}

impl PendingOperations {
    /// Turns whole stored elements into the values that they stand for.
    pub fn apply(self, dtype: Dtype, elements: &mut [u8]) {
        if self == Self::default() {
            return;
        }
        let width = dtype.width();
        for element in elements.chunks_exact_mut(width) {
            if self.shift != 0 {
                add_to_float(dtype, element, self.shift);
            } else if dtype == Dtype::Complex64 {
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

/// Adds in the float's own precision, as PyTorch does. No norm is stored in any other dtype than these.
fn add_to_float(dtype: Dtype, element: &mut [u8], shift: i8) {
    let sum = dtype.number(Dtype::bits(element)) + f64::from(shift);
    match dtype {
        Dtype::Float64 => element.copy_from_slice(&sum.to_le_bytes()),
        Dtype::Float32 => element.copy_from_slice(&(sum as f32).to_le_bytes()),
        Dtype::Float16 => element.copy_from_slice(&f16::from_f32(sum as f32).to_le_bytes()),
        Dtype::Bfloat16 => element.copy_from_slice(&bf16::from_f32(sum as f32).to_le_bytes()),
        _ => {}
    }
}
