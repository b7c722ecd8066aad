//! Generates cases from recipes: layouts, values, damage and the catalog.
//!
//! Whole tensors are made first, and shards are cut from them in the plainest way. Nothing here may
//! use the resharder, whose answers these cases judge.
//!
//! This crate is internal to `reshardcheck`, and its items may change in any release.

mod catalog;
mod content;
mod damage;
mod draft;
#[cfg(feature = "sketches")]
mod draws;
mod from_checkpoint;
mod joined_writes;
mod layout;
pub mod models;
mod recipe;
mod record_edit;
mod records;
mod shard;
#[cfg(feature = "sketches")]
mod sketch;
mod streamed;
mod tensor;
mod values;
mod variations;
mod views;

pub use catalog::{QUICK, catalog, large_catalog, tensor_catalog};
pub use draft::GeneratedCase;
#[cfg(feature = "sketches")]
pub use draws::{ShrinkableSketch, SketchStream};
pub use from_checkpoint::{
    BadCut, BadLayoutSpec, CaseRequest, CheckpointCase, CutAxis, LayoutSpec,
};
pub use recipe::Recipe;
#[cfg(feature = "sketches")]
pub use sketch::{Sketch, sketches};
