//! Reads fragments into windows of their tensor.

use reshardcheck_format::{Checkpoint, Digest, Error, Hasher, row_major_strides};

use crate::region::{Frontier, Region};
use crate::storage::{Buffers, Files, Stored, room};
use crate::strided;
use crate::tensor::Tensor;

/// What is computed from one fragment as its bytes go by.
pub(crate) struct Tap {
    pub(crate) fragment: usize,
    /// One member of each replica group fills the window.
    pub(crate) fills: bool,
    pub(crate) digest: Option<Box<Hasher>>,
    pub(crate) crc: Option<crc32fast::Hasher>,
}

/// Reads what a fragment has of a window, past its tap and into the window's bytes.
pub(crate) fn pour(
    checkpoint: &Checkpoint,
    files: &Files,
    tap: &mut Tap,
    window: &Region,
    window_bytes: &mut [u8],
    part: &mut Vec<u8>,
    buffers: &mut Buffers,
) -> Result<(), Error> {
    let piece = &checkpoint.fragments[tap.fragment].piece;
    let Some(shared) = window.overlap(piece) else {
        return Ok(());
    };
    let (width, strides) = (piece.dtype.width(), row_major_strides(&window.shape));
    let (at, len) = (
        shared.distance_from(&window.start, &strides) as usize * width,
        shared.elements() as usize * width,
    );
    let scatter = strided::simplify(&strided::axes(
        &shared.shape,
        &strides,
        &row_major_strides(&shared.shape),
    ));
    if tap.fills && strided::is_one_run(&scatter) {
        return tap.read(
            checkpoint,
            files,
            &shared,
            &mut window_bytes[at..at + len],
            buffers,
        );
    }
    let part = room(part, len);
    tap.read(checkpoint, files, &shared, part, buffers)?;
    if tap.fills {
        strided::copy(&mut window_bytes[at..], part, &scatter, width);
    }
    Ok(())
}

impl Tap {
    /// Reads the next stretch of the fragment's box.
    fn read(
        &mut self,
        checkpoint: &Checkpoint,
        files: &Files,
        region: &Region,
        out: &mut [u8],
        buffers: &mut Buffers,
    ) -> Result<(), Error> {
        let (piece, payload) = (
            &checkpoint.fragments[self.fragment].piece,
            checkpoint.payloads[self.fragment],
        );
        let ((first, strides), width) = (piece.stored_at(), piece.dtype.width());
        let start = payload.start
            + (first + region.distance_from(&piece.element_offset, &strides)) * width as u64;
        files.read_box(
            &Stored {
                file: payload.file,
                start,
                shape: &region.shape,
                strides: &strides,
                width,
            },
            out,
            buffers,
        )?;
        self.crc.iter_mut().for_each(|crc| crc.update(out));
        payload.lazy.apply(piece.dtype, out);
        self.digest.iter_mut().for_each(|hasher| hasher.update(out));
        Ok(())
    }
}

/// The digest of one fragment by itself, for when its tensor cannot be assembled.
pub(crate) fn fragment_digest(
    checkpoint: &Checkpoint,
    files: &Files,
    fragment: usize,
) -> Result<Digest, Error> {
    let piece = &checkpoint.fragments[fragment].piece;
    let mut tap = Tap {
        fragment,
        fills: false,
        digest: None,
        crc: None,
    };
    let (mut hasher, mut bytes, mut buffers) = (Hasher::default(), Vec::new(), Buffers::default());
    for window in Region::of(piece).windows((1 << 20) / piece.dtype.width() as u64) {
        let bytes = room(&mut bytes, window.elements() as usize * piece.dtype.width());
        tap.read(checkpoint, files, &window, bytes, &mut buffers)?;
        hasher.update(bytes);
    }
    Ok(hasher.finish())
}

/// Reads the tensors of a checkpoint that has passed validation.
pub struct TensorReader<'a> {
    checkpoint: &'a Checkpoint,
    files: Files<'a>,
    tensors: Vec<Tensor<'a>>,
}

impl<'a> TensorReader<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        Self {
            checkpoint,
            files: Files::new(&checkpoint.files, false),
            tensors: Tensor::all(&checkpoint.fragments),
        }
    }

    /// A tensor's row-major bytes, in parts whose sizes depend on its dtype and shape alone.
    pub fn read(
        &self,
        name: &str,
    ) -> Option<impl Iterator<Item = Result<Vec<u8>, Error>> + use<'_, 'a>> {
        let tensor = crate::tensor::find(&self.tensors, name)?;
        let tap = |group: &Vec<usize>| {
            (
                &self.checkpoint.fragments[group[0]].piece,
                Tap {
                    fragment: group[0],
                    fills: true,
                    digest: None,
                    crc: None,
                },
            )
        };
        let mut frontier = Frontier::new(tensor.shape(), tensor.groups.iter().map(tap));
        let (mut part, mut buffers) = (Vec::new(), Buffers::default());
        let windows: Vec<Region> = Region::whole(tensor.shape())
            .windows((1 << 22) / tensor.width() as u64)
            .collect();
        Some(windows.into_iter().map(move |window| {
            let mut bytes = vec![0; window.elements() as usize * tensor.width()];
            for tap in frontier.advance(&window) {
                pour(
                    self.checkpoint,
                    &self.files,
                    tap,
                    &window,
                    &mut bytes,
                    &mut part,
                    &mut buffers,
                )?;
            }
            Ok(bytes)
        }))
    }
}
