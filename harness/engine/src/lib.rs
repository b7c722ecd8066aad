//! Validates checkpoints and reshards them. This is the reference resharder.
//!
//! Both jobs are one sweep, which is a pass over each logical tensor in row-major windows. Every
//! source byte is read once, and feeds the digests, the checksums and the output.
//!
//! This crate is internal to `reshardcheck`, and its items may change in any release.

mod address;
mod assembly;
mod bands;
mod checksums;
mod coverage;
mod folder;
mod geometry;
#[cfg(test)]
mod model_tests;
mod oracle;
mod output;
mod reader;
mod rules;
mod scatter;
mod source;
mod spans;
mod storage;
mod strided;
mod sweep;
mod target;
mod ties;
mod verify;

pub use output::Rounding;
pub use source::{Source, TensorDigest, WindowVisitor};
pub use sweep::Progress;
