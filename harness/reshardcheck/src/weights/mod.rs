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
mod plain_view;

pub(crate) use choice::{ModelChoice, NameChoice, Reading};
pub(crate) use contents::Contents;
pub(crate) use diff::{DiffReport, DiffRequest, Side};
pub(crate) use digests::Digests;
pub(crate) use error::WeightsError;
pub(crate) use meter::Meter;
pub(crate) use open::Weights;
pub(crate) use output::read_output;
