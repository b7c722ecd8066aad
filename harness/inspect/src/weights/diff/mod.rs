//! Compares two checkpoints bit for bit, whatever their formats and layouts.

mod by_digest;
mod by_values;
mod hints;
mod report;
mod request;

pub use report::{DiffReport, DiffSide};
pub use request::DiffRequest;
