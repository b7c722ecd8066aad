//! The cases on offer, built in or in folders, and how one is made ready to run.

mod case_set;
mod entry;
mod error;
mod folders;

pub use case_set::Corpus;
pub use entry::CorpusEntry;
#[cfg(feature = "cli")]
pub use entry::make;
pub use error::CorpusError;
