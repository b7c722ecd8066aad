//! A run from start to end: the backend is set up, the cases are judged, and the results are kept.

mod conclusion;
mod converter_options;
mod destination;
mod plan;
mod rerun;
mod setup;

pub use crate::schedule::interrupt;
pub use conclusion::{Completeness, Conclusion};
pub use converter_options::{ConverterOptions, OutputFormat};
pub use destination::{Destination, FileKind, require_distinct, require_writable_folder};
pub use plan::{BaselineUse, RunPlan};
pub use rerun::{Audience, rerun_line, shell_word};
pub use setup::{BackendChoice, Setup, SetupError, make_scratch};
