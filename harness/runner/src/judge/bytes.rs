//! A file's bytes by position, in bounded memory.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Error, Piece, Row};
use reshardcheck_support::files::{open_regular, read_at};

const IN_MEMORY_BYTES: u64 = 1 << 20;
const PAGE_BYTES: u64 = 4096;
/// A prime, so that pages a power of two apart do not take each other's place.
const PAGES: u64 = 6007;
const STEP_ELEMENTS: u64 = 1 << 16;

pub(crate) enum Bytes<'a> {
    Memory(Cow<'a, [u8]>),
    /// Short reads go through cached pages, each with its number.
    File {
        path: PathBuf,
        file: File,
        len: u64,
        pages: Vec<(u64, Vec<u8>)>,
    },
}

impl<'a> Bytes<'a> {
    pub(crate) fn of(bytes: &'a [u8]) -> Self {
        Self::Memory(bytes.into())
    }

    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let opened = || {
            let file = open_regular(path)?;
            let len = file.metadata()?.len();
            if len > IN_MEMORY_BYTES {
                return Ok(Self::File {
                    path: path.to_owned(),
                    file,
                    len,
                    pages: vec![(u64::MAX, Vec::new()); PAGES as usize],
                });
            }
            let mut bytes = Vec::with_capacity(len as usize);
            file.take(len)
                .read_to_end(&mut bytes)
                .map(|_| Self::Memory(bytes.into()))
        };
        opened().map_err(Error::io("read", path))
    }

    pub(super) fn header(&self) -> Result<Header, Error> {
        match self {
            Self::Memory(bytes) => Ok(Header::parse(bytes)?),
            Self::File { path, .. } => Header::read(path),
        }
    }

    pub(super) fn read(&mut self, start: u64, out: &mut [u8]) -> Result<(), Error> {
        let (path, file, len, pages) = match self {
            Self::File {
                path,
                file,
                len,
                pages,
            } => (path, file, *len, pages),
            Self::Memory(bytes) => {
                let part = bytes
                    .get(start as usize..)
                    .and_then(|rest| rest.get(..out.len()));
                return part
                    .map(|part| out.copy_from_slice(part))
                    .ok_or_else(|| Error::Failed("a file ends too soon".into()));
            }
        };
        let (number, within) = (start / PAGE_BYTES, (start % PAGE_BYTES) as usize);
        let mut read = || -> io::Result<()> {
            if within + out.len() > PAGE_BYTES as usize || start + out.len() as u64 > len {
                return read_at(file, out, start);
            }
            let (cached, page) = &mut pages[(number % PAGES) as usize];
            if *cached != number {
                page.resize(PAGE_BYTES.min(len - number * PAGE_BYTES) as usize, 0);
                read_at(file, page, number * PAGE_BYTES)?;
                *cached = number;
            }
            out.copy_from_slice(&page[within..within + out.len()]);
            Ok(())
        };
        read().map_err(Error::io("read", path))
    }

    pub(super) fn read_vec(&mut self, start: u64, len: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; len as usize];
        self.read(start, &mut bytes).map(|()| bytes)
    }

    /// The elements of a row, from a payload at `start`.
    pub(super) fn read_row(
        &mut self,
        start: u64,
        row: Row,
        width: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        out.resize(row.len as usize * width, 0);
        let run = if row.step == 1 { out.len() } else { width };
        (0..)
            .zip(out.chunks_mut(run))
            .try_for_each(|(number, part)| {
                self.read(
                    start + (row.stored + number * row.step) * width as u64,
                    part,
                )
            })
    }

    /// Hands over a range, part by part. The parts hold whole elements.
    pub(super) fn stream(
        &mut self,
        start: u64,
        len: u64,
        mut take: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let mut buffer = vec![0; len.min(1 << 18) as usize];
        (0..len).step_by(1 << 18).try_for_each(|done| {
            let part = &mut buffer[..(len - done).min(1 << 18) as usize];
            self.read(start + done, part).map(|()| take(part))
        })
    }
}

/// A piece's rows, with long ones divided.
pub(super) fn short_rows(piece: &Piece) -> impl Iterator<Item = Row> {
    piece.rows().flat_map(|row| {
        let part = move |done: u64| Row {
            global: row.global + done,
            stored: row.stored + done * row.step,
            len: STEP_ELEMENTS.min(row.len - done),
            ..row
        };
        (0..row.len).step_by(STEP_ELEMENTS as usize).map(part)
    })
}
