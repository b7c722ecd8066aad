//! A model case as its framework sees it: ranks that hold tensors under the framework's names.

use std::collections::{HashMap, HashSet};

use reshardcheck_case::{Case, Fragment, Model};
use reshardcheck_core::{Detail, Piece, View, row_major_strides};
use reshardcheck_models::{ModelConfig, RankPlace, RankTensor, Slice, arrange};

use super::error::Unfit;
use super::shards::{FileState, JobShards};

pub(super) struct ArrangedCase<'a> {
    pub(super) model: &'a Model,
    pub(super) config: ModelConfig,
    pub(super) ranks: Vec<ArrangedRank<'a>>,
}

pub(super) struct ArrangedRank<'a> {
    pub(super) place: RankPlace,
    pub(super) tensors: Vec<HeldTensor<'a>>,
}

/// A tensor that the rank should have.
pub(super) struct HeldTensor<'a> {
    pub(super) expected: RankTensor,
    /// Any fragment in its payload. A damaged case may have none.
    pub(super) fragment: Option<&'a Fragment>,
}

/// Fragments of the framework's tensors, not of the case's.
pub(super) struct RestatedFragments {
    pub(super) fragments: Vec<Fragment>,
    /// Whether a tensor that the config implies has no fragment at all.
    pub(super) lacks_tensor: bool,
}

impl<'a> ArrangedCase<'a> {
    pub(super) fn of(case: &'a Case, model: &'a Model) -> Result<Self, Unfit> {
        let config = model.described()?.with_block_scales();
        let payload_of = |it: &'a Fragment| ((it.piece.rank(), &*it.piece.payload_key), it);
        let payloads: HashMap<_, _> = case.fragments.iter().map(payload_of).collect();
        let mut ranks = Vec::new();
        for file in arrange(&config, &model.source)? {
            let held = |expected: RankTensor| HeldTensor {
                fragment: payloads.get(&(Some(file.rank), &*expected.key)).copied(),
                expected,
            };
            ranks.push(ArrangedRank {
                place: file.place,
                tensors: file.tensors.into_iter().map(held).collect(),
            });
        }
        let arranged = Self {
            model,
            config,
            ranks,
        };
        let is_known = arranged.tensors().filter_map(HeldTensor::piece).count() == payloads.len();
        let is_whole = arranged.tensors().all(HeldTensor::is_as_expected);
        if !is_known || case.expect.is_none() && !is_whole {
            return Err(Unfit::NotAsArranged);
        }
        Ok(arranged)
    }

    pub(super) fn tensors(&self) -> impl Iterator<Item = &HeldTensor<'a>> {
        self.ranks.iter().flat_map(|rank| &rank.tensors)
    }

    /// Whether files that hold each rank's payloads as they are would show damage.
    pub(super) fn has_damaged_rank(&self, shards: &JobShards) -> bool {
        // A converter has no need to look at a tensor that is all padding.
        let mut needed = self.tensors().filter(|it| !it.expected.blocks.is_empty());
        needed.any(|tensor| tensor.is_damaged(shards))
    }

    /// `name` gives a rank's tensor the name of the whole that it is part of, and `adjust` moves each of
    /// its pieces to its place in that whole.
    pub(super) fn restate(
        &self,
        name: impl Fn(&RankTensor) -> String,
        adjust: impl Fn(&RankTensor, &mut Piece),
    ) -> Result<RestatedFragments, Unfit> {
        let mut fragments = Vec::new();
        let mut lost = Vec::new();
        for tensor in self.tensors() {
            let name = name(&tensor.expected);
            let Some(source) = tensor.fragment else {
                lost.push(name);
                continue;
            };
            if !tensor.is_as_expected() {
                return Err(Unfit::NotAsArranged);
            }
            for slice in &tensor.expected.slices {
                let mut piece = piece_of(slice, &tensor.expected, &name, &source.piece);
                adjust(&tensor.expected, &mut piece);
                let mut fragment = Fragment::new(fragments.len().to_string(), piece);
                fragment.role = source.role;
                fragment.replica.group_id = Some(name.clone());
                fragments.push(fragment);
            }
        }
        let names: HashSet<&String> = fragments.iter().map(|it| &it.fqn).collect();
        Ok(RestatedFragments {
            lacks_tensor: lost.iter().any(|name| !names.contains(name)),
            fragments,
        })
    }
}

impl ArrangedRank<'_> {
    /// A rank of which the case has no fragment is lost.
    pub(super) fn state(&self, shards: &JobShards) -> FileState {
        let mut pieces = self.tensors.iter().filter_map(HeldTensor::piece).peekable();
        match pieces.peek() {
            Some(_) => shards.state_of_all(pieces),
            None => FileState::Missing,
        }
    }
}

impl<'a> HeldTensor<'a> {
    pub(super) fn piece(&self) -> Option<&'a Piece> {
        self.fragment.map(|fragment| &fragment.piece)
    }

    fn is_as_expected(&self) -> bool {
        let piece = self.piece();
        piece.is_some_and(|piece| piece.payload_shape() == self.expected.shape)
    }

    fn is_damaged(&self, shards: &JobShards) -> bool {
        let Some(piece) = self.piece().filter(|_| self.is_as_expected()) else {
            return true;
        };
        match shards.fault(piece) {
            // Only the other parts of the tensor could tell that the dtype is wrong.
            Some(Detail::PayloadDtypeMismatch) => {
                self.expected.indexed_shape != self.expected.whole_shape
            }
            Some(_) => true,
            None => shards.is_disputed(piece),
        }
    }
}

/// A slice of a framework's tensor, in the payload that `source` is in.
fn piece_of(slice: &Slice, tensor: &RankTensor, name: &str, source: &Piece) -> Piece {
    let strides = row_major_strides(&tensor.indexed_shape);
    let view = View {
        offset: slice
            .at
            .iter()
            .zip(&strides)
            .map(|(at, step)| at * step)
            .sum(),
        payload_shape: tensor.shape.clone(),
        strides,
    };
    let whole = Piece::whole(
        name,
        source.dtype,
        &tensor.whole_shape,
        &source.payload_file,
    );
    Piece {
        payload_key: source.payload_key.clone(),
        topology_coordinates: source.topology_coordinates.clone(),
        view: (*slice.region.extent != *tensor.shape).then_some(view),
        ..whole.with_region(&slice.region.offset, &slice.region.extent)
    }
}
