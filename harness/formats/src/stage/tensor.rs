//! Copies a tensor from a job's file to a staged one, with at most a few megabytes of it in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use reshardcheck_core::{
    Digest, Dtype, Hasher, PendingOperations, Piece, Row, element_count, row_major_strides,
};
use reshardcheck_support::files::read_at;

use crate::pickle::Literal;
use crate::torch::Saver;

/// The most elements that are gathered, or read, at once.
const BAND: u64 = 1 << 20;
/// The most rows that are gathered at once.
const BAND_ROWS: usize = 1 << 16;

/// A tensor as it is found, which in a damaged job is not as it is declared.
#[derive(Clone)]
pub(super) struct JobTensor<'a> {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<u64>,
    pub(super) origin: ByteOrigin<'a>,
    /// A number that is added to each element as it is written. Only the weights of norms have one.
    pub(super) shift: i8,
}

#[derive(Clone)]
pub(super) enum ByteOrigin<'a> {
    Zeros,
    /// These bytes of a file, and then zeros up to the tensor's size.
    Stretch(&'a Path, Range<u64>),
    /// A piece's region of the payload that starts at this byte of a file.
    Region(&'a Path, u64, &'a Piece),
}

impl<'a> JobTensor<'a> {
    pub(super) fn zeros(dtype: Dtype, shape: &[u64]) -> Self {
        Self {
            dtype,
            shape: shape.to_vec(),
            origin: ByteOrigin::Zeros,
            shift: 0,
        }
    }

    pub(super) fn elements(&self) -> u64 {
        element_count(&self.shape).unwrap_or(u64::MAX)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.elements().saturating_mul(self.dtype.width() as u64)
    }

    /// Returns `len` elements of a whole payload from the flat position `first`, with zeros past its end.
    pub(super) fn flat_part(&self, first: u64, len: u64) -> Self {
        let mut part = Self::zeros(self.dtype, &[len]);
        if let ByteOrigin::Stretch(path, bytes) = &self.origin {
            let start = (bytes.start + first * self.dtype.width() as u64).min(bytes.end);
            part.origin = ByteOrigin::Stretch(path, start..bytes.end.min(start + part.bytes()));
        }
        part
    }

    pub(super) fn save(self, saver: &mut Saver<'a>) -> Literal {
        let shape = self.shape.clone();
        let strides = row_major_strides(&shape);
        saver.tensor(self.dtype, &shape, &strides, move |out| self.write_to(out))
    }

    pub(super) fn digest(&self) -> io::Result<Digest> {
        let mut hasher = Hasher::default();
        self.write_to(&mut hasher)?;
        Ok(hasher.finish())
    }

    /// Writes the elements in row-major order.
    pub(super) fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.shift == 0 {
            return self.write_unshifted(out);
        }
        let mut elements = Vec::new();
        self.write_unshifted(&mut elements)?;
        let addition = PendingOperations {
            shift: self.shift,
            ..PendingOperations::default()
        };
        addition.apply(self.dtype, &mut elements);
        out.write_all(&elements)
    }

    fn write_unshifted(&self, out: &mut dyn Write) -> io::Result<()> {
        let written = match &self.origin {
            ByteOrigin::Zeros => 0,
            ByteOrigin::Stretch(path, bytes) => copy(path, bytes, out)?,
            ByteOrigin::Region(path, start, piece) => {
                let payload = PayloadReader {
                    file: File::open(path)?,
                    start: *start,
                    width: self.dtype.width(),
                };
                return payload.write_rows(piece.rows(), BAND, out);
            }
        };
        io::copy(&mut io::repeat(0).take(self.bytes() - written), out).map(drop)
    }
}

fn copy(path: &Path, bytes: &Range<u64>, out: &mut dyn Write) -> io::Result<u64> {
    let len = bytes.end - bytes.start;
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(bytes.start))?;
    let mut reader = io::BufReader::with_capacity(len.min(BAND) as usize, file.take(len));
    if io::copy(&mut reader, out)? < len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(len)
}

