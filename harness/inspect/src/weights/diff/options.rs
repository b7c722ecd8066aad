//! The choices that say how a `diff` compares.

use std::path::PathBuf;

#[derive(Clone, Default)]
pub struct DiffOptions {
    /// Whether floats of two dtypes are equal if the wider rounds to the narrower.
    pub allows_cast: bool,
    /// Whether to hash the tensors that differ.
    pub wants_digests: bool,
    /// A LoRA adapter that B is to have merged in.
    pub adapter: Option<PathBuf>,
}
