//! Prints results that are too long to print in a command's own module.

pub(crate) mod checkpoint_notes;
pub(crate) mod difference;
pub(crate) mod failures;
pub(crate) mod progress;
pub(crate) mod run_results;
