//! Says what went wrong, not only where. A cause is claimed only when the bytes show it.

mod arithmetic;
mod evidence;
mod tally;
mod transposition;

pub use evidence::{Evidence, Observed};
pub use tally::Tally;
