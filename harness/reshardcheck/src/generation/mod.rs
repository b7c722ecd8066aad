//! Writes the corpus and single cases to disk, and finds where a written corpus differs from the generator.

mod corpus;
mod drift;
mod folder;
mod update;

pub(crate) use corpus::Generated;
pub(crate) use drift::drift;
pub(crate) use folder::{publish_folder, require_free_folder};
pub(crate) use update::Update;
