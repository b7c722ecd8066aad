//! Reads a checkpoint's tensors in bounded memory, and checks it, without the engine.

mod chunk_source;
mod coverage;
mod faults;
mod files;
pub(crate) mod geometry;
mod reader;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod values;

pub use geometry::dense_strides;
pub use reader::CheckpointReader;
pub use values::{ProgressCallback, TensorValues};
