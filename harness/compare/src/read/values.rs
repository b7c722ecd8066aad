//! Reads the elements of one tensor in row-major order, however they are stored.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use reshardcheck_core::{Digest, Dtype, Hasher, Region, element_count};
use reshardcheck_support::SystemError;

use super::chunk_source::ChunkSource;
use super::geometry::{dense_strides, flat_bounds, regions_of, split_range};
use crate::Cast;

/// Tensors are read in blocks of this size, two of which fit in a core's cache.
const BLOCK_BYTES: u64 = 1 << 18;
/// Transposed or narrow chunks add only a little to each block, so they are read in larger blocks.
const LARGE_BLOCK_BYTES: u64 = 1 << 22;
/// One thread compares this many blocks at a time.
const BLOCKS_PER_TASK: u64 = 32;

/// A progress callback, which is given the number of bytes done since its last call.
pub type ProgressCallback<'a> = &'a (dyn Fn(u64) + Sync);

/// A callback that is shown blocks of a tensor's bytes, in any order and from several threads.
pub(crate) type BlockVisitor<'a> = &'a (dyn Fn(&[u8]) + Sync);

/// A tensor that is read on demand. Making, cropping, rounding or cloning one reads nothing.
#[derive(Clone)]
pub struct TensorValues<'a> {
    name: Arc<str>,
    dtype: Dtype,
    shape: Vec<u64>,
    /// The tensor's chunks in layers. Where layers overlap, the later one is read.
    layers: Vec<Arc<RegionIndex<'a>>>,
}

/// A set of chunks, sorted by their first flat position.
struct RegionIndex<'a> {
    regions: Vec<ChunkSource<'a>>,
    /// For each chunk, its first flat position and the furthest end of any chunk up to it.
    bounds: Vec<Range<u64>>,
    is_scattered: bool,
}

impl<'a> RegionIndex<'a> {
    fn new(shape: &[u64], mut regions: Vec<ChunkSource<'a>>) -> Self {
        let strides = dense_strides(shape);
        regions.retain(|stored| !stored.region.is_empty());
        regions.sort_by(|a, b| a.region.offset.cmp(&b.region.offset));
        let mut bounds = Vec::with_capacity(regions.len());
        let mut end = 0;
        for stored in &regions {
            let own = flat_bounds(&stored.region, &strides);
            end = own.end.max(end);
            bounds.push(own.start..end);
        }
        let is_scattered = regions.iter().any(|stored| {
            let is_narrow = stored
                .region
                .extent
                .last()
                .zip(shape.last())
                .is_some_and(|(&own, &all)| own < all / 8);
            is_narrow || stored.strides.last().is_some_and(|&stride| stride > 1)
        });
        Self {
            regions,
            bounds,
            is_scattered,
        }
    }

    /// Returns every chunk that has elements in `range`, and perhaps some that have none.
    fn near(&self, range: &Range<u64>) -> &[ChunkSource<'a>] {
        let first = self
            .bounds
            .partition_point(|bounds| bounds.end <= range.start);
        let end = self
            .bounds
            .partition_point(|bounds| bounds.start < range.end);
        &self.regions[first..end.max(first)]
    }
}

