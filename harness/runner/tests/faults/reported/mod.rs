//! Lists the kinds of bug that have been reported against public projects, or that the real
//! libraries show in this suite.
//!
//! Each is restated as one fault of the naive resharder. The report may show the same trigger with
//! another mechanism.

mod fused;
mod offsets;
mod tensors;

use crate::fault::Fault;

pub(crate) const FAULTS: &[&[Fault]] = &[offsets::FAULTS, fused::FAULTS, tensors::FAULTS];
