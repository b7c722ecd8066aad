//! Stages a job, calls a backend, judges what it wrote, diagnoses and reports.
//!
//! Nothing here may use the resharder, which is one of the backends that it judges.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod baseline;
mod case;
pub mod driver;
mod janitor;
mod judge;
pub mod protocol;
pub mod report;
mod runner;
mod snapshot;
mod stage;

pub use baseline::{Baseline, Standing, TestResult};
pub use case::TestCase;
pub use runner::{Options, Outcome, ReadOutput, Restage, Runner};
pub use stage::stage_job;
