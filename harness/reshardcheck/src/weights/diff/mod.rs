//! Compares two checkpoints bit for bit, whatever their formats and layouts.

mod by_digest;
mod by_values;
mod hints;
mod report;
mod request;

pub(crate) use report::{DiffReport, DiffSide};
pub(crate) use request::DiffRequest;
