//! The results page, and the Markdown that says the same in brief.
//!
//! `summary` sorts each run's cases into the categories of `category`, and groups them by cause.
//! `markdown` and `html` write that out. The page's script draws single cases from `data`.

mod architectures;
mod category;
mod changes;
mod data;
mod html;
mod markdown;
mod notes;
mod overview;
mod summary;

pub use html::to_html;
pub use markdown::to_markdown;
pub use notes::{LibraryNotes, NotesError};
