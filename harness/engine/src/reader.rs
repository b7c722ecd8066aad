//! Reads chunks into windows of their tensor.

use reshardcheck_core::{Checkpoint, Digest, Error, Hasher, Region};

use crate::address::packed_strides;
use crate::geometry::{distance, overlap, windows};
use crate::scatter::{ScatterQueue, WindowPlace};
use crate::spans::FileRegion;
use crate::storage::{FilePool, TransferBuffers, sized_buffer};
use crate::strided;

/// One chunk that is being read, with the digest and the checksum of its bytes so far.
pub(crate) struct ChunkInProgress {
    pub(crate) chunk: usize,
    /// Whether this chunk fills the window. Only one member of each replica group does.
    pub(crate) fills: bool,
    pub(crate) digest: Option<Box<Hasher>>,
    pub(crate) crc: Option<crc32fast::Hasher>,
}

impl ChunkInProgress {
    pub(crate) fn plain(chunk: usize, fills: bool) -> Self {
        Self {
            chunk,
            fills,
            digest: None,
            crc: None,
        }
    }
}

/// Reads a checkpoint's chunks for one thread.
pub(crate) struct ChunkReader<'a> {
    checkpoint: &'a Checkpoint,
    files: &'a FilePool<'a>,
    waiting: ScatterQueue,
    /// The buffer for a replica, which is hashed and then discarded.
    replica_buffer: Vec<u8>,
    buffers: TransferBuffers,
}

impl<'a> ChunkReader<'a> {
    pub(crate) fn new(checkpoint: &'a Checkpoint, files: &'a FilePool<'a>) -> Self {
        Self {
            checkpoint,
            files,
            waiting: ScatterQueue::default(),
            replica_buffer: Vec::new(),
            buffers: TransferBuffers::default(),
        }
    }

    /// Reads each chunk's share of `window` into `bytes`, and updates that chunk's digest and
    /// checksum.
    pub(crate) fn fill<'t>(
        &mut self,
        window: &Region,
        bytes: &mut [u8],
        readings: impl Iterator<Item = &'t mut ChunkInProgress>,
    ) -> Result<(), Error> {
        let strides = packed_strides(&window.extent);
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut replica_buffer = std::mem::take(&mut self.replica_buffer);
        for reading in readings {
            let chunk = &self.checkpoint.chunks[reading.chunk];
            let Some(shared) = overlap(window, &chunk.region) else {
                continue;
            };
            let width = self.checkpoint.tensors[chunk.tensor].dtype.width();
            let place = WindowPlace {
                first: distance(window, &shared, &strides),
                axes: strided::plan(&shared.extent, &strides, &packed_strides(&shared.extent)),
                elements: shared.elements(),
                width,
            };
            let out = if !reading.fills {
                sized_buffer(&mut replica_buffer, place.bytes())
            } else if strided::is_one_run(&place.axes) {
                &mut bytes[place.first as usize * width..][..place.bytes()]
            } else {
                waiting.buffer_for(place, bytes)
            };
            self.read(reading, &shared, out)?;
        }
        waiting.flush(bytes);
        self.waiting = waiting;
        self.replica_buffer = replica_buffer;
        Ok(())
    }

    /// Reads the region `stretch` of a chunk, which must be the next in its row-major order.
    fn read(
        &mut self,
        reading: &mut ChunkInProgress,
        stretch: &Region,
        out: &mut [u8],
    ) -> Result<(), Error> {
        let chunk = &self.checkpoint.chunks[reading.chunk];
        let dtype = self.checkpoint.tensors[chunk.tensor].dtype;
        let stored = FileRegion::of(chunk, stretch, dtype.width());
        self.files.read_region(&stored, out, &mut self.buffers)?;
        if let Some(crc) = &mut reading.crc {
            crc.update(out);
        }
        chunk.lazy.apply(dtype, out);
        if let Some(hasher) = &mut reading.digest {
            hasher.update(out);
        }
        Ok(())
    }

    /// Returns the digest of one chunk on its own, for when its tensor cannot be assembled.
    pub(crate) fn digest(&mut self, index: usize) -> Result<Digest, Error> {
        let chunk = &self.checkpoint.chunks[index];
        let width = self.checkpoint.tensors[chunk.tensor].dtype.width();
        let mut reading = ChunkInProgress::plain(index, false);
        let mut hasher = Hasher::default();
        let mut buffer = Vec::new();
        for window in windows(chunk.region.clone(), (1 << 20) / width as u64) {
            let bytes = sized_buffer(&mut buffer, window.elements() as usize * width);
            self.read(&mut reading, &window, bytes)?;
            hasher.update(bytes);
        }
        Ok(hasher.finish())
    }
}