impl<'a> TensorValues<'a> {
    pub(super) fn new(
        name: &str,
        dtype: Dtype,
        shape: &[u64],
        regions: Vec<ChunkSource<'a>>,
    ) -> Self {
        Self {
            name: name.into(),
            dtype,
            shape: shape.to_vec(),
            layers: vec![Arc::new(RegionIndex::new(shape, regions))],
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    pub fn elements(&self) -> u64 {
        element_count(&self.shape).unwrap_or(u64::MAX)
    }

    pub fn bytes(&self) -> u64 {
        self.elements().saturating_mul(self.dtype.width() as u64)
    }

    pub fn named(self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    /// Returns one region as a tensor of its own.
    pub fn cropped(&self, window: &Region) -> Self {
        let range = match window.is_empty() {
            true => 0..0,
            false => flat_bounds(window, &dense_strides(&self.shape)),
        };
        self.with_changed_chunks(self.dtype, &window.extent, &range, |stored| {
            stored.cropped(window)
        })
    }

    /// Returns this tensor with floats rounded to nearest even, and with every NaN made the same.
    pub fn rounded(&self, cast: Cast) -> Self {
        self.with_changed_chunks(cast.dtype(), &self.shape, &(0..u64::MAX), |stored| {
            let mut stored = stored.clone();
            stored.casts.push(cast);
            Some(stored)
        })
    }

    /// Returns each result that a correct cast may give. PyTorch takes float64 through float32 and
    /// so rounds twice, and NumPy does not.
    pub fn roundings(&self, cast: Cast) -> Vec<Self> {
        let goes_through = self.dtype == Dtype::Float64 && cast.dtype().width() < 4;
        let single = Cast::to(Dtype::Float32).filter(|_| goes_through);
        let twice = single.map(|single| self.rounded(single).rounded(cast));
        std::iter::once(self.rounded(cast)).chain(twice).collect()
    }

    /// Returns this tensor with its last two axes exchanged. It must have at least two.
    pub(crate) fn transposed(&self) -> Self {
        let last = self.shape.len() - 1;
        let mut shape = self.shape.clone();
        shape.swap(last - 1, last);
        self.with_changed_chunks(self.dtype, &shape, &(0..u64::MAX), |stored| {
            let mut stored = stored.clone();
            stored.region.offset.swap(last - 1, last);
            stored.region.extent.swap(last - 1, last);
            stored.strides.swap(last - 1, last);
            Some(stored)
        })
    }

    /// Returns this tensor with the elements that `top` holds in place of its own. The two must
    /// have the same dtype and shape.
    pub fn overlaid(&self, top: &Self) -> Self {
        let mut both = self.clone();
        both.layers.extend(top.layers.iter().cloned());
        both
    }

    fn with_changed_chunks(
        &self,
        dtype: Dtype,
        shape: &[u64],
        range: &Range<u64>,
        change: impl Fn(&ChunkSource<'a>) -> Option<ChunkSource<'a>>,
    ) -> Self {
        let layers = self.layers.iter().map(|layer| {
            let regions = layer.near(range).iter().filter_map(&change);
            Arc::new(RegionIndex::new(shape, regions.collect()))
        });
        Self {
            name: Arc::clone(&self.name),
            dtype,
            shape: shape.to_vec(),
            layers: layers.collect(),
        }
    }

    /// Replaces the content of `out` with the elements at a range of flat positions. An element
    /// that no chunk holds gets an arbitrary value.
    pub fn read(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<(), SystemError> {
        let width = self.dtype.width();
        out.resize((range.end - range.start) as usize * width, 0);
        let mut scratch = Vec::new();
        let mut done = 0;
        for window in regions_of(&self.shape, range.clone()) {
            let flat = range.start + done..range.start + done + window.elements();
            let out = &mut out[done as usize * width..];
            for stored in self.layers.iter().flat_map(|layer| layer.near(&flat)) {
                stored.read_into(&window, out, &mut scratch)?;
            }
            done += window.elements();
        }
        Ok(())
    }

    pub fn to_vec(&self, range: Range<u64>) -> Result<Vec<u8>, SystemError> {
        let mut bytes = Vec::new();
        self.read(range, &mut bytes)?;
        Ok(bytes)
    }

    /// Returns how many elements are best read at once. That is a number of whole rows, unless a
    /// row is too long.
    pub(crate) fn block_len(&self) -> u64 {
        let is_scattered = self.layers.iter().any(|layer| layer.is_scattered);
        let bytes = if is_scattered {
            LARGE_BLOCK_BYTES
        } else {
            BLOCK_BYTES
        };
        let len = bytes / self.dtype.width() as u64;
        match self.shape.last() {
            Some(&row) if (1..len).contains(&row) => len - len % row,
            _ => len,
        }
    }

    /// Calls `take` with each block of elements and the flat position at which the block starts.
    pub fn scan(&self, mut take: impl FnMut(u64, &[u8])) -> Result<(), SystemError> {
        let mut bytes = Vec::new();
        for block in split_range(0..self.elements(), self.block_len()) {
            self.read(block.clone(), &mut bytes)?;
            take(block.start, &bytes);
        }
        Ok(())
    }

    /// Returns the digest of the tensor's bytes in row-major order.
    pub fn digest(&self) -> Result<Digest, SystemError> {
        let mut hasher = Hasher::default();
        self.scan(|_, bytes| hasher.update(bytes))?;
        Ok(hasher.finish())
    }

    /// Works like [`Self::scan`], and also passes the same block of `other`, which has as many
    /// elements.
    pub fn scan_with(
        &self,
        other: &Self,
        mut take: impl FnMut(u64, &[u8], &[u8]),
    ) -> Result<(), SystemError> {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for block in split_range(0..self.elements(), self.block_len().max(other.block_len())) {
            self.read(block.clone(), &mut ours)?;
            other.read(block.clone(), &mut theirs)?;
            take(block.start, &ours, &theirs);
        }
        Ok(())
    }

    /// Returns whether the two tensors have one dtype and the same bytes in row-major order,
    /// whatever their shapes.
    pub fn has_bytes_of(
        &self,
        other: &Self,
        progress: ProgressCallback,
    ) -> Result<bool, SystemError> {
        self.has_bytes_of_visiting(other, &|block| progress(block.len() as u64))
    }

    /// Works like [`Self::has_bytes_of`], and shows each block that is equal to `visit`.
    pub fn has_bytes_of_visiting(
        &self,
        other: &Self,
        visit: BlockVisitor,
    ) -> Result<bool, SystemError> {
        if self.dtype != other.dtype || self.elements() != other.elements() {
            return Ok(false);
        }
        let block = self.block_len().max(other.block_len());
        let tasks: Vec<_> = split_range(0..self.elements(), block * BLOCKS_PER_TASK).collect();
        let outcomes = tasks
            .into_par_iter()
            .map(|task| self.agrees_in(other, task, block, visit));
        let failure = outcomes.find_any(|outcome| !matches!(outcome, Ok(true)));
        failure.unwrap_or(Ok(true))
    }

    fn agrees_in(
        &self,
        other: &Self,
        range: Range<u64>,
        block: u64,
        visit: BlockVisitor,
    ) -> Result<bool, SystemError> {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for block in split_range(range, block) {
            self.read(block.clone(), &mut ours)?;
            other.read(block, &mut theirs)?;
            if ours != theirs {
                return Ok(false);
            }
            visit(&ours);
        }
        Ok(true)
    }

    /// Returns whether the two tensors have the same dtype, shape and bytes.
    pub fn equals(&self, other: &Self) -> Result<bool, SystemError> {
        Ok(self.shape == other.shape && self.has_bytes_of(other, &|_| ())?)
    }
}
