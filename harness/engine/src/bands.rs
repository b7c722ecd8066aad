//! Divides tensors into bands of rows, which threads can process independently.

use std::ops::Range;

use reshardcheck_core::{Chunk, Region};

use crate::assembly::TensorAssembly;
use crate::geometry::split;

pub(crate) const BAND_BYTES: u64 = if cfg!(test) { 40 } else { 1 << 25 };

/// A range of a tensor's rows that one thread can process alone, because no digest runs across its
/// ends.
pub(crate) struct Band {
    /// The position of the band's tensor in the list of assemblies.
    pub(crate) tensor: usize,
    pub(crate) region: Region,
    /// The positions of the replica groups that reach into the band, or `None` for all of them.
    pub(crate) groups: Option<Vec<usize>>,
}

impl Band {
    pub(crate) fn whole(tensor: usize, assembly: &TensorAssembly) -> Self {
        Self {
            tensor,
            region: Region::whole(&assembly.tensor.shape),
            groups: None,
        }
    }

    /// Cuts a whole tensor into bands between rows. No cut goes through a chunk for which
    /// `is_summed` is true.
    pub(crate) fn cut(
        self,
        assembly: &TensorAssembly,
        chunks: &[Chunk],
        is_summed: impl Fn(usize) -> bool,
    ) -> Vec<Self> {
        let bytes = assembly.tensor.bytes();
        if bytes <= BAND_BYTES {
            return vec![self];
        }
        let rows = |chunk: usize| chunks[chunk].region.offset[0]..chunks[chunk].region.end(0);
        let summed = assembly.chunks().filter(|&chunk| is_summed(chunk));
        let mut unbreakable: Vec<Range<u64>> = summed.map(rows).collect();
        unbreakable.sort_by_key(|rows| rows.start);
        let mut unbreakable = unbreakable.into_iter().peekable();

        let band_rows = (BAND_BYTES / (bytes / self.region.extent[0])).max(1);
        let group_rows = |group: usize| rows(assembly.groups[group][0]);
        let mut later_groups: Vec<usize> = (0..assembly.groups.len()).collect();
        let mut rest = self.region;
        let mut bands = Vec::new();
        loop {
            let mut cut = rest.offset[0] + band_rows;
            while let Some(rows) = unbreakable.next_if(|rows| rows.start < cut) {
                cut = cut.max(rows.end);
            }
            if cut >= rest.end(0) {
                bands.push(Self {
                    tensor: self.tensor,
                    region: rest,
                    groups: Some(later_groups),
                });
                return bands;
            }
            let [region, later] = split(&rest, 0, cut);
            let begun = later_groups.iter().copied();
            bands.push(Self {
                tensor: self.tensor,
                region,
                groups: Some(
                    begun
                        .filter(|&group| group_rows(group).start < cut)
                        .collect(),
                ),
            });
            later_groups
                .retain(|&group| group_rows(group).start >= cut || group_rows(group).end > cut);
            rest = later;
        }
    }

    pub(crate) fn groups(&self, assembly: &TensorAssembly) -> Vec<usize> {
        let all = || (0..assembly.groups.len()).collect();
        self.groups.clone().unwrap_or_else(all)
    }
}
