//! A run from start to end: the backend is set up, the cases are judged, and the results are kept.

mod conclusion;
mod destination;
mod plan;
mod rerun;
mod setup;
mod terms;

pub(crate) use crate::schedule::interrupt;
pub(crate) use conclusion::{Completeness, Conclusion};
pub(crate) use destination::{Destination, FileKind, require_distinct, require_writable_folder};
pub(crate) use plan::{BaselineUse, RunPlan};
pub(crate) use rerun::{Audience, rerun_line, shell_word};
pub(crate) use setup::{BackendChoice, Setup, SetupError, make_scratch};
pub(crate) use terms::{OutputFormat, Terms};
