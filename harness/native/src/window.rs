//! A range of a file, read in small blocks so that neighbouring headers cost one system call.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use reshardcheck_format::{Detail, Error};
use reshardcheck_support::files::read_at;

pub(crate) const BLOCK: u64 = 1024;

enum Source<'a> {
    File(&'a File, &'a Path),
    Memory(&'a [u8]),
}

pub(crate) struct Window<'a> {
    source: Source<'a>,
    /// Where the range starts in the file. Other positions are relative to this.
    pub(crate) start: u64,
    pub(crate) len: u64,
    block: Vec<u8>,
    block_at: u64,
}

impl<'a> Window<'a> {
    pub(crate) fn of_file(file: &'a File, path: &'a Path, start: u64, len: u64) -> Self {
        Self {
            source: Source::File(file, path),
            start,
            len,
            block: Vec::new(),
            block_at: 0,
        }
    }

    pub(crate) fn of_bytes(bytes: &'a [u8]) -> Self {
        Self {
            source: Source::Memory(bytes),
            start: 0,
            len: bytes.len() as u64,
            block: Vec::new(),
            block_at: 0,
        }
    }

    pub(crate) fn read(&mut self, at: u64, len: u64) -> Result<&[u8], Error> {
        let Some(end) = at.checked_add(len).filter(|&end| end <= self.len) else {
            return Err(Detail::ShardMalformed
                .because("a zip header points past the end of the zip")
                .into());
        };
        let (file, path) = match self.source {
            Source::Memory(bytes) => return Ok(&bytes[at as usize..end as usize]),
            Source::File(file, path) => (file, path),
        };
        if at < self.block_at || end > self.block_at + self.block.len() as u64 {
            self.block
                .resize(len.max(BLOCK).min(self.len - at) as usize, 0);
            self.block_at = at;
            read_at(file, &mut self.block, self.start + at).map_err(|cause| {
                match cause.kind() {
                    ErrorKind::UnexpectedEof => Detail::TruncatedShard
                        .because("it shrank while it was read")
                        .into(),
                    _ => Error::io("read", path)(cause),
                }
            })?;
        }
        Ok(&self.block[(at - self.block_at) as usize..][..len as usize])
    }
}
