//! Stages a job, calls a backend, judges what it wrote, diagnoses and reports.
//!
//! Nothing here may use the resharder, which is one of the backends that it judges.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod baseline;
mod case;
mod disk;
pub mod driver;
mod error;
mod janitor;
mod judge;
#[cfg(feature = "reports")]
mod junit;
mod outcome;
pub mod protocol;
mod replay;
pub mod report;
mod runner;
mod seat;
mod snapshot;
mod stage;
mod workbench;

pub use baseline::{Baseline, BaselineError, Deviation, Standing, TestResult};
pub use case::{FileContent, TestCase};
pub use error::RunError;
pub use judge::*;
#[cfg(feature = "reports")]
pub use junit::Junit;
pub use outcome::Outcome;
pub use replay::{Reproduction, reproduce};
pub use runner::Runner;
pub use stage::stage_job;
pub use workbench::{Options, Readiness, StageSource};
