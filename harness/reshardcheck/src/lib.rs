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
//!         let text = std::fs::read_to_string(job.source().join("job.json"))?;
//!         Err(Failure::unsupported(format!("{} bytes of job, and no code for it yet", text.len())))
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Tests::new(Mine).run()
//! }
//! ```
#![warn(missing_docs)]

mod backend;
mod bridge;
mod checking;
mod cli;
mod corpus;
mod fuzz;
mod generation;
mod host;
mod index;
mod input;
mod schedule;
mod selection;
mod session;
mod validation;
mod weights;

pub use backend::{Backend, Failure, Job, Reference, reshard};
pub use bridge::Tests;

/// The body of the `reshardcheck` binary. Not part of the library's interface.
#[doc(hidden)]
pub fn __main() -> std::process::ExitCode {
    cli::main()
}
