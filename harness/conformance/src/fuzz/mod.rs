//! Runs random cases against a backend, and shrinks and saves the first failure.

mod fuzz_run;
mod scope;
mod search;
mod sketch;

pub use fuzz_run::{FuzzResults, FuzzRun, SavedFailure};
pub use scope::FuzzScope;
