//! The cases on offer, built in or in folders, and how one is made ready to run.

mod entry;
mod error;
mod folders;
mod shelf;

pub(crate) use entry::CorpusEntry;
#[cfg(feature = "cli")]
pub(crate) use entry::make;
pub(crate) use error::CorpusError;
pub(crate) use shelf::Corpus;
