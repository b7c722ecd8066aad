//! The cases on offer, built in or in folders, and how one is made ready to run.

mod entry;
mod error;
mod folders;
mod shelf;

pub use entry::CorpusEntry;
#[cfg(feature = "cli")]
pub use entry::make;
pub use error::CorpusError;
pub use shelf::Corpus;
