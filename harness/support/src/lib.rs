//! Files, scratch folders and text for messages. Nothing here knows what a tensor is.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod error;
pub mod files;
mod scratch;
pub mod text;

pub use error::SystemError;
pub use scratch::{Scratch, remove_tree};
