//! The elements of one tensor in row-major order, however they are stored.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use reshardcheck_core::{Digest, Dtype, Hasher, Region, element_count};
use reshardcheck_support::SystemError;

use super::geometry::{dense_strides, flat_bounds, regions_of, steps};
use super::stored::ChunkSource;
use crate::Cast;

/// Two blocks of this size stay in a core's cache.
const BLOCK_BYTES: u64 = 1 << 18;
/// Transposed or narrow chunks give only a little to each block, so their blocks are larger.
const LARGE_BLOCK_BYTES: u64 = 1 << 22;
/// One thread compares this many blocks at a time.
const BLOCKS_PER_TASK: u64 = 32;

/// Is told how many more bytes are done.
pub type OnBytes<'a> = &'a (dyn Fn(u64) + Sync);

/// A tensor that is read on demand. Making, cropping, rounding or cloning one reads nothing.
#[derive(Clone)]
pub struct TensorValues<'a> {
    name: Arc<str>,
    dtype: Dtype,
    shape: Vec<u64>,
    /// A later layer hides an earlier one.
    layers: Vec<Arc<RegionIndex<'a>>>,
}

/// Regions by their first flat position.
struct RegionIndex<'a> {
    regions: Vec<ChunkSource<'a>>,
    /// Each region's first position, and the end of all regions up to it.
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

    /// All that have elements in the range, and perhaps more.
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

    /// One region, as a tensor of its own.
    pub fn cropped(&self, window: &Region) -> Self {
        let range = match window.is_empty() {
            true => 0..0,
            false => flat_bounds(window, &dense_strides(&self.shape)),
        };
        self.remade(self.dtype, &window.extent, &range, |stored| {
            stored.cropped(window)
        })
    }

    /// With floats rounded to nearest even, and every NaN the same.
    pub fn rounded(&self, cast: Cast) -> Self {
        self.remade(cast.dtype(), &self.shape, &(0..u64::MAX), |stored| {
            let mut stored = stored.clone();
            stored.casts.push(cast);
            Some(stored)
        })
    }

    /// Each result that a right cast may give. PyTorch takes float64 through float32 and so rounds
    /// twice, and NumPy does not.
    pub fn roundings(&self, cast: Cast) -> Vec<Self> {
        let goes_through = self.dtype == Dtype::Float64 && cast.dtype().width() < 4;
        let single = Cast::to(Dtype::Float32).filter(|_| goes_through);
        let twice = single.map(|single| self.rounded(single).rounded(cast));
        std::iter::once(self.rounded(cast)).chain(twice).collect()
    }

    /// With its last two axes exchanged. It must have two.
    pub(crate) fn transposed(&self) -> Self {
        let last = self.shape.len() - 1;
        let mut shape = self.shape.clone();
        shape.swap(last - 1, last);
        self.remade(self.dtype, &shape, &(0..u64::MAX), |stored| {
            let mut stored = stored.clone();
            stored.region.offset.swap(last - 1, last);
            stored.region.extent.swap(last - 1, last);
            stored.strides.swap(last - 1, last);
            Some(stored)
        })
    }

    /// With the elements that `top` has in place of its own. The two must be alike in dtype and shape.
    pub fn overlaid(&self, top: &Self) -> Self {
        let mut both = self.clone();
        both.layers.extend(top.layers.iter().cloned());
        both
    }

    fn remade(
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

    /// Makes `out` the elements at a range of flat positions. What no chunk holds is arbitrary.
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

    /// How many elements are best read at once: whole rows, unless one is too long.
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

    /// Hands over every element, block by block, with the flat position of the block's first.
    pub fn scan(&self, mut take: impl FnMut(u64, &[u8])) -> Result<(), SystemError> {
        let mut bytes = Vec::new();
        for block in steps(0..self.elements(), self.block_len()) {
            self.read(block.clone(), &mut bytes)?;
            take(block.start, &bytes);
        }
        Ok(())
    }

    /// Of its row-major bytes.
    pub fn digest(&self) -> Result<Digest, SystemError> {
        let mut hasher = Hasher::default();
        self.scan(|_, bytes| hasher.update(bytes))?;
        Ok(hasher.finish())
    }

    /// As [`Self::scan`], beside a tensor with as many elements.
    pub fn scan_with(
        &self,
        other: &Self,
        mut take: impl FnMut(u64, &[u8], &[u8]),
    ) -> Result<(), SystemError> {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for block in steps(0..self.elements(), self.block_len().max(other.block_len())) {
            self.read(block.clone(), &mut ours)?;
            other.read(block.clone(), &mut theirs)?;
            take(block.start, &ours, &theirs);
        }
        Ok(())
    }

    /// Whether the two have one dtype and the same bytes in row-major order, whatever their shapes.
    pub fn has_bytes_of(&self, other: &Self, progress: OnBytes) -> Result<bool, SystemError> {
        if self.dtype != other.dtype || self.elements() != other.elements() {
            return Ok(false);
        }
        let block = self.block_len().max(other.block_len());
        let tasks: Vec<_> = steps(0..self.elements(), block * BLOCKS_PER_TASK).collect();
        let outcomes = tasks
            .into_par_iter()
            .map(|task| self.agrees_in(other, task, block, progress));
        let failure = outcomes.find_any(|outcome| !matches!(outcome, Ok(true)));
        failure.unwrap_or(Ok(true))
    }

    fn agrees_in(
        &self,
        other: &Self,
        range: Range<u64>,
        block: u64,
        progress: OnBytes,
    ) -> Result<bool, SystemError> {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for block in steps(range, block) {
            self.read(block.clone(), &mut ours)?;
            other.read(block, &mut theirs)?;
            if ours != theirs {
                return Ok(false);
            }
            progress(ours.len() as u64);
        }
        Ok(true)
    }

    /// Whether the two have one dtype, one shape and the same bytes.
    pub fn equals(&self, other: &Self) -> Result<bool, SystemError> {
        Ok(self.shape == other.shape && self.has_bytes_of(other, &|_| ())?)
    }
}
