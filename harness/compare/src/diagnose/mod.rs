//! Says what went wrong, not only where. A cause is claimed only when the bytes show it.
//!
//! [`Tracer`] tries the explanations in turn: arithmetic, another tensor's values, a known order,
//! whole rows or columns by their fingerprints, and then blocks by a search from the first wrong element.

mod arithmetic;
mod blocks;
mod cause;
mod chance;
mod donors;
mod elements;
mod fills;
mod fingerprints;
mod grid;
mod lines;
mod model_terms;
mod moves;
mod orders;
mod shapes;
mod spot;
mod tally;
#[cfg(test)]
mod tests;
mod tracer;

pub use cause::Cause;
pub use fills::POISON;
pub use tally::{Tally, WrongElement};
pub use tracer::{Clues, Tracer};
