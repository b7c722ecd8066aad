//! Stores the results of a run as JSON and as a baseline, and renders them.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod baseline;
mod entry;
mod grouping;
#[cfg(feature = "rendering")]
mod junit;
mod merge;
mod options;
#[cfg(feature = "rendering")]
pub mod page;
mod picture;
mod record;
mod upgrade;

pub use baseline::{Baseline, BaselineComparison, BaselineError, Deviation, TestResult};
pub use entry::{CaseReport, Rejection, SkippedBy, Verdict};
pub use grouping::{FailureGroup, group_failures};
#[cfg(feature = "rendering")]
pub use junit::Junit;
pub use merge::{MergeError, NamedReport, merge_parts};
pub use options::{Flag, RunOptions};
pub use picture::*;
pub use record::{BrokenCase, Identity, Incomplete, Partition, Report, ReportError};
