//! Assembles logical tensors window by window, reading each source byte once.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rayon::prelude::*;
use reshardcheck_format::{Checkpoint, Digest, Error, Hasher, Piece};

use crate::reader::{Tap, pour};
use crate::region::{Frontier, Region};
use crate::storage::{Buffers, Files, room};
use crate::tensor::Tensor;

/// Told the size of each window of tensor data once it is done.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

/// Takes each window of one tensor, or of one band of it, in order.
pub(crate) type Consumer<'a> =
    Box<dyn FnMut(&Region, &[u8], &mut Buffers) -> Result<(), Error> + Send + 'a>;

/// Small enough to stay in a core's cache from the read to the write.
const WINDOW_BYTES: u64 = if cfg!(test) { 24 } else { 1 << 19 };
/// For narrow or transposed pieces, of which a small window would take too little at a time.
const WIDE_WINDOW_BYTES: u64 = if cfg!(test) { 96 } else { 1 << 23 };
const BAND_BYTES: u64 = if cfg!(test) { 40 } else { 1 << 25 };

pub(crate) struct Sweep<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    pub(crate) files: &'a Files<'a>,
    /// Whether each fragment's digest is wanted.
    pub(crate) hashed: &'a [bool],
    /// The checksum, if any, that covers exactly each fragment's bytes.
    pub(crate) checksums: &'a HashMap<usize, usize>,
    pub(crate) hash_all_tensors: bool,
    pub(crate) progress: Progress<'a>,
}

#[derive(Default)]
pub(crate) struct Sums {
    pub(crate) fragments: Vec<(usize, Digest)>,
    pub(crate) checksums: Vec<(usize, u32)>,
    pub(crate) tensors: Vec<(usize, Digest)>,
}

#[derive(Default)]
struct Workspace {
    windows: [Vec<u8>; 2],
    part: Vec<u8>,
    reading: Buffers,
    writing: Buffers,
}

/// Part of a tensor that one thread can take alone, because no digest runs across its ends.
struct Band {
    tensor: usize,
    region: Region,
    /// Fragments, and whether each fills the window.
    members: Vec<(usize, bool)>,
}

