//! Parses cases and jobs. Faults of the file come first, then faults of the set of records, then
//! faults of single records.
//!
//! A value stays unparsed text until it is checked. A value of the wrong type therefore gets its
//! own field's refusal, and an integer past 64 bits is not mistaken for a float.

mod document;
mod faults;
mod fragment;
mod lists;
mod object;
mod piece;
#[cfg(test)]
mod tests;
mod value;

pub use document::{CaseFile, JobFile, read_manifest};
