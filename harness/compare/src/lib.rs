//! Finds the differences between tensors and explains them, for `diff` and for the judge.
//!
//! This crate is internal to `reshardcheck`, and its items may change in any release.

pub mod diagnose;
pub mod quantised;

mod cast;
mod conversion;
mod pair;
mod read;
mod rename;
mod rename_guess;

pub use cast::{Cast, CastError, is_castable};
pub use conversion::{CastScope, Conversion};
pub use pair::TensorPair;
pub use read::{CheckpointReader, ProgressCallback, TensorValues, dense_strides};
pub use rename::{Rename, RenameError};
pub use rename_guess::NameMismatch;
