//! Reads chunks into windows of their tensor.

use reshardcheck_core::{Checkpoint, Digest, Error, Hasher, Region};

use crate::address::packed_strides;
use crate::geometry::{distance, overlap, windows};
use crate::scatter::{ScatterQueue, WindowSpot};
use crate::spans::FileRegion;
use crate::storage::{Buffers, FilePool, room};
use crate::strided;

/// What is computed from one chunk as its bytes go by.
pub(crate) struct Tap {
    pub(crate) chunk: usize,
    /// One member of each replica group fills the window.
    pub(crate) fills: bool,
    pub(crate) digest: Option<Box<Hasher>>,
    pub(crate) crc: Option<crc32fast::Hasher>,
}

impl Tap {
    pub(crate) fn plain(chunk: usize, fills: bool) -> Self {
        Self {
            chunk,
            fills,
            digest: None,
            crc: None,
        }
    }
}

/// One thread's means to read a checkpoint.
pub(crate) struct ChunkReader<'a> {
    checkpoint: &'a Checkpoint,
    files: &'a FilePool<'a>,
    waiting: ScatterQueue,
    /// Room for a copy, which is only hashed.
    unused: Vec<u8>,
    buffers: Buffers,
}

impl<'a> ChunkReader<'a> {
    pub(crate) fn new(checkpoint: &'a Checkpoint, files: &'a FilePool<'a>) -> Self {
        Self {
            checkpoint,
            files,
            waiting: ScatterQueue::default(),
            unused: Vec::new(),
            buffers: Buffers::default(),
        }
    }

    /// Reads what the chunks have of a window, past their taps and into the window's bytes.
    pub(crate) fn fill<'t>(
        &mut self,
        window: &Region,
        bytes: &mut [u8],
        taps: impl Iterator<Item = &'t mut Tap>,
    ) -> Result<(), Error> {
        let strides = packed_strides(&window.extent);
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut unused = std::mem::take(&mut self.unused);
        for tap in taps {
            let chunk = &self.checkpoint.chunks[tap.chunk];
            let Some(shared) = overlap(window, &chunk.region) else {
                continue;
            };
            let width = self.checkpoint.tensors[chunk.tensor].dtype.width();
            let spot = WindowSpot {
                first: distance(window, &shared, &strides),
                axes: strided::plan(&shared.extent, &strides, &packed_strides(&shared.extent)),
                elements: shared.elements(),
                width,
            };
            let out = if !tap.fills {
                room(&mut unused, spot.bytes())
            } else if strided::is_one_run(&spot.axes) {
                &mut bytes[spot.first as usize * width..][..spot.bytes()]
            } else {
                waiting.room_for(spot, bytes)
            };
            self.read(tap, &shared, out)?;
        }
        waiting.flush(bytes);
        self.waiting = waiting;
        self.unused = unused;
        Ok(())
    }

    /// Reads the next stretch of the tap's chunk.
    fn read(&mut self, tap: &mut Tap, stretch: &Region, out: &mut [u8]) -> Result<(), Error> {
        let chunk = &self.checkpoint.chunks[tap.chunk];
        let dtype = self.checkpoint.tensors[chunk.tensor].dtype;
        let stored = FileRegion::of(chunk, stretch, dtype.width());
        self.files.read_region(&stored, out, &mut self.buffers)?;
        if let Some(crc) = &mut tap.crc {
            crc.update(out);
        }
        chunk.lazy.apply(dtype, out);
        if let Some(hasher) = &mut tap.digest {
            hasher.update(out);
        }
        Ok(())
    }

    /// The digest of one chunk by itself, for when its tensor cannot be assembled.
    pub(crate) fn digest(&mut self, index: usize) -> Result<Digest, Error> {
        let chunk = &self.checkpoint.chunks[index];
        let width = self.checkpoint.tensors[chunk.tensor].dtype.width();
        let mut tap = Tap::plain(index, false);
        let mut hasher = Hasher::default();
        let mut buffer = Vec::new();
        for window in windows(chunk.region.clone(), (1 << 20) / width as u64) {
            let bytes = room(&mut buffer, window.elements() as usize * width);
            self.read(&mut tap, &window, bytes)?;
            hasher.update(bytes);
        }
        Ok(hasher.finish())
    }
}
