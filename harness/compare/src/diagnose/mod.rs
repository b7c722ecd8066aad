//! Explains why a tensor is wrong. A cause is named only when the bytes show it.
//!
//! [`CauseFinder`] tries these explanations in turn: a mistake in arithmetic, another tensor's values, a
//! known reordering, whole rows or columns found by their hashes, and blocks found by a search from
//! the first wrong element.

mod arithmetic;
mod blocks;
mod cause;
mod cause_finder;
mod differences;
mod elements;
mod fills;
mod grid;
mod line_hashes;
mod lines;
mod match_evidence;
mod model_terms;
mod moves;
mod orders;
mod origins;
mod quantisation_mistake;
mod shapes;
mod tensor_part;
#[cfg(test)]
mod tests;

pub use cause::Cause;
pub use cause_finder::{CaseClues, CauseFinder};
pub use differences::{ElementDifferences, WrongElement};
pub use fills::POISON;
pub use quantisation_mistake::QuantisationMistake;
