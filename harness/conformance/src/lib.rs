//! Chooses cases and runs them against a backend, for the command line, `cargo test` and pytest.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

#[cfg(feature = "cli")]
pub mod authoring;
mod backend;
mod bridge;
#[cfg(feature = "cli")]
mod converter_output;
pub mod corpus;
mod failure;
#[cfg(feature = "cli")]
pub mod fuzz;
#[cfg(feature = "cli")]
pub mod generation;
#[cfg(feature = "cli")]
pub mod host;
pub mod index;
mod job;
#[cfg(feature = "cli")]
pub mod run;
#[cfg(feature = "cli")]
pub mod schedule;
#[cfg(feature = "cli")]
pub mod selection;
pub mod validation;

pub use backend::Backend;
pub use bridge::Tests;
pub use failure::{Failure, failure_of_reading};
pub use job::{Job, Manifest, SourceFragment, StoredRegion};
