//! Layout recipes, values, damage and the catalog of cases.
//!
//! Whole tensors come first, and shards are cut from them in the plainest way. Nothing here may use the
//! resharder, whose answers these cases judge.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod catalog;
mod damage;
mod draft;
#[cfg(feature = "sketches")]
mod draws;
mod from_checkpoint;
mod joined_writes;
mod layout;
pub mod models;
mod quirks;
mod recipe;
mod record_edit;
mod records;
mod scene;
mod shard;
#[cfg(feature = "sketches")]
mod sketch;
mod streamed;
mod tensor;
mod values;
mod views;

pub use catalog::{QUICK, catalog, large_catalog};
pub use draft::Made;
#[cfg(feature = "sketches")]
pub use draws::{Draw, Draws};
pub use from_checkpoint::{BadCut, BadSpelling, CaseRequest, CheckpointCase, CutAxis, Spelling};
pub use recipe::Recipe;
#[cfg(feature = "sketches")]
pub use sketch::{Sketch, sketches};
