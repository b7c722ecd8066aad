//! Handles files, scratch folders and the text of messages. Nothing here knows what a tensor is.
//!
//! This crate is internal to `reshardcheck`, and its items may change in any release.

mod error;
pub mod files;
mod scratch;
pub mod text;

pub use error::SystemError;
pub use scratch::{Scratch, remove_tree};
