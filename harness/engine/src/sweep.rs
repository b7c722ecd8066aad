//! Assembles logical tensors window by window, reading each source byte once.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use reshardcheck_core::{Chunk, Error, Hasher, Region};

use crate::assembly::{Assembly, Grouped};
use crate::bands::{BAND_BYTES, Band};
use crate::geometry::{Frontier, windows};
use crate::reader::{ChunkReader, Tap};
use crate::rules::ChunkDigests;
use crate::storage::{Buffers, FilePool, room};
use crate::ties::TensorDigests;

/// Told the size of each window of tensor data once it is done.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

/// Takes each window of one tensor, or of one band of it, in order.
pub(crate) type Consumer<'a> =
    Box<dyn FnMut(&Region, &[u8], &mut Buffers) -> Result<(), Error> + Send + 'a>;

/// Where the assembled tensors go. A tensor is given by the position of its assembly.
pub(crate) trait WindowSink: Sync {
    fn consumer(&self, tensor: usize) -> Consumer<'_>;

    /// The chunks that it writes, which bear on the best size of a window.
    fn written(&self, _tensor: usize) -> &[Chunk] {
        &[]
    }
}

/// For a sweep that only checks.
pub(crate) struct Discard;

impl WindowSink for Discard {
    fn consumer(&self, _tensor: usize) -> Consumer<'_> {
        Box::new(|_, _, _| Ok(()))
    }
}

/// Small enough to stay in a core's cache from the read to the write.
const WINDOW_BYTES: u64 = if cfg!(test) { 24 } else { 1 << 19 };
/// For narrow or transposed chunks, of which a small window would take too little at a time.
const WIDE_WINDOW_BYTES: u64 = if cfg!(test) { 96 } else { 1 << 23 };

pub(crate) struct Sweep<'a> {
    pub(crate) grouped: &'a Grouped<'a>,
    pub(crate) files: &'a FilePool<'a>,
    /// Whether each chunk's digest is wanted.
    pub(crate) hashed: &'a [bool],
    /// For each chunk, the checksum that covers exactly its bytes.
    pub(crate) checksums: &'a [Option<u32>],
    /// Tied tensors are hashed anyway.
    pub(crate) hash_all_tensors: bool,
    pub(crate) sink: &'a dyn WindowSink,
    pub(crate) progress: Progress<'a>,
}

#[derive(Default)]
pub(crate) struct Sums {
    pub(crate) chunks: ChunkDigests,
    pub(crate) tensors: TensorDigests,
    pub(crate) crcs: Vec<ComputedCrc>,
}

pub(crate) struct ComputedCrc {
    /// An index into the checkpoint's checksums.
    pub(crate) checksum: u32,
    pub(crate) value: u32,
}

impl Sums {
    fn joined(mut self, more: Self) -> Self {
        self.chunks.extend(more.chunks);
        self.tensors.extend(more.tensors);
        self.crcs.extend(more.crcs);
        self
    }
}

/// What one thread keeps from band to band.
struct SweepThread<'a> {
    reader: ChunkReader<'a>,
    filling: Vec<u8>,
    filled: Vec<u8>,
    writing: Buffers,
    sums: Sums,
}

impl Sweep<'_> {
    /// Sweeps the tensors at these positions, whose chunks must tile them.
    pub(crate) fn run(&self, tensors: impl Iterator<Item = usize>) -> Result<Sums, Error> {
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
            .try_reduce(Sums::default, |all, more| Ok(all.joined(more)))
    }

    fn take_bands(&self, bands: &[Band], next: &AtomicUsize) -> Result<Sums, Error> {
        let mut thread = SweepThread {
            reader: ChunkReader::new(self.grouped.checkpoint, self.files),
            filling: Vec::new(),
            filled: Vec::new(),
            writing: Buffers::default(),
            sums: Sums::default(),
        };
        while let Some(band) = bands.get(next.fetch_add(1, Ordering::Relaxed)) {
            if let Err(error) = self.sweep_band(band, &mut thread) {
                // Leaves nothing for the other threads.
                next.store(bands.len(), Ordering::Relaxed);
                return Err(error);
            }
        }
        Ok(thread.sums)
    }

    fn hashes_whole(&self, assembly: &Assembly) -> bool {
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

    fn taps(&self, band: &Band, assembly: &Assembly) -> Vec<Tap> {
        let mut taps = Vec::new();
        for group in band.groups(assembly) {
            let copies = &assembly.groups[group];
            taps.extend(copies.iter().map(|&chunk| Tap {
                chunk,
                fills: chunk == copies[0],
                digest: self.hashed[chunk].then(Box::default),
                crc: self.checksums[chunk].map(|_| crc32fast::Hasher::new()),
            }));
        }
        taps
    }

    fn sweep_band(&self, band: &Band, thread: &mut SweepThread) -> Result<(), Error> {
        let assembly = &self.grouped.assemblies[band.tensor];
        let shape = &assembly.tensor.shape;
        let chunks = &self.grouped.checkpoint.chunks;
        let mut taps = self.taps(band, assembly);
        let read = taps.iter().map(|tap| &chunks[tap.chunk]);
        let window_bytes = window_bytes(shape, read.chain(self.sink.written(band.tensor)));
        let placed_taps = taps.iter_mut().map(|tap| (&chunks[tap.chunk].region, tap));
        let mut frontier = Frontier::new(shape, placed_taps);
        let mut whole = self.hashes_whole(assembly).then(Hasher::default);
        let mut consume = self.sink.consumer(band.tensor);

        let size = |window: &Region| window.elements() as usize * assembly.width();
        let mut fill = |window: &Region, buffer: &mut Vec<u8>| {
            let bytes = room(buffer, size(window));
            let taps = frontier.advance(window).map(|tap| &mut **tap);
            thread.reader.fill(window, bytes, taps)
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
            thread.sums.tensors.insert(band.tensor, hasher.finish());
        }
        self.collect(taps, &mut thread.sums);
        Ok(())
    }

    fn collect(&self, taps: Vec<Tap>, sums: &mut Sums) {
        for tap in taps {
            if let Some(hasher) = tap.digest {
                sums.chunks.insert(tap.chunk, hasher.finish());
            }
            if let (Some(crc), Some(checksum)) = (tap.crc, self.checksums[tap.chunk]) {
                let value = crc.finalize();
                sums.crcs.push(ComputedCrc { checksum, value });
            }
        }
    }
}

fn window_bytes<'a>(shape: &[u64], mut chunks: impl Iterator<Item = &'a Chunk>) -> u64 {
    match chunks.any(|chunk| is_awkward(chunk, shape)) {
        true => WIDE_WINDOW_BYTES,
        false => WINDOW_BYTES,
    }
}

fn is_awkward(chunk: &Chunk, shape: &[u64]) -> bool {
    if chunk.region.is_empty() {
        return false;
    }
    let row = |shape: &[u64]| shape.iter().skip(1).product::<u64>();
    let axes = chunk.strides.iter().zip(&chunk.region.extent);
    let strides = axes.filter(|&(_, &len)| len > 1).map(|(stride, _)| stride);
    let is_transposed = !strides.is_sorted_by(|outer, inner| outer >= inner);
    is_transposed || row(&chunk.region.extent) < row(shape) / 32
}
