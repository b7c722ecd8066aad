//! Assembles logical tensors window by window, reading each source byte once.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use reshardcheck_core::{Chunk, Error, Hasher, Region};

use crate::assembly::{GroupedCheckpoint, TensorAssembly};
use crate::bands::{BAND_BYTES, Band};
use crate::geometry::{ActiveRegions, windows};
use crate::reader::{ChunkInProgress, ChunkReader};
use crate::rules::ChunkDigests;
use crate::storage::{FilePool, TransferBuffers, sized_buffer};
use crate::ties::TensorDigests;

/// A progress callback, which is given the size in bytes of each window once it is done.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

/// A function that takes the windows of one tensor, or of one band of it, in order.
pub(crate) type WindowConsumer<'a> =
    Box<dyn FnMut(&Region, &[u8], &mut TransferBuffers) -> Result<(), Error> + Send + 'a>;

/// The destination of the assembled tensors. A tensor is identified by its position in the list of
/// assemblies.
pub(crate) trait WindowSink: Sync {
    fn consumer(&self, tensor: usize) -> WindowConsumer<'_>;

    /// Returns the chunks that this sink writes for a tensor, which affect the best size of a
    /// window.
    fn written(&self, _tensor: usize) -> &[Chunk] {
        &[]
    }
}

/// A sink that drops every window, for a sweep that only checks.
pub(crate) struct DiscardSink;

impl WindowSink for DiscardSink {
    fn consumer(&self, _tensor: usize) -> WindowConsumer<'_> {
        Box::new(|_, _, _| Ok(()))
    }
}

/// The usual size of a window, which stays in a core's cache from the read to the write.
const WINDOW_BYTES: u64 = if cfg!(test) { 24 } else { 1 << 19 };
/// The size of a window for narrow or transposed chunks, of which a small window would take too
/// little at a time.
const WIDE_WINDOW_BYTES: u64 = if cfg!(test) { 96 } else { 1 << 23 };

/// One pass over the tensors of a checkpoint, which reads each source byte once.
pub(crate) struct Sweep<'a> {
    pub(crate) grouped: &'a GroupedCheckpoint<'a>,
    pub(crate) files: &'a FilePool<'a>,
    /// Whether each chunk's digest is wanted.
    pub(crate) hashed: &'a [bool],
    /// The checksum that covers exactly the bytes of each chunk, where there is one.
    pub(crate) checksums: &'a [Option<u32>],
    /// Whether every tensor is hashed whole. Tied tensors always are.
    pub(crate) hash_all_tensors: bool,
    pub(crate) sink: &'a dyn WindowSink,
    pub(crate) progress: Progress<'a>,
}

/// The digests and checksums that a sweep has computed.
#[derive(Default)]
pub(crate) struct ComputedHashes {
    pub(crate) chunks: ChunkDigests,
    pub(crate) tensors: TensorDigests,
    pub(crate) crcs: Vec<ComputedCrc>,
}

pub(crate) struct ComputedCrc {
    /// The checksum's index in the checkpoint.
    pub(crate) checksum: u32,
    pub(crate) value: u32,
}

impl ComputedHashes {
    fn joined(mut self, more: Self) -> Self {
        self.chunks.extend(more.chunks);
        self.tensors.extend(more.tensors);
        self.crcs.extend(more.crcs);
        self
    }
}

/// The buffers and the results that one thread keeps from band to band.
struct SweepThread<'a> {
    reader: ChunkReader<'a>,
    filling: Vec<u8>,
    filled: Vec<u8>,
    writing: TransferBuffers,
    hashes: ComputedHashes,
}

