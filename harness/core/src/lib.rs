//! Defines the terms that every other crate shares: tensors, regions, digests, refusals and
//! checkpoints.
//!
//! This crate is internal to `reshardcheck`, and its items may change in any release.

mod checkpoint;
mod digest;
mod dtype;
mod ggml_type;
pub mod json_structure;
mod limits;
mod piece;
mod refusal;
mod region;
pub mod tensor_file;

pub use checkpoint::{Checkpoint, Checksum, Chunk, LogicalTensor, PendingOperations, Role};
pub use digest::{Digest, Hasher};
pub use dtype::Dtype;
pub use ggml_type::GgmlType;
pub use limits::Limits;
pub use piece::{
    Padding, PaddingSemantic, Piece, Row, View, element_count, row_major_strides, unravel,
};
pub use refusal::{Detail, Error, Refusal};
pub use region::{Dims, Region};
