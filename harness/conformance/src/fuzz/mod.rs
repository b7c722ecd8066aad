//! Runs random cases against a backend, and shrinks and saves the first failure.

mod drawing;
mod fuzz_run;
mod search;
mod sketch;

pub use drawing::FuzzScope;
pub use fuzz_run::{FuzzResults, FuzzRun, SavedFailure};
