//! A bit-exact conformance suite for code that merges and reshards model checkpoints.
//!
//! Implement [`Backend`], and run the corpus against it from a test with `harness = false`:
//!
//! ```no_run
//! use reshardcheck::{Backend, Failure, Job, Tests};
//!
//! struct Mine;
//!
//! impl Backend for Mine {
//!     fn reshard(&self, job: &Job) -> Result<(), Failure> {
//!         let fragments = job.manifest()?.fragments;
//!         Err(Failure::unsupported(format!("{} fragments, and no code for them yet", fragments.len())))
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Tests::new(Mine).run()
//! }
//! ```
#![warn(missing_docs)]

#[cfg(feature = "cli")]
mod authoring;
mod backend;
mod bridge;
#[cfg(feature = "cli")]
mod checking;
#[cfg(feature = "cli")]
mod cli;
mod corpus;
mod failure;
#[cfg(feature = "cli")]
mod fuzz;
#[cfg(feature = "cli")]
mod generation;
#[cfg(feature = "cli")]
mod host;
mod index;
mod input;
mod job;
#[cfg(feature = "cli")]
mod schedule;
#[cfg(feature = "cli")]
mod selection;
#[cfg(feature = "cli")]
mod session;
mod validation;
#[cfg(feature = "cli")]
mod weights;

pub use backend::{Backend, Reference, reshard};
pub use bridge::Tests;
pub use failure::Failure;
pub use job::{Job, Manifest, SourceFragment, StoredRegion};

/// The body of the `reshardcheck` binary. Not part of the library's interface.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub fn __main() -> std::process::ExitCode {
    cli::main()
}
