//! Reads and writes strided regions of files in few positioned calls, with few files open.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, RwLock};

use reshardcheck_core::{Detail, Error};
use reshardcheck_support::files::{open_regular, read_at, write_at};

use crate::address::packed_strides;
use crate::spans::{FileRegion, SPAN_BYTES, TransferPlan};
use crate::strided::{self, CopyAxis};

const OPEN_FILES: usize = 48;

/// The buffers for a packed region and for one span of a file.
#[derive(Default)]
pub(crate) struct TransferBuffers {
    packed: Vec<u8>,
    span: Vec<u8>,
}

/// Returns the first `len` bytes of `buffer`, growing it if needed. Their content is arbitrary.
pub(crate) fn sized_buffer(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        *buffer = vec![0; len];
    }
    &mut buffer[..len]
}

/// Opens a checkpoint's files on demand, and keeps only a few open at once.
pub(crate) struct FilePool<'a> {
    paths: &'a [PathBuf],
    writable: bool,
    open: Mutex<HashMap<usize, Arc<File>>>,
    /// The locks for writing, shared between files. A write with gaps reads and rewrites the bytes
    /// in the gaps, so it needs the file to itself.
    write_locks: [RwLock<()>; 32],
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
            write_locks: Default::default(),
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

    /// Reads a range of a file and passes it to `take` in parts.
    pub(crate) fn read_range(
        &self,
        file: usize,
        start: u64,
        len: u64,
        mut take: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let mut buffer = vec![0; len.min(SPAN_BYTES) as usize];
        for done in (0..len).step_by(SPAN_BYTES as usize) {
            let stretch = &mut buffer[..(len - done).min(SPAN_BYTES) as usize];
            self.read(file, start + done, stretch)?;
            take(stretch);
        }
        Ok(())
    }

    /// Fills `out` with the region in row-major order.
    pub(crate) fn read_region(
        &self,
        stored: &FileRegion,
        out: &mut [u8],
        buffers: &mut TransferBuffers,
    ) -> Result<(), Error> {
        let transfer = TransferPlan::plan(stored, &packed_strides(stored.shape));
        if strided::is_one_run(&transfer.memory_to_packed) {
            return self.read_packed(stored, &transfer, out, &mut buffers.span);
        }
        let packed = sized_buffer(&mut buffers.packed, out.len());
        self.read_packed(stored, &transfer, packed, &mut buffers.span)?;
        strided::copy(
            out,
            packed,
            &reversed(&transfer.memory_to_packed),
            stored.width,
        );
        Ok(())
    }

    fn read_packed(
        &self,
        stored: &FileRegion,
        transfer: &TransferPlan,
        packed: &mut [u8],
        buffer: &mut Vec<u8>,
    ) -> Result<(), Error> {
        transfer.visit_spans(&mut |span| {
            let packed = &mut packed[span.packed];
            if strided::is_one_run(span.axes) {
                return self.read(stored.file, span.start, packed);
            }
            let bytes = sized_buffer(buffer, span.len);
            self.read(stored.file, span.start, bytes)?;
            strided::copy(packed, bytes, &reversed(span.axes), stored.width);
            Ok(())
        })
    }

    /// Writes the region from an array in memory that has `strides`.
    pub(crate) fn write_region(
        &self,
        stored: &FileRegion,
        from: &[u8],
        strides: &[u64],
        buffers: &mut TransferBuffers,
    ) -> Result<(), Error> {
        let failed = Error::io("write", &self.paths[stored.file]);
        let transfer = TransferPlan::plan(stored, strides);
        let mut packed = from;
        if !strided::is_one_run(&transfer.memory_to_packed) {
            let len = stored.shape.iter().product::<u64>() as usize * stored.width;
            let repacked = sized_buffer(&mut buffers.packed, len);
            strided::copy(repacked, from, &transfer.memory_to_packed, stored.width);
            packed = repacked;
        }
        let file = self.get(stored.file).map_err(failed)?;
        let write_lock = &self.write_locks[stored.file % self.write_locks.len()];
        transfer.visit_spans(&mut |span| {
            if strided::is_one_run(span.axes) {
                let _shared = write_lock.read().unwrap();
                return write_at(&file, &packed[span.packed], span.start).map_err(failed);
            }
            let _alone = write_lock.write().unwrap();
            let bytes = sized_buffer(&mut buffers.span, span.len);
            read_at(&file, bytes, span.start).map_err(failed)?;
            strided::copy(bytes, &packed[span.packed], span.axes, stored.width);
            write_at(&file, bytes, span.start).map_err(failed)
        })
    }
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
