//! Kinds of bug that have been reported against public projects, or that the real libraries show here.
//!
//! Each is restated as one fault of the model. A report may show the same trigger with another mechanism.

mod fused;
mod offsets;
mod tensors;

use crate::flaw::Fault;

pub(crate) const FAULTS: &[&[Fault]] = &[offsets::FAULTS, fused::FAULTS, tensors::FAULTS];
