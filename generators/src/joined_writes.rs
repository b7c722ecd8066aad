//! Joins positioned writes that follow each other in a file, because one system call for each row
//! is slow.

use std::fs::File;
use std::io;

use reshardcheck_support::files::write_at;

const HELD_BYTES: usize = 1 << 19;

pub(crate) struct JoinedWrites<'a> {
    file: &'a File,
    start: u64,
    held: Vec<u8>,
}

impl<'a> JoinedWrites<'a> {
    pub(crate) fn to(file: &'a File) -> Self {
        Self {
            file,
            start: 0,
            held: Vec::new(),
        }
    }

    pub(crate) fn write(&mut self, bytes: &[u8], position: u64) -> io::Result<()> {
        if position != self.start + self.held.len() as u64 || self.held.len() >= HELD_BYTES {
            write_at(self.file, &self.held, self.start)?;
            self.held.clear();
            self.start = position;
        }
        self.held.extend_from_slice(bytes);
        Ok(())
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        write_at(self.file, &self.held, self.start)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn every_write_lands_at_its_position_and_gaps_are_left_alone() {
        let mut file = tempfile::tempfile().unwrap();
        let mut expected = vec![9; 3 * HELD_BYTES];
        write_at(&file, &expected, 0).unwrap();
        let mut writes = JoinedWrites::to(&file);
        let parts = [
            (5, 2),
            (7, HELD_BYTES),
            (HELD_BYTES + 7, 3),
            (1, 2),
            (2 * HELD_BYTES, 4),
        ];
        for (value, (position, len)) in (1..).zip(parts) {
            writes.write(&vec![value; len], position as u64).unwrap();
            expected[position..position + len].fill(value);
        }
        writes.finish().unwrap();
        let mut written = Vec::new();
        file.read_to_end(&mut written).unwrap();
        assert!(written == expected);
    }
}
