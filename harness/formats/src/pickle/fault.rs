//! Why a pickle cannot be read.

use std::io;
use std::path::Path;

use reshardcheck_core::{Detail, Error};

use super::heap::HeapFull;

/// The most marks that may be open. Python's recursion limit stops it from writing anywhere near so
/// many.
pub(super) const OPEN_MARKS: usize = 10_000;
/// The most values on the stack. Python writes lists and dicts in batches of 1,000, so only a giant
/// tuple comes close.
pub(super) const STACK_VALUES: usize = 1 << 20;
/// The objects may take this many times the limit on the pickle's own size.
pub(super) const MEMORY_FACTOR: u64 = 4;

#[derive(Debug, thiserror::Error)]
pub(super) enum PickleFault {
    #[error("it ends too soon; the file may be cut short")]
    EndsEarly,
    #[error("0x{0:02x} is not an opcode")]
    NoOpcode(u8),
    #[error("too few values are on the stack")]
    StackShort,
    #[error("no mark is open")]
    NoMark,
    #[error("memo slot {0} is empty or out of turn")]
    BadSlot(u64),
    #[error("state is given to something that is not an object")]
    NoObject,
    #[error("items are added to something that cannot hold them")]
    NoContainer,
    #[error("pickle protocol {0} is not read")]
    Protocol(u64),
    #[error(
        "opcode 0x{0:02x}: protocols 0 and 1, extension codes and out-of-band buffers are not read"
    )]
    UnreadOpcode(u8),
    #[error("more than {STACK_VALUES} values are on the stack")]
    StackDeep,
    #[error("it nests deeper than {OPEN_MARKS}")]
    MarksDeep,
    #[error(
        "its objects take more than {MEMORY_FACTOR} times the limit on metadata, which \
         --max-manifest-bytes raises, or over 1 GiB"
    )]
    HeapFull,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<HeapFull> for PickleFault {
    fn from(_: HeapFull) -> Self {
        Self::HeapFull
    }
}

impl PickleFault {
    /// Turns the fault into an error at this byte. `malformed` is the detail for faults of form,
    /// which depends on what the pickle is for.
    pub(super) fn at(self, position: u64, path: &Path, malformed: Detail) -> Error {
        let detail = match self {
            Self::Io(cause) => return Error::io("read", path)(cause),
            Self::Protocol(_) | Self::UnreadOpcode(_) => Detail::FormatUnsupported,
            Self::StackDeep | Self::MarksDeep | Self::HeapFull => Detail::ResourceManifestBomb,
            _ => malformed,
        };
        detail
            .because(format!("byte {position} of the pickle: {self}"))
            .into()
    }
}
