//! Differences between tensors, and their causes. It serves `diff` and the judge.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

pub mod diagnose;

mod cast;
mod conversion;
mod read;
mod rename;

pub use cast::{Cast, CastError, is_castable};
pub use conversion::Conversion;
pub use read::{CheckpointReader, OnBytes, TensorValues, dense_strides};
pub use rename::{Rename, RenameError};
