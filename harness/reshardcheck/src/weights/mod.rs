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
mod output;

pub(crate) use choice::{AsModel, NameChoice, Reading};
pub(crate) use contents::Contents;
pub(crate) use diff::{DiffReport, DiffRequest, DiffSide};
pub(crate) use digests::CheckpointDigests;
pub(crate) use error::WeightsError;
pub(crate) use meter::Meter;
pub(crate) use open::Weights;
pub(crate) use output::read_output;
