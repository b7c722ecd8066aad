//! Finds the available cases, built in or in folders, and loads them.

mod case_set;
mod entry;
mod error;
mod folders;

pub use case_set::Corpus;
pub use entry::{CorpusEntry, make};
pub use error::{CaseFault, CorpusError};
