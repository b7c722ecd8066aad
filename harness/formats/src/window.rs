//! A range of a file, read in blocks so that neighbouring headers cost one system call.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use reshardcheck_core::{Detail, Error};
use reshardcheck_support::files::read_at;

pub(crate) const BLOCK: u64 = 1024;
/// A range of up to this many bytes is read whole, at once.
pub(crate) const SMALL_RANGE: u64 = 8 * BLOCK;

pub(crate) struct Window<'a> {
    file: &'a File,
    pub(crate) path: &'a Path,
    /// Where the range starts in the file. Other positions are relative to this.
    pub(crate) start: u64,
    pub(crate) len: u64,
    block: Vec<u8>,
    block_at: u64,
}

impl<'a> Window<'a> {
    pub(crate) fn new(file: &'a File, path: &'a Path, start: u64, len: u64) -> Self {
        Self {
            file,
            path,
            start,
            len,
            block: Vec::new(),
            block_at: 0,
        }
    }

    pub(crate) fn read(&mut self, at: u64, len: u64) -> Result<&[u8], Error> {
        let Some(end) = at.checked_add(len).filter(|&end| end <= self.len) else {
            let why = "a zip header points past the end of the zip";
            return Err(Detail::ShardMalformed.because(why).into());
        };
        if at < self.block_at || end > self.block_at + self.block.len() as u64 {
            if self.len <= SMALL_RANGE {
                self.fill(0, self.len)?;
            } else {
                self.fill(at, len.max(BLOCK).min(self.len - at))?;
            }
        }
        Ok(&self.block[(at - self.block_at) as usize..][..len as usize])
    }

    fn fill(&mut self, at: u64, len: u64) -> Result<(), Error> {
        self.block.resize(len as usize, 0);
        self.block_at = at;
        match read_at(self.file, &mut self.block, self.start + at) {
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => Err(Detail::TruncatedShard
                .because("it shrank while it was read")
                .into()),
            outcome => outcome.map_err(Error::io("read", self.path)),
        }
    }
}
