//! Sets the limits on the size of an input.

/// The largest inputs that are accepted.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The largest size of a `case.json`, a `job.json` or a real checkpoint's metadata.
    pub manifest_bytes: u64,
    pub fragments: usize,
}

impl Limits {
    pub const DIMENSIONS: usize = 32;
    pub const IDENTIFIER_BYTES: usize = 4096;
    pub const NESTING: usize = 64;
    /// The size of the largest header that the safetensors library reads.
    pub const HEADER_BYTES: u64 = 100_000_000;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            manifest_bytes: 1 << 30,
            fragments: 10_000_000,
        }
    }
}
