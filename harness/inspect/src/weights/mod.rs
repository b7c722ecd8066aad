//! Finds the weights at a path that a user gives, and digests, compares or exports them.

mod choice;
mod companions;
mod contents;
mod diff;
mod digests;
mod error;
mod export;
mod locate;
mod meter;
mod model_config;
mod open;
mod optimizer;

pub use choice::{AsModel, NameChoice, Reading};
pub use contents::Contents;
pub use diff::{DiffOptions, DiffReport, DiffRequest, DiffSide};
pub use digests::CheckpointDigests;
pub use error::WeightsError;
pub use meter::Meter;
pub use open::Weights;
