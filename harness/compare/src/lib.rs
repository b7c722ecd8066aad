//! Differences between tensors, and their causes. It serves `diff` and the judge.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

pub mod diagnose;

mod cast;
mod conversion;
mod pair;
mod read;
mod rename;
mod rename_guess;

pub use cast::{Cast, CastError, is_castable};
pub use conversion::Conversion;
pub use pair::TensorPair;
pub use read::{CheckpointReader, OnBytes, TensorValues, dense_strides};
pub use rename::{Rename, RenameError};
pub use rename_guess::NameMismatch;
