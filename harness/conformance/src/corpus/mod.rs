//! The cases on offer, built in or in folders, and how one is made ready to run.

mod case_set;
mod entry;
mod error;
mod folders;

pub use case_set::Corpus;
pub use entry::{CorpusEntry, make};
pub use error::{CaseFault, CorpusError};
