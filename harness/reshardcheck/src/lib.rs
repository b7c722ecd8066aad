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
mod cli;
mod reference;

pub use reference::{Reference, reshard};
pub use reshardcheck_conformance::{
    Backend, Failure, Job, Manifest, SourceFragment, StoredRegion, Tests,
};

/// The body of the `reshardcheck` binary. Not part of the library's interface.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub fn __main() -> std::process::ExitCode {
    cli::main()
}
