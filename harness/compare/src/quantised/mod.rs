//! Compares a quantised tensor with the tensor that it was made from.
//!
//! A quantised tensor stores a small *code* for each value and a *scale* for each block of values.
//! A value is right if it is within one step of the original, where a step is the distance from
//! its code to the next, times the scale. A block is also wrong if its scale is far wider than its
//! values need, because wide enough steps would make any value right.

mod check;
mod codes;
mod diagnose;
mod ggml_blocks;
mod tensor;
#[cfg(test)]
mod tests;

pub use check::QuantisedDifferences;
pub use codes::{power_of_two_below, to_floats};
pub use diagnose::{Neighbour, explain};
pub use tensor::{QuantisedTensor, UnfitScales};
