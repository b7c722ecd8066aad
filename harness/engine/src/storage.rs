//! Reads and writes strided regions of files in few positioned calls, with few files open.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, RwLock};

use reshardcheck_format::{Chunk, Detail, Error, Region};
use reshardcheck_support::files::{open_regular, read_at, write_at};

use crate::address::packed_strides;
use crate::geometry::distance;
use crate::strided::{self, CopyAxis};

const OPEN_FILES: usize = 48;
/// Reading over a gap of this many bytes is cheaper than another call.
const GAP_BYTES: u64 = if cfg!(test) { 8 } else { 4096 };
const SPAN_BYTES: u64 = if cfg!(test) { 48 } else { 1 << 18 };

/// A region in a file: the byte of its first element, and its strides in elements.
pub(crate) struct FileRegion<'a> {
    file: usize,
    start: u64,
    shape: &'a [u64],
    strides: &'a [u64],
    width: usize,
}

impl<'a> FileRegion<'a> {
    /// `inner` must lie in the chunk's region.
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

/// Room for a region in the file's order, and for one stretch of the file.
#[derive(Default)]
pub(crate) struct Buffers {
    packed: Vec<u8>,
    span: Vec<u8>,
}

/// The first `len` bytes of a buffer, whatever they hold.
pub(crate) fn room(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        *buffer = vec![0; len];
    }
    &mut buffer[..len]
}

pub(crate) struct FilePool<'a> {
    paths: &'a [PathBuf],
    writable: bool,
    open: Mutex<HashMap<usize, Arc<File>>>,
    /// A write with gaps reads and rewrites its neighbours' bytes, so it must have its file to itself.
    turns: [RwLock<()>; 32],
}

impl<'a> FilePool<'a> {
    pub(crate) fn for_writing(paths: &'a [PathBuf]) -> Self {
        Self {
            writable: true,
            ..Self::for_reading(paths)
        }
    }

    pub(crate) fn for_reading(paths: &'a [PathBuf]) -> Self {
        Self {
            paths,
            writable: false,
            open: Mutex::default(),
            turns: Default::default(),
        }
    }

    fn get(&self, index: usize) -> io::Result<Arc<File>> {
        if let Some(file) = self.open.lock().unwrap().get(&index) {
            return Ok(Arc::clone(file));
        }
        let path = &self.paths[index];
        let file = Arc::new(match self.writable {
            true => OpenOptions::new().read(true).write(true).open(path)?,
            false => open_regular(path)?,
        });
        let mut open = self.open.lock().unwrap();
        let evicted = open
            .keys()
            .next()
            .copied()
            .filter(|_| open.len() >= OPEN_FILES);
        let evicted = evicted.and_then(|evicted| open.remove(&evicted));
        open.insert(index, Arc::clone(&file));
        // Other threads need not wait while a file closes.
        drop(open);
        drop(evicted);
        Ok(file)
    }

    pub(crate) fn read(&self, file: usize, start: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let path = &self.paths[file];
        self.get(file)
            .and_then(|file| read_at(&file, buffer, start))
            .map_err(|cause| match cause.kind() {
                ErrorKind::UnexpectedEof => Detail::TruncatedShard
                    .because(format!("{} shrank while it was read", path.display()))
                    .in_file(path)
                    .into(),
                _ => Error::io("read", path)(cause),
            })
    }

    /// Hands over a range of a file, part by part.
    pub(crate) fn read_range(
        &self,
        file: usize,
        start: u64,
        len: u64,
        mut take: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let mut buffer = vec![0; len.min(SPAN_BYTES) as usize];
        (0..len).step_by(SPAN_BYTES as usize).try_for_each(|done| {
            let part = &mut buffer[..(len - done).min(SPAN_BYTES) as usize];
            self.read(file, start + done, part).map(|()| take(part))
        })
    }

    /// Fills `out` with the region in row-major order.
    pub(crate) fn read_region(
        &self,
        stored: &FileRegion,
        out: &mut [u8],
        buffers: &mut Buffers,
    ) -> Result<(), Error> {
        let Buffers {
            packed,
            span: span_buffer,
        } = buffers;
        let (in_file, repack) = plan(stored, &packed_strides(stored.shape));
        let mut read_packed = |packed: &mut [u8]| {
            for_each_span(
                stored.start,
                &in_file,
                0,
                stored.width as u64,
                &mut |span| {
                    if strided::is_one_run(span.axes) {
                        return self.read(stored.file, span.start, &mut packed[span.packed]);
                    }
                    let bytes = room(span_buffer, span.len);
                    self.read(stored.file, span.start, bytes)?;
                    strided::copy(
                        &mut packed[span.packed],
                        bytes,
                        &reversed(span.axes),
                        stored.width,
                    );
                    Ok(())
                },
            )
        };
        if strided::is_one_run(&repack) {
            return read_packed(out);
        }
        let packed = room(packed, out.len());
        read_packed(packed)?;
        strided::copy(out, packed, &reversed(&repack), stored.width);
        Ok(())
    }