struct PayloadReader {
    file: File,
    start: u64,
    width: usize,
}

impl PayloadReader {
    /// Gathers about `band` elements at a time, so that a transposed payload is not read element by element.
    fn write_rows(
        &self,
        rows: impl Iterator<Item = Row>,
        band: u64,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut pending = Vec::new();
        let mut elements = 0;
        for row in rows.flat_map(|row| shortened_rows(row, band)) {
            pending.push(row);
            elements += row.len;
            if elements >= band || pending.len() == BAND_ROWS {
                out.write_all(&self.gather(&pending, band)?)?;
                pending.clear();
                elements = 0;
            }
        }
        out.write_all(&self.gather(&pending, band)?)
    }

    /// Slides a window of `band` elements over the stretch of the payload that the rows touch.
    fn gather(&self, rows: &[Row], band: u64) -> io::Result<Vec<u8>> {
        let ends = rows.iter().map(|row| row.stored + (row.len - 1) * row.step);
        let end = ends.max().map_or(0, |last| last + 1);
        let first = rows.iter().map(|row| row.stored).min().unwrap_or(0);
        let elements: u64 = rows.iter().map(|row| row.len).sum();
        let mut gathered = vec![0; elements as usize * self.width];
        let mut window = Vec::new();
        for from in (first..end).step_by(band as usize) {
            window.resize((end - from).min(band) as usize * self.width, 0);
            read_at(
                &self.file,
                &mut window,
                self.start + from * self.width as u64,
            )?;
            let mut place = 0;
            for row in rows {
                let len = row.len as usize * self.width;
                self.fill_row(&mut gathered[place..place + len], row, &window, from);
                place += len;
            }
        }
        Ok(gathered)
    }

    /// Copies those elements of a row that are in the window, which starts at the element `from`.
    fn fill_row(&self, out: &mut [u8], row: &Row, window: &[u8], from: u64) {
        let width = self.width;
        let elements_before = |position: u64| match position.saturating_sub(row.stored) {
            0 => 0,
            _ if row.step == 0 => row.len,
            distance => distance.div_ceil(row.step).min(row.len),
        };
        let inside = elements_before(from)..elements_before(from + (window.len() / width) as u64);
        let run = match row.step {
            1 => (inside.end - inside.start).max(1) as usize,
            _ => 1,
        };
        for index in inside.step_by(run) {
            let stored = (row.stored + index * row.step - from) as usize * width;
            out[index as usize * width..][..run * width]
                .copy_from_slice(&window[stored..][..run * width]);
        }
    }
}

fn shortened_rows(row: Row, longest: u64) -> impl Iterator<Item = Row> {
    (0..row.len)
        .step_by(longest as usize)
        .map(move |skipped| Row {
            global: row.global + skipped,
            stored: row.stored + skipped * row.step,
            step: row.step,
            len: longest.min(row.len - skipped),
        })
}

#[cfg(test)]
mod tests {
    use reshardcheck_core::View;

    use super::*;

    #[test]
    fn a_region_is_the_same_whatever_the_band() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"head").unwrap();
        for element in 0..100u16 {
            file.write_all(&element.to_le_bytes()).unwrap();
        }
        let payload = PayloadReader {
            file,
            start: 4,
            width: 2,
        };
        for [down, across] in [[7, 1], [1, 9], [0, 3], [11, 0]] {
            let mut piece = Piece::whole("w", Dtype::Uint16, &[4, 5], "file");
            piece.view = Some(View {
                offset: 3,
                payload_shape: vec![100],
                strides: vec![down, across],
            });
            let expected: Vec<u8> = (0..20)
                .map(|index| (3 + index / 5 * down + index % 5 * across) as u16)
                .flat_map(u16::to_le_bytes)
                .collect();
            for band in [1, 2, 3, 7, 1000] {
                let mut written = Vec::new();
                payload
                    .write_rows(piece.rows(), band, &mut written)
                    .unwrap();
                assert_eq!(
                    written, expected,
                    "strides {down}, {across} in bands of {band}"
                );
            }
        }
    }
}
