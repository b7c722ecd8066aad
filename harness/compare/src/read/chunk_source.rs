//! Copies part of one chunk out of its file.

use reshardcheck_core::{Chunk, Dims, Dtype, PendingOperations, Region};
use reshardcheck_support::SystemError;

use super::files::OpenFiles;
use super::geometry::{dense_strides, distance_within, intersection};
use crate::Cast;

/// One more call to the system costs about as much as reading this many bytes that are not needed.
const BYTES_PER_CALL: u64 = 8192;

/// A chunk together with everything that is needed to read it.
#[derive(Clone)]
pub(super) struct ChunkSource<'a> {
    files: &'a OpenFiles<'a>,
    file: usize,
    start: u64,
    lazy: PendingOperations,
    dtype: Dtype,
    pub(super) region: Region,
    pub(super) strides: Dims,
    /// The casts that are applied, in order, to the elements that are read.
    pub(super) casts: Vec<Cast>,
}

/// One axis of a strided copy. Its length and strides are in elements.
#[derive(Clone, Copy)]
struct TransferAxis {
    len: u64,
    from_stride: u64,
    to_stride: u64,
}

impl<'a> ChunkSource<'a> {
    pub(super) fn new(files: &'a OpenFiles<'a>, chunk: &Chunk, dtype: Dtype) -> Self {
        Self {
            files,
            file: chunk.file,
            start: chunk.start,
            lazy: chunk.lazy,
            dtype,
            region: chunk.region.clone(),
            strides: chunk.strides.clone(),
            casts: Vec::new(),
        }
    }

    /// Returns the part of this chunk inside `window`, with offsets counted from the window's
    /// start.
    pub(super) fn cropped(&self, window: &Region) -> Option<Self> {
        let mut region = intersection(&self.region, window)?;
        let start = self.start_of(&region);
        for (offset, origin) in region.offset.iter_mut().zip(&window.offset) {
            *offset -= origin;
        }
        Some(Self {
            start,
            region,
            ..self.clone()
        })
    }

    fn start_of(&self, part: &Region) -> u64 {
        self.start + distance_within(&self.region, part, &self.strides) * self.dtype.width() as u64
    }

    /// Writes this chunk's elements inside `window` to their places in `out`, which is row-major.
    pub(super) fn read_into(
        &self,
        window: &Region,
        out: &mut [u8],
        scratch: &mut Vec<u8>,
    ) -> Result<(), SystemError> {
        let Some(part) = intersection(&self.region, window) else {
            return Ok(());
        };
        let width = self
            .casts
            .last()
            .map_or(self.dtype, |cast| cast.dtype())
            .width();
        let out_strides = dense_strides(&window.extent);
        let out = &mut out[distance_within(window, &part, &out_strides) as usize * width..];
        let start = self.start_of(&part);
        if self.casts.is_empty() && self.lazy == PendingOperations::default() {
            let mut axes = copy_axes(&part.extent, &self.strides, &out_strides);
            return self.fetch(start, &mut axes, out, scratch);
        }
        let dense = dense_strides(&part.extent);
        let mut elements = vec![0; part.elements() as usize * self.dtype.width()];
        let mut axes = copy_axes(&part.extent, &self.strides, &dense);
        self.fetch(start, &mut axes, &mut elements, scratch)?;
        self.lazy.apply(self.dtype, &mut elements);
        let mut dtype = self.dtype;
        for cast in &self.casts {
            elements = cast.round(dtype, &elements);
            dtype = cast.dtype();
        }
        copy(
            &copy_axes(&part.extent, &dense, &out_strides),
            width,
            &elements,
            out,
        );
        Ok(())
    }

    /// Reads the span of `axes` in one call if most of it is needed, and otherwise reads each half.
    fn fetch(
        &self,
        start: u64,
        axes: &mut [TransferAxis],
        out: &mut [u8],
        scratch: &mut Vec<u8>,
    ) -> Result<(), SystemError> {
        let width = self.dtype.width() as u64;
        let reach = |axis: &TransferAxis| (axis.len - 1) * axis.from_stride;
        let needed = width * axes.iter().map(|axis| axis.len).product::<u64>();
        let span = width * (1 + axes.iter().map(reach).sum::<u64>());
        let is_one_run =
            |axis: &TransferAxis| axis.len == 1 || axis.from_stride == 1 && axis.to_stride == 1;
        if axes.iter().all(is_one_run) {
            return self
                .files
                .read(self.file, start, &mut out[..needed as usize]);
        }
        if span <= 2 * needed + BYTES_PER_CALL {
            scratch.resize(scratch.len().max(span as usize), 0);
            let stored = &mut scratch[..span as usize];
            self.files.read(self.file, start, stored)?;
            copy(axes, width as usize, stored, out);
            return Ok(());
        }
        let widest = (0..axes.len())
            .filter(|&at| axes[at].len > 1)
            .max_by_key(|&at| axes[at].from_stride)
            .expect("a single element is one run");
        let whole = axes[widest];
        let half = whole.len / 2;
        axes[widest].len = half;
        self.fetch(start, axes, out, scratch)?;
        axes[widest].len = whole.len - half;
        let rest = &mut out[(half * whole.to_stride * width) as usize..];
        self.fetch(
            start + half * whole.from_stride * width,
            axes,
            rest,
            scratch,
        )?;
        axes[widest] = whole;
        Ok(())
    }
}

/// Returns the axes of a copy. Neighbouring axes that are contiguous on both sides are merged.
fn copy_axes(extent: &[u64], from_strides: &[u64], to_strides: &[u64]) -> Vec<TransferAxis> {
    let mut axes: Vec<TransferAxis> = Vec::new();
    for at in (0..extent.len()).filter(|&at| extent[at] > 1) {
        let mut axis = TransferAxis {
            len: extent[at],
            from_stride: from_strides[at],
            to_stride: to_strides[at],
        };
        let runs_on = |outer: &mut TransferAxis| {
            outer.from_stride == axis.len * axis.from_stride
                && outer.to_stride == axis.len * axis.to_stride
        };
        if let Some(outer) = axes.pop_if(runs_on) {
            axis.len *= outer.len;
        }
        axes.push(axis);
    }
    axes
}

fn copy(axes: &[TransferAxis], width: usize, from: &[u8], to: &mut [u8]) {
    match width {
        1 => copy_elements::<1>(axes, from.as_chunks().0, to.as_chunks_mut().0),
        2 => copy_elements::<2>(axes, from.as_chunks().0, to.as_chunks_mut().0),
        4 => copy_elements::<4>(axes, from.as_chunks().0, to.as_chunks_mut().0),
        _ => copy_elements::<8>(axes, from.as_chunks().0, to.as_chunks_mut().0),
    }
}

fn copy_elements<const WIDTH: usize>(
    axes: &[TransferAxis],
    from: &[[u8; WIDTH]],
    to: &mut [[u8; WIDTH]],
) {
    let Some((axis, inner)) = axes.split_first() else {
        to[0] = from[0];
        return;
    };
    let len = axis.len as usize;
    let from_stride = axis.from_stride as usize;
    let to_stride = axis.to_stride as usize;
    if !inner.is_empty() {
        for index in 0..len {
            copy_elements(
                inner,
                &from[index * from_stride..],
                &mut to[index * to_stride..],
            );
        }
    } else if from_stride == 1 && to_stride == 1 {
        to[..len].copy_from_slice(&from[..len]);
    } else {
        for index in 0..len {
            to[index * to_stride] = from[index * from_stride];
        }
    }
}
