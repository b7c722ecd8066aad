//! Runs cases against one backend, and holds their verdicts to a baseline.

mod baseline;
mod conformance_run;
#[cfg(feature = "cli")]
mod converter_options;
#[cfg(feature = "cli")]
mod rerun;
#[cfg(feature = "cli")]
mod setup;

pub use baseline::{BaselineFile, BaselineFileError, BaselineMode};
pub use conformance_run::{ConformanceRun, FinishError, ProcessChoice, RunExtent};
#[cfg(feature = "cli")]
pub use converter_options::{ConverterOptions, OutputFormat};
#[cfg(feature = "cli")]
pub(crate) use rerun::backend_flags;
#[cfg(feature = "cli")]
pub use rerun::{ShownIn, rerun_line, shell_word};
#[cfg(feature = "cli")]
pub use setup::{BackendChoice, BackendSetup, SetupError, make_scratch};
