//! Chooses cases and runs them against a backend.
//!
//! `corpus` has the cases and `selection` chooses among them. [`run::ConformanceRun`] runs them and holds their
//! verdicts to a baseline. Three front ends drive it: `batch` for the `run` command, `cargo_tests` and `pytest`.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

#[cfg(feature = "cli")]
pub mod authoring;
mod backend;
#[cfg(feature = "cli")]
pub mod batch;
mod cargo_tests;
#[cfg(feature = "cli")]
mod converter_output;
pub mod corpus;
pub mod destination;
mod failure;
#[cfg(feature = "cli")]
pub mod fuzz;
#[cfg(feature = "cli")]
pub mod generation;
pub mod index;
#[cfg(feature = "cli")]
pub mod interrupt;
mod job;
#[cfg(feature = "cli")]
pub mod pytest;
pub mod run;
pub mod selection;
#[cfg(feature = "cli")]
pub mod starters;
pub mod validation;

pub use backend::Backend;
pub use cargo_tests::Tests;
pub use failure::{Failure, failure_of_reading};
pub use job::{Job, Manifest, SourceFragment, StoredRegion};
