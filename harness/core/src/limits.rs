//! Bounds on what an input may ask of us.

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of a `case.json`, a `job.json` or a real checkpoint's metadata.
    pub manifest_bytes: u64,
    pub fragments: usize,
}

impl Limits {
    pub const DIMENSIONS: usize = 32;
    pub const IDENTIFIER_BYTES: usize = 4096;
    pub const NESTING: usize = 64;
    /// The safetensors library reads no longer header.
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
