//! Compares two checkpoints bit for bit, whatever their formats and layouts.

mod by_digest;
mod by_values;
mod configs;
mod explain;
mod groups;
mod hints;
mod merged;
mod options;
mod overflow;
mod quantised;
mod report;
mod request;
mod unbounded;
mod unjudged;

pub(super) use by_values::has_same_tensors;
pub use options::DiffOptions;
pub(super) use overflow::has_non_finite;
pub use report::{DiffReport, DiffSide};
pub use request::DiffRequest;
