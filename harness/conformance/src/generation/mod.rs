//! Writes the corpus and single cases to disk, and finds where a written corpus differs from the generator.

mod corpus;
mod drift;
mod folder;
mod update;

pub use corpus::GeneratedCorpus;
pub use drift::drift;
pub use folder::{publish_folder, require_free_folder};
pub use update::Update;
