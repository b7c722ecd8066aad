//! The one model that cases, jobs and real checkpoints all become: fragments, and where their bytes are.

use std::path::PathBuf;

use crate::{Dtype, Fragment};

/// Whoever builds one guarantees that each record is well formed, each view fits its payload and each
/// payload lies inside its file. Coverage, replicas, ties, digests and checksums are left to the validator.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    pub files: Vec<PathBuf>,
    pub fragments: Vec<Fragment>,
    /// One for each fragment, in the same order.
    pub payloads: Vec<Payload>,
    pub checksums: Vec<Checksum>,
}

/// Where a fragment's stored tensor starts. The fragment gives its dtype and shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Payload {
    /// An index into [`Checkpoint::files`].
    pub file: usize,
    /// In bytes from the start of the file.
    pub start: u64,
    pub lazy: Lazy,
}

/// Operations that PyTorch records beside a tensor instead of applying them to its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lazy {
    pub negate: bool,
    pub conjugate: bool,
}

/// The CRC-32 that a file declares for a range of its own bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    /// An index into [`Checkpoint::files`].
    pub file: usize,
    pub start: u64,
    pub len: u64,
    pub crc32: u32,
    /// What the range holds, for the message.
    pub holds: String,
}

impl Lazy {
    /// Turns whole stored elements into the values that they stand for.
    pub fn apply(self, dtype: Dtype, elements: &mut [u8]) {
        if self == Self::default() {
            return;
        }
        let width = dtype.width();
        for element in elements.chunks_exact_mut(width) {
            if dtype == Dtype::Complex64 {
                element[3] ^= u8::from(self.negate) << 7;
                element[7] ^= u8::from(self.negate != self.conjugate) << 7;
            } else if self.negate && dtype.is_float() {
                element[width - 1] ^= 0x80;
            } else if self.negate {
                element
                    .copy_from_slice(&Dtype::bits(element).wrapping_neg().to_le_bytes()[..width]);
            }
        }
    }
}
