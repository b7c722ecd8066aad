//! The JSON report, and everything that is made from it.

mod entry;
mod grouping;
mod merge;
mod options;
#[cfg(feature = "reports")]
pub mod page;
mod picture;
mod record;

pub use entry::{CaseReport, Rejection, SkippedBy, Verdict};
pub use grouping::{FailureGroup, group_failures};
pub use merge::{MergeError, NamedReport, merge_parts};
pub use options::{Flag, RunOptions};
pub use picture::*;
pub use record::{BrokenCase, Identity, Incomplete, Partition, Report, ReportError};
