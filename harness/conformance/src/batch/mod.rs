//! Runs a whole selection of cases, several at a time, for the `run` command.

mod plan;
mod pool;
mod recheck;
mod report_files;
mod results;
mod schedule;

pub use plan::BatchPlan;
pub use report_files::ReportFiles;
pub use results::{BaselineUpdate, BatchResults};
