//! Reads chunks into windows of their tensor.

use reshardcheck_format::{Checkpoint, Digest, Error, Hasher, Region};

use crate::address::packed_strides;
use crate::assembly::Grouped;
use crate::geometry::{Frontier, distance, overlap, windows};
use crate::storage::{Buffers, FilePool, FileRegion, room};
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
    /// Room for what a chunk has of a window, where that cannot be read in place.
    aside: Vec<u8>,
    buffers: Buffers,
}

impl<'a> ChunkReader<'a> {
    pub(crate) fn new(checkpoint: &'a Checkpoint, files: &'a FilePool<'a>) -> Self {
        Self {
            checkpoint,
            files,
            aside: Vec::new(),
            buffers: Buffers::default(),
        }
    }

    /// Reads what a chunk has of a window, past its tap and into the window's bytes.
    pub(crate) fn pour(
        &mut self,
        tap: &mut Tap,
        window: &Region,
        bytes: &mut [u8],
    ) -> Result<(), Error> {
        let chunk = &self.checkpoint.chunks[tap.chunk];
        let Some(shared) = overlap(window, &chunk.region) else {
            return Ok(());
        };
        let width = self.checkpoint.tensors[chunk.tensor].dtype.width();
        let strides = packed_strides(&window.extent);
        let bytes = &mut bytes[distance(window, &shared, &strides) as usize * width..];
        let len = shared.elements() as usize * width;
        let scatter = strided::plan(&shared.extent, &strides, &packed_strides(&shared.extent));
        if tap.fills && strided::is_one_run(&scatter) {
            return self.read(tap, &shared, &mut bytes[..len]);
        }
        let mut aside = std::mem::take(&mut self.aside);
        self.read(tap, &shared, room(&mut aside, len))?;
        if tap.fills {
            strided::copy(bytes, &aside[..len], &scatter, width);
        }
        self.aside = aside;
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

/// Reads the tensors of a checkpoint that has passed validation.
pub struct TensorReader<'a> {
    grouped: Grouped<'a>,
    files: FilePool<'a>,
}

impl<'a> TensorReader<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        Self {
            grouped: Grouped::new(checkpoint, &[]),
            files: FilePool::for_reading(&checkpoint.files),
        }
    }

    /// A tensor's row-major bytes, in parts whose sizes depend on its dtype and shape alone.
    pub fn read(
        &self,
        name: &str,
    ) -> Option<impl Iterator<Item = Result<Vec<u8>, Error>> + use<'_, 'a>> {
        let checkpoint = self.grouped.checkpoint;
        let assembly = &self.grouped.assemblies[self.grouped.position(name)?];
        let taps = assembly.groups.iter().map(|group| {
            (
                &checkpoint.chunks[group[0]].region,
                Tap::plain(group[0], true),
            )
        });
        let mut frontier = Frontier::new(&assembly.tensor.shape, taps);
        let mut reader = ChunkReader::new(checkpoint, &self.files);
        let windows = windows(
            Region::whole(&assembly.tensor.shape),
            (1 << 22) / assembly.width() as u64,
        );
        Some(windows.map(move |window| {
            let mut bytes = vec![0; window.elements() as usize * assembly.width()];
            for tap in frontier.advance(&window) {
                reader.pour(tap, &window, &mut bytes)?;
            }
            Ok(bytes)
        }))
    }
}
