//! The bytes of a pickle, read once from start to end.

use std::io::{BufRead, Read};

use super::fault::PickleFault;

pub(super) struct PickleInput<R> {
    reader: R,
    len: u64,
    pub(super) position: u64,
    /// The last string that was read.
    string: Vec<u8>,
}

impl<R: BufRead> PickleInput<R> {
    pub(super) fn new(reader: R, len: u64) -> Self {
        Self {
            reader,
            len,
            position: 0,
            string: Vec::new(),
        }
    }

    /// Counts the bytes of the next read. It is called first, so that a false length allocates
    /// nothing.
    fn advance(&mut self, count: u64) -> Result<(), PickleFault> {
        if count > self.len - self.position {
            return Err(PickleFault::EndsEarly);
        }
        self.position += count;
        Ok(())
    }

    /// Reads an unsigned little-endian integer.
    pub(super) fn number<const WIDTH: usize>(&mut self) -> Result<u64, PickleFault> {
        self.advance(WIDTH as u64)?;
        let mut bytes = [0; 8];
        self.reader.read_exact(&mut bytes[..WIDTH])?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Reads a length, and then that many bytes.
    pub(super) fn counted<const WIDTH: usize>(&mut self) -> Result<&[u8], PickleFault> {
        let len = self.number::<WIDTH>()?;
        self.advance(len)?;
        self.string.resize(len as usize, 0);
        self.reader.read_exact(&mut self.string)?;
        Ok(&self.string)
    }

    pub(super) fn line(&mut self) -> Result<&[u8], PickleFault> {
        self.string.clear();
        let mut rest = self.reader.by_ref().take(self.len - self.position);
        self.position += rest.read_until(b'\n', &mut self.string)? as u64;
        self.string
            .strip_suffix(b"\n")
            .ok_or(PickleFault::EndsEarly)
    }
}