impl Sweep<'_> {
    /// Sweeps the tensors at these positions, whose chunks must tile them.
    pub(crate) fn run(
        &self,
        tensors: impl Iterator<Item = usize>,
    ) -> Result<ComputedHashes, Error> {
        let mut bands: Vec<Band> = tensors.flat_map(|tensor| self.bands(tensor)).collect();
        bands.sort_by_key(|band| Reverse(band.region.elements() / BAND_BYTES));
        let threads = match self.grouped.checkpoint.bytes() < WINDOW_BYTES {
            true => 1,
            false => rayon::current_num_threads().min(bands.len()),
        };
        let next = AtomicUsize::new(0);
        (0..threads)
            .into_par_iter()
            .with_max_len(1)
            .map(|_| self.take_bands(&bands, &next))
            .try_reduce(ComputedHashes::default, |all, more| Ok(all.joined(more)))
    }

    fn take_bands(&self, bands: &[Band], next: &AtomicUsize) -> Result<ComputedHashes, Error> {
        let mut thread = SweepThread {
            reader: ChunkReader::new(self.grouped.checkpoint, self.files),
            filling: Vec::new(),
            filled: Vec::new(),
            writing: TransferBuffers::default(),
            hashes: ComputedHashes::default(),
        };
        while let Some(band) = bands.get(next.fetch_add(1, Ordering::Relaxed)) {
            if let Err(error) = self.sweep_band(band, &mut thread) {
                // This stops the other threads from taking more bands.
                next.store(bands.len(), Ordering::Relaxed);
                return Err(error);
            }
        }
        Ok(thread.hashes)
    }

    fn hashes_whole(&self, assembly: &TensorAssembly) -> bool {
        self.hash_all_tensors || assembly.tensor.tie_group.is_some()
    }

    fn bands(&self, tensor: usize) -> Vec<Band> {
        let assembly = &self.grouped.assemblies[tensor];
        let whole = Band::whole(tensor, assembly);
        if self.hashes_whole(assembly) {
            return vec![whole];
        }
        let is_summed = |chunk: usize| self.hashed[chunk] || self.checksums[chunk].is_some();
        whole.cut(assembly, &self.grouped.checkpoint.chunks, is_summed)
    }

    fn readings(&self, band: &Band, assembly: &TensorAssembly) -> Vec<ChunkInProgress> {
        let mut readings = Vec::new();
        for group in band.groups(assembly) {
            let copies = &assembly.groups[group];
            readings.extend(copies.iter().map(|&chunk| ChunkInProgress {
                chunk,
                fills: chunk == copies[0],
                digest: self.hashed[chunk].then(Box::default),
                crc: self.checksums[chunk].map(|_| crc32fast::Hasher::new()),
            }));
        }
        readings
    }

    fn sweep_band(&self, band: &Band, thread: &mut SweepThread) -> Result<(), Error> {
        let assembly = &self.grouped.assemblies[band.tensor];
        let shape = &assembly.tensor.shape;
        let chunks = &self.grouped.checkpoint.chunks;
        let mut readings = self.readings(band, assembly);
        let read = readings.iter().map(|reading| &chunks[reading.chunk]);
        let window_bytes = window_bytes(shape, read.chain(self.sink.written(band.tensor)));
        let placed_readings = readings
            .iter_mut()
            .map(|reading| (&chunks[reading.chunk].region, reading));
        let mut active_regions = ActiveRegions::new(shape, placed_readings);
        let mut whole = self.hashes_whole(assembly).then(Hasher::default);
        let mut consume = self.sink.consumer(band.tensor);

        let size = |window: &Region| window.elements() as usize * assembly.width();
        let mut fill = |window: &Region, buffer: &mut Vec<u8>| {
            let bytes = sized_buffer(buffer, size(window));
            let readings = active_regions.advance(window).map(|reading| &mut **reading);
            thread.reader.fill(window, bytes, readings)
        };
        let mut drain = |window: &Region, buffer: &[u8]| {
            let bytes = &buffer[..size(window)];
            if let Some(hasher) = &mut whole {
                hasher.update(bytes);
            }
            (self.progress)(bytes.len() as u64);
            consume(window, bytes, &mut thread.writing)
        };
        let mut windows = windows(band.region.clone(), window_bytes / assembly.width() as u64);
        if let Some(mut ready) = windows.next() {
            fill(&ready, &mut thread.filled)?;
            for next in windows {
                // While one window is hashed and written, a thread with no band of its own reads the next.
                let (drained, read) = rayon::join(
                    || drain(&ready, &thread.filled),
                    || fill(&next, &mut thread.filling),
                );
                drained.and(read)?;
                std::mem::swap(&mut thread.filling, &mut thread.filled);
                ready = next;
            }
            drain(&ready, &thread.filled)?;
        }

        if let Some(hasher) = whole {
            thread.hashes.tensors.insert(band.tensor, hasher.finish());
        }
        self.collect(readings, &mut thread.hashes);
        Ok(())
    }

    fn collect(&self, readings: Vec<ChunkInProgress>, hashes: &mut ComputedHashes) {
        for reading in readings {
            if let Some(hasher) = reading.digest {
                hashes.chunks.insert(reading.chunk, hasher.finish());
            }
            if let (Some(crc), Some(checksum)) = (reading.crc, self.checksums[reading.chunk]) {
                let value = crc.finalize();
                hashes.crcs.push(ComputedCrc { checksum, value });
            }
        }
    }
}

fn window_bytes<'a>(shape: &[u64], mut chunks: impl Iterator<Item = &'a Chunk>) -> u64 {
    match chunks.any(|chunk| needs_wide_windows(chunk, shape)) {
        true => WIDE_WINDOW_BYTES,
        false => WINDOW_BYTES,
    }
}

fn needs_wide_windows(chunk: &Chunk, shape: &[u64]) -> bool {
    if chunk.region.is_empty() {
        return false;
    }
    let row = |shape: &[u64]| shape.iter().skip(1).product::<u64>();
    let axes = chunk.strides.iter().zip(&chunk.region.extent);
    let strides = axes.filter(|&(_, &len)| len > 1).map(|(stride, _)| stride);
    let is_transposed = !strides.is_sorted_by(|outer, inner| outer >= inner);
    is_transposed || row(&chunk.region.extent) < row(shape) / 32
}