    /// Writes the region from an array in memory that has `strides`.
    pub(crate) fn write_region(
        &self,
        stored: &FileRegion,
        from: &[u8],
        strides: &[u64],
        buffers: &mut Buffers,
    ) -> Result<(), Error> {
        let failed = Error::io("write", &self.paths[stored.file]);
        let (in_file, repack) = plan(stored, strides);
        let mut packed = from;
        if !strided::is_one_run(&repack) {
            let room = room(
                &mut buffers.packed,
                stored.shape.iter().product::<u64>() as usize * stored.width,
            );
            strided::copy(room, from, &repack, stored.width);
            packed = room;
        }
        let file = self.get(stored.file).map_err(failed)?;
        let turn = &self.turns[stored.file % self.turns.len()];
        for_each_span(
            stored.start,
            &in_file,
            0,
            stored.width as u64,
            &mut |span| {
                if strided::is_one_run(span.axes) {
                    let _shared = turn.read().unwrap();
                    return write_at(&file, &packed[span.packed], span.start).map_err(failed);
                }
                let _alone = turn.write().unwrap();
                let bytes = room(&mut buffers.span, span.len);
                read_at(&file, bytes, span.start).map_err(failed)?;
                strided::copy(bytes, &packed[span.packed], span.axes, stored.width);
                write_at(&file, bytes, span.start).map_err(failed)
            },
        )
    }
}

/// A region goes through a "packed" form: its elements in the file's order, without gaps.
/// Returns the copies from packed to the file, and from memory to packed.
fn plan(stored: &FileRegion, memory_strides: &[u64]) -> (Vec<CopyAxis>, Vec<CopyAxis>) {
    let mut in_file = strided::plan(stored.shape, stored.strides, memory_strides);
    let mut repack = in_file.clone();
    let mut packed_stride = 1;
    for (in_file, repack) in in_file.iter_mut().zip(&mut repack).rev() {
        (in_file.from, repack.to) = (packed_stride, packed_stride);
        packed_stride *= in_file.len;
    }
    (strided::simplify(&in_file), strided::simplify(&repack))
}

fn reversed(axes: &[CopyAxis]) -> Vec<CopyAxis> {
    axes.iter()
        .map(|axis| CopyAxis {
            len: axis.len,
            to: axis.from,
            from: axis.to,
        })
        .collect()
}

/// One call's worth of a file, in bytes, and the part of the packed region that is in it.
struct FileSpan<'a> {
    start: u64,
    len: usize,
    axes: &'a [CopyAxis],
    packed: Range<usize>,
}

fn for_each_span(
    start: u64,
    axes: &[CopyAxis],
    packed_start: u64,
    width: u64,
    visit: &mut dyn FnMut(FileSpan) -> Result<(), Error>,
) -> Result<(), Error> {
    let reach = |axes: &[CopyAxis]| {
        (1 + axes
            .iter()
            .map(|axis| (axis.len - 1) * axis.to)
            .sum::<u64>())
            * width
    };
    let gaps_are_small =
        (0..axes.len()).all(|axis| axes[axis].to * width <= reach(&axes[axis + 1..]) + GAP_BYTES);
    if strided::is_one_run(axes) || gaps_are_small && reach(axes) <= SPAN_BYTES {
        let packed_end = packed_start + axes.iter().map(|axis| axis.len).product::<u64>() * width;
        return visit(FileSpan {
            start,
            len: reach(axes) as usize,
            axes,
            packed: packed_start as usize..packed_end as usize,
        });
    }
    let (outer, inner) = (axes[0], &axes[1..]);
    let step = if gaps_are_small {
        (SPAN_BYTES.saturating_sub(reach(inner)) / (outer.to * width)).max(1)
    } else {
        1
    };
    let mut part = axes.to_vec();
    for index in (0..outer.len).step_by(step as usize) {
        part[0].len = step.min(outer.len - index);
        let part = if part[0].len == 1 { inner } else { &part };
        for_each_span(
            start + index * outer.to * width,
            part,
            packed_start + index * outer.from * width,
            width,
            visit,
        )?;
    }
    Ok(())
}
