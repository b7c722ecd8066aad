//! Describes how a checkpoint is cut. Each of its files counts as a rank.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use reshardcheck_core::{Checkpoint, LogicalTensor, Region};

use crate::layout::{Boxes, boxes};

/// A tensor and the regions that the checkpoint stores it in.
#[derive(Clone)]
pub(super) struct ShardedTensor {
    pub(super) tensor: LogicalTensor,
    pub(super) regions: Vec<RegionOnRank>,
    /// The axis that `tp` cuts the tensor on, or `None` if it is replicated.
    pub(super) tp_axis: Option<usize>,
}

#[derive(Clone)]
pub(super) struct RegionOnRank {
    pub(super) rank: u64,
    pub(super) region: Region,
}

/// Returns the checkpoint's tensors with their regions, sorted by name.
pub(super) fn of(checkpoint: &Checkpoint) -> Vec<ShardedTensor> {
    let ranks = ranks_of_files(checkpoint);
    let mut all = Vec::new();
    for (tensor, chunks) in checkpoint.tensors.iter().zip(checkpoint.chunks_by_tensor()) {
        let mut regions = Vec::new();
        for chunk in chunks.into_iter().map(|index| &checkpoint.chunks[index]) {
            regions.push(RegionOnRank {
                rank: ranks[&chunk.file],
                region: chunk.region.clone(),
            });
        }
        if regions.is_empty() {
            let region = Region::whole(&tensor.shape);
            regions.push(RegionOnRank { rank: 0, region });
        }
        all.push(ShardedTensor {
            tensor: tensor.clone(),
            regions,
            tp_axis: None,
        });
    }
    all.sort_by(|a, b| a.tensor.name.cmp(&b.tensor.name));
    all
}

/// Gives a rank to each file that holds chunks, in the order of the numbers in their paths.
fn ranks_of_files(checkpoint: &Checkpoint) -> BTreeMap<usize, u64> {
    let used: BTreeSet<usize> = checkpoint.chunks.iter().map(|chunk| chunk.file).collect();
    let mut files = Vec::from_iter(used);
    files.sort_by_cached_key(|&file| numbers_in(&checkpoint.files[file]));
    files.into_iter().zip(0..).collect()
}

fn numbers_in(path: &Path) -> Vec<u64> {
    let text = path.to_string_lossy();
    let digits = text.split(|character: char| !character.is_ascii_digit());
    digits.filter_map(|number| number.parse().ok()).collect()
}

pub(super) fn as_boxes(all: &[ShardedTensor]) -> Boxes {
    let regions = all.iter().flat_map(|sharded| &sharded.regions);
    let last_rank = regions.map(|held| held.rank).max().unwrap_or(0);
    let mut layout = boxes(last_rank + 1);
    for sharded in all {
        for RegionOnRank { rank, region } in &sharded.regions {
            layout = layout.add(
                &sharded.tensor.name,
                *rank,
                &region.offset[..],
                &region.extent[..],
            );
        }
    }
    layout
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rank_10_comes_after_rank_2() {
        assert!(
            numbers_in(Path::new("step7/__2_0.distcp"))
                < numbers_in(Path::new("step7/__10_0.distcp"))
        );
    }
}
