//! The weights at a path that a user gives: finding them, and `digest`, `diff` and `reshard` on them.

mod choice;
mod contents;
mod diff;
mod digests;
mod error;
mod export;
mod locate;
mod meter;
mod open;

pub use choice::{AsModel, NameChoice, Reading};
pub use contents::Contents;
pub use diff::{DiffReport, DiffRequest, DiffSide};
pub use digests::CheckpointDigests;
pub use error::WeightsError;
pub use meter::Meter;
pub use open::Weights;
