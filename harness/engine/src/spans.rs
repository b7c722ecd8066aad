//! Plans the few large reads or writes that move a strided region of a file.

use std::ops::Range;

use reshardcheck_core::{Chunk, Error, Region};

use crate::geometry::distance;
use crate::strided::{self, CopyAxis};

/// A gap of up to this many bytes is read over, which is cheaper than another system call.
const GAP_BYTES: u64 = if cfg!(test) { 8 } else { 4096 };
pub(crate) const SPAN_BYTES: u64 = if cfg!(test) { 48 } else { 1 << 18 };

/// A region as a file stores it, given by the byte of its first element and its strides in
/// elements.
pub(crate) struct FileRegion<'a> {
    pub(crate) file: usize,
    start: u64,
    pub(crate) shape: &'a [u64],
    strides: &'a [u64],
    pub(crate) width: usize,
}

impl<'a> FileRegion<'a> {
    /// Locates `inner`, which must lie inside the chunk's region.
    pub(crate) fn of(chunk: &'a Chunk, inner: &'a Region, width: usize) -> Self {
        Self {
            file: chunk.file,
            start: chunk.start + distance(&chunk.region, inner, &chunk.strides) * width as u64,
            shape: &inner.extent,
            strides: &chunk.strides,
            width,
        }
    }
}

/// A plan to move a region between memory and a file. The region goes through a packed form, which
/// has its elements in the file's order without gaps.
pub(crate) struct TransferPlan {
    start: u64,
    width: u64,
    packed_to_file: Vec<CopyAxis>,
    pub(crate) memory_to_packed: Vec<CopyAxis>,
}

/// The bytes of a file that one system call moves, and the part of the packed region that they
/// hold.
pub(crate) struct FileSpan<'a> {
    pub(crate) start: u64,
    pub(crate) len: usize,
    /// The axes of the copy from that part of the packed region to the span.
    pub(crate) axes: &'a [CopyAxis],
    pub(crate) packed: Range<usize>,
}

type SpanVisitor<'a> = &'a mut dyn FnMut(FileSpan) -> Result<(), Error>;

impl TransferPlan {
    pub(crate) fn plan(stored: &FileRegion, memory_strides: &[u64]) -> Self {
        let mut to_file = strided::plan(stored.shape, stored.strides, memory_strides);
        let mut to_packed = to_file.clone();
        let mut packed_stride = 1;
        for (to_file, to_packed) in to_file.iter_mut().zip(&mut to_packed).rev() {
            to_file.from = packed_stride;
            to_packed.to = packed_stride;
            packed_stride *= to_file.len;
        }
        Self {
            start: stored.start,
            width: stored.width as u64,
            packed_to_file: strided::simplify(&to_file),
            memory_to_packed: strided::simplify(&to_packed),
        }
    }

    pub(crate) fn visit_spans(&self, visit: SpanVisitor) -> Result<(), Error> {
        self.visit_from(self.start, 0, &self.packed_to_file, visit)
    }

    /// Returns the number of the file's bytes from the first element of `axes` to the last.
    fn reach(&self, axes: &[CopyAxis]) -> u64 {
        let steps = axes.iter().map(|axis| (axis.len - 1) * axis.to);
        (1 + steps.sum::<u64>()) * self.width
    }

    fn visit_from(
        &self,
        start: u64,
        packed_start: u64,
        axes: &[CopyAxis],
        visit: SpanVisitor,
    ) -> Result<(), Error> {
        let width = self.width;
        let gaps_are_small = (0..axes.len())
            .all(|axis| axes[axis].to * width <= self.reach(&axes[axis + 1..]) + GAP_BYTES);
        if strided::is_one_run(axes) || gaps_are_small && self.reach(axes) <= SPAN_BYTES {
            let elements: u64 = axes.iter().map(|axis| axis.len).product();
            return visit(FileSpan {
                start,
                len: self.reach(axes) as usize,
                axes,
                packed: packed_start as usize..(packed_start + elements * width) as usize,
            });
        }
        let outer = axes[0];
        let inner = &axes[1..];
        let step = match gaps_are_small {
            true => (SPAN_BYTES.saturating_sub(self.reach(inner)) / (outer.to * width)).max(1),
            false => 1,
        };
        let mut slab = axes.to_vec();
        for index in (0..outer.len).step_by(step as usize) {
            slab[0].len = step.min(outer.len - index);
            self.visit_from(
                start + index * outer.to * width,
                packed_start + index * outer.from * width,
                if slab[0].len == 1 { inner } else { &slab },
                visit,
            )?;
        }
        Ok(())
    }
}
