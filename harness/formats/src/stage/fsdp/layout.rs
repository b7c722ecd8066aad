//! Finds the FSDP mesh and placements that give a case's fragments.

use std::collections::{BTreeMap, HashMap, HashSet};

use reshardcheck_case::Fragment;
use reshardcheck_core::{Piece, Region, Role};

const MOST_RANKS: u64 = 1 << 14;

/// A mesh whose ranks lie in rows of `shards`. Each row holds every tensor once.
#[derive(Clone, Copy)]
pub(super) struct FsdpMesh {
    pub(super) ranks: u64,
    pub(super) shards: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FsdpPlacement {
    /// The tensor is cut along this axis as `torch.chunk` cuts.
    Shard(usize),
    Replicate,
    /// A buffer, which FSDP leaves an ordinary tensor on every rank.
    Plain,
}

pub(super) struct FsdpLayout<'a> {
    pub(super) mesh: FsdpMesh,
    /// The tensors in the order of the case, which for a model is that of its state dict.
    pub(super) tensors: Vec<PlacedTensor<'a>>,
}

pub(super) struct PlacedTensor<'a> {
    /// One of the tensor's pieces, which gives its name, dtype and shape.
    pub(super) any: &'a Piece,
    pub(super) placement: FsdpPlacement,
    /// Each rank's piece. A rank whose part is empty may have none.
    pub(super) by_rank: BTreeMap<u64, &'a Piece>,
}

impl FsdpMesh {
    pub(super) fn is_replicated(self) -> bool {
        self.shards < self.ranks
    }

    /// The part of a tensor that a rank holds.
    pub(super) fn part(self, shape: &[u64], placement: FsdpPlacement, rank: u64) -> Region {
        let mut region = Region::whole(shape);
        if let FsdpPlacement::Shard(axis) = placement {
            let len = shape[axis].div_ceil(self.shards);
            region.offset[axis] = (rank % self.shards * len).min(shape[axis]);
            region.extent[axis] = len.min(shape[axis] - region.offset[axis]);
        }
        region
    }
}

impl<'a> FsdpLayout<'a> {
    /// Finds a layout that the fragments fit, and prefers one in which no rank lacks a part.
    pub(super) fn find(fragments: &'a [Fragment], ranks: u64) -> Option<Self> {
        // A case may declare any number of ranks, and each would get a file.
        if ranks > MOST_RANKS {
            return None;
        }
        let tensors = by_tensor(fragments, ranks)?;
        let mut incomplete = None;
        for shards in (1..=ranks).rev().filter(|&it| ranks.is_multiple_of(it)) {
            let mesh = FsdpMesh { ranks, shards };
            let placed = tensors.iter().map(|fragments| place(fragments, mesh));
            match placed
                .collect::<Option<_>>()
                .map(|tensors| Self { mesh, tensors })
            {
                Some(layout) if layout.is_complete() => return Some(layout),
                layout => incomplete = incomplete.or(layout),
            }
        }
        incomplete
    }

    pub(super) fn is_complete(&self) -> bool {
        self.tensors.iter().all(|tensor| self.is_held(tensor))
    }

    /// Whether parts of sharded tensors are lost, as opposed to tensors that only some stages have.
    pub(super) fn lacks_only_shards(&self) -> bool {
        let ranks = self.tensors.iter().flat_map(|it| it.by_rank.keys());
        let present = ranks.collect::<HashSet<_>>().len();
        let (sharded, copied): (Vec<_>, Vec<_>) = self
            .tensors
            .iter()
            .partition(|it| matches!(it.placement, FsdpPlacement::Shard(_)));
        sharded.iter().any(|tensor| !self.is_held(tensor))
            && copied.iter().all(|tensor| tensor.by_rank.len() == present)
    }

    /// Whether every rank has its part of the tensor.
    fn is_held(&self, tensor: &PlacedTensor) -> bool {
        let part = |rank| {
            self.mesh
                .part(&tensor.any.global_shape, tensor.placement, rank)
        };
        (0..self.mesh.ranks).all(|rank| tensor.by_rank.contains_key(&rank) || part(rank).is_empty())
    }
}

/// Groups each tensor's fragments by rank. Returns `None` if a rank has two.
fn by_tensor(fragments: &[Fragment], ranks: u64) -> Option<Vec<BTreeMap<u64, &Fragment>>> {
    let mut tensors: Vec<BTreeMap<u64, &Fragment>> = Vec::new();
    let mut places = HashMap::new();
    for fragment in fragments {
        let name = &fragment.piece.logical_tensor_id;
        let place = *places.entry(name).or_insert(tensors.len());
        if place == tensors.len() {
            tensors.push(BTreeMap::new());
        }
        let rank = fragment.piece.rank().filter(|&rank| rank < ranks)?;
        if tensors[place].insert(rank, fragment).is_some() {
            return None;
        }
    }
    Some(tensors)
}

fn place<'a>(fragments: &BTreeMap<u64, &'a Fragment>, mesh: FsdpMesh) -> Option<PlacedTensor<'a>> {
    let first = fragments.values().next()?;
    let shape = &first.piece.global_shape;
    let by_rank: BTreeMap<_, _> = fragments
        .iter()
        .map(|(&rank, it)| (rank, &it.piece))
        .collect();
    let fits = |placement: &FsdpPlacement| {
        by_rank.iter().all(|(&rank, piece)| {
            let part = mesh.part(shape, *placement, rank);
            part == piece.region() || part.is_empty() && piece.is_empty()
        })
    };
    let plain = (first.role == Role::PersistentBuffer).then_some(FsdpPlacement::Plain);
    let sharded = (0..shape.len()).map(FsdpPlacement::Shard);
    let mut placements = plain
        .into_iter()
        .chain(sharded)
        .chain([FsdpPlacement::Replicate]);
    Some(PlacedTensor {
        any: &first.piece,
        placement: placements.find(fits)?,
        by_rank,
    })
}

#[cfg(test)]
mod tests {
    use reshardcheck_core::Dtype;

    use super::*;

    /// Makes fragments of a tensor of five rows, in which rank r holds up to two rows from `starts[r]`.
    fn rows(starts: &[u64]) -> Vec<Fragment> {
        let fragment = |(&start, rank): (&u64, u64)| {
            let whole = Piece::whole("w", Dtype::Float32, &[5, 3], "file");
            let mut piece = whole.with_region(&[start, 0], &[2.min(5 - start), 3]);
            piece.topology_coordinates = vec![("rank".to_owned(), rank)];
            Fragment::new(rank.to_string(), piece)
        };
        starts.iter().zip(0..).map(fragment).collect()
    }

    #[test]
    fn the_mesh_follows_from_the_regions() {
        let hybrid = rows(&[0, 2, 4, 0, 2, 4]);
        let layout = FsdpLayout::find(&hybrid, 6).unwrap();
        assert_eq!(layout.mesh.shards, 3);
        assert_eq!(layout.tensors[0].placement, FsdpPlacement::Shard(0));
        assert!(layout.is_complete());
        assert!(!FsdpLayout::find(&hybrid[..5], 6).unwrap().is_complete());
        assert!(FsdpLayout::find(&rows(&[2, 0, 4]), 3).is_none());
    }
}
