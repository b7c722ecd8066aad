//! Stages a job, calls a backend, and judges what it wrote.
//!
//! Nothing here may use the resharder, which is one of the backends that it judges.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod case;
mod disk;
pub mod driver;
mod error;
mod folder_remover;
mod job_layout;
mod job_runner;
mod judge;
mod outcome;
pub mod protocol;
mod replay;
mod runner;
mod running_backend;
mod snapshot;
mod stage;

pub use case::{FileContent, TestCase};
pub use error::RunError;
pub use job_layout::{AddedFile, InnerPath, JobLayout, LayoutError};
pub use job_runner::{Options, Readiness, StageSource};
pub use judge::*;
pub use outcome::Outcome;
pub use replay::{Reproduction, reproduce};
pub use runner::Runner;
pub use stage::stage_job;