impl Sweep<'_> {
    /// `consumer` gives the consumer of a band, and the pieces that it will write.
    pub(crate) fn run<'c>(
        &self,
        tensors: &[Tensor],
        consumer: &(dyn Fn(usize) -> (Consumer<'c>, &'c [&'c Piece]) + Sync),
    ) -> Result<Sums, Error> {
        let mut bands: Vec<Band> = tensors
            .iter()
            .enumerate()
            .flat_map(|(at, tensor)| self.bands(at, tensor))
            .collect();
        bands.sort_by_key(|band| std::cmp::Reverse(band.region.elements() / BAND_BYTES));
        let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let work = |_| {
            let (mut sums, mut space) = (Sums::default(), Workspace::default());
            while let Some(band) = bands
                .get(next.fetch_add(1, Ordering::Relaxed))
                .filter(|_| !failed.load(Ordering::Relaxed))
            {
                let swept = self.sweep_band(
                    band,
                    &tensors[band.tensor],
                    consumer(band.tensor),
                    &mut space,
                    &mut sums,
                );
                swept.inspect_err(|_| failed.store(true, Ordering::Relaxed))?;
            }
            Ok(sums)
        };
        let is_small = tensors
            .iter()
            .fold(0u64, |sum, tensor| sum.saturating_add(tensor.bytes()))
            < WINDOW_BYTES;
        let workers = if is_small {
            1
        } else {
            rayon::current_num_threads().min(bands.len())
        };
        (0..workers)
            .into_par_iter()
            .with_max_len(1)
            .map(work)
            .try_reduce(Sums::default, |mut all, more| {
                all.fragments.extend(more.fragments);
                all.checksums.extend(more.checksums);
                all.tensors.extend(more.tensors);
                Ok(all)
            })
    }

    fn hashes_whole(&self, tensor: &Tensor) -> bool {
        self.hash_all_tensors || tensor.first.tie_group_id.is_some()
    }

    fn bands(&self, position: usize, tensor: &Tensor) -> Vec<Band> {
        let piece = |index: usize| &self.checkpoint.fragments[index].piece;
        let members = tensor
            .groups
            .iter()
            .flat_map(|group| group.iter().map(|&index| (index, index == group[0])));
        let mut rest = Band {
            tensor: position,
            region: Region::whole(tensor.shape()),
            members: members.collect(),
        };
        if tensor.bytes() <= BAND_BYTES || self.hashes_whole(tensor) {
            return vec![rest];
        }
        let rows = |index: usize| {
            piece(index).element_offset[0]
                ..piece(index).element_offset[0] + piece(index).element_extent[0]
        };
        let is_summed = |&index: &usize| self.hashed[index] || self.checksums.contains_key(&index);
        let mut unbreakable: Vec<_> = tensor.members().filter(is_summed).map(rows).collect();
        unbreakable.sort_by_key(|rows| rows.start);
        let band_rows = (BAND_BYTES / (tensor.bytes() / tensor.shape()[0])).max(1);
        let (mut bands, mut unbreakable) = (Vec::new(), unbreakable.into_iter().peekable());
        loop {
            let mut cut = rest.region.start[0] + band_rows;
            while let Some(rows) = unbreakable.next_if(|rows| rows.start < cut) {
                cut = cut.max(rows.end);
            }
            if cut >= rest.region.end(0) {
                bands.push(rest);
                return bands;
            }
            let [region, later] = rest.region.split(0, cut);
            let members = rest
                .members
                .iter()
                .copied()
                .filter(|&(index, _)| rows(index).start < cut)
                .collect();
            rest.members
                .retain(|&(index, _)| rows(index).start >= cut || rows(index).end > cut);
            bands.push(Band {
                tensor: position,
                region,
                members,
            });
            rest.region = later;
        }
    }

    fn sweep_band(
        &self,
        band: &Band,
        tensor: &Tensor,
        (mut consume, written): (Consumer, &[&Piece]),
        space: &mut Workspace,
        sums: &mut Sums,
    ) -> Result<(), Error> {
        let piece = |index: usize| &self.checkpoint.fragments[index].piece;
        let tap = |&(fragment, fills): &(usize, bool)| Tap {
            fragment,
            fills,
            digest: self.hashed[fragment].then(Box::default),
            crc: self
                .checksums
                .contains_key(&fragment)
                .then(crc32fast::Hasher::new),
        };
        let mut taps: Vec<Tap> = band.members.iter().map(tap).collect();
        let mut frontier = Frontier::new(
            tensor.shape(),
            taps.iter_mut().map(|tap| (piece(tap.fragment), tap)),
        );
        let mut whole = self.hashes_whole(tensor).then(Hasher::default);
        let pieces = band
            .members
            .iter()
            .map(|member| piece(member.0))
            .chain(written.iter().copied());
        let mut windows = band
            .region
            .windows(window_bytes(pieces) / tensor.width() as u64);
        let Workspace {
            windows: [filling, filled],
            part,
            reading,
            writing,
        } = space;

        // While one window is hashed and written, a thread that has no band of its own reads the next.
        let mut ready: Option<Region> = None;
        loop {
            let next = windows.next();
            let size = |window: &Region| window.elements() as usize * tensor.width();
            let mut drain = || {
                let Some(window) = &ready else { return Ok(()) };
                let bytes = &filled[..size(window)];
                whole.iter_mut().for_each(|hasher| hasher.update(bytes));
                consume(window, bytes, writing).map(|()| (self.progress)(bytes.len() as u64))
            };
            let Some(window) = &next else {
                drain()?;
                break;
            };
            let mut fill = || {
                let bytes = room(filling, size(window));
                let mut taps = frontier.advance(window);
                taps.try_for_each(|tap| {
                    pour(
                        self.checkpoint,
                        self.files,
                        tap,
                        window,
                        bytes,
                        part,
                        reading,
                    )
                })
            };
            let (drained, read) = if ready.is_some() {
                rayon::join(drain, fill)
            } else {
                (Ok(()), fill())
            };
            drained.and(read)?;
            std::mem::swap(filling, filled);
            ready = next;
        }
        for tap in taps {
            sums.fragments
                .extend(tap.digest.map(|hasher| (tap.fragment, hasher.finish())));
            sums.checksums.extend(
                tap.crc
                    .map(|crc| (self.checksums[&tap.fragment], crc.finalize())),
            );
        }
        sums.tensors
            .extend(whole.map(|hasher| (band.tensor, hasher.finish())));
        Ok(())
    }
}

fn window_bytes<'a>(mut pieces: impl Iterator<Item = &'a Piece>) -> u64 {
    let is_awkward = |piece: &Piece| {
        let inner = |shape: &[u64]| shape.iter().skip(1).product::<u64>();
        let is_transposed = piece
            .view
            .as_ref()
            .is_some_and(|view| !view.strides.is_sorted_by(|a, b| a >= b));
        !piece.is_empty()
            && (is_transposed || inner(&piece.element_extent) < inner(&piece.global_shape) / 32)
    };
    if pieces.any(is_awkward) {
        WIDE_WINDOW_BYTES
    } else {
        WINDOW_BYTES
    }
}
