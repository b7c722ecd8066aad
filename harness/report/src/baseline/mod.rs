//! A file of known failures, which a run is held to.
//!
//! Each line is a case id and its verdict, or a comment. `@seen` lines have a fingerprint of every case
//! that an update has met. That is how an unlisted new case is told from an unlisted pass, and a case of
//! another corpus from a mistyped id.

mod comparison;
mod contents;
mod file;
mod line;

pub use comparison::{BaselineComparison, Deviation, TestResult};
pub use contents::Baseline;
pub use file::BaselineError;
