//! Reads cases and jobs, giving the refusals of the file, the set and the records in their order.
//!
//! Values stay unparsed text until their turn comes. That way a value of the wrong type gets its own
//! field's refusal, and an integer past 64 bits is not mistaken for a float.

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
