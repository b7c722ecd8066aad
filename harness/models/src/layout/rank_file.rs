//! What a rank's file holds, and which ranks there are.

use crate::Arrangement;
use crate::layout::block::Block;
use crate::layout::cut::Slice;
use crate::model::config::ModelConfig;
use crate::model::size::Size;

#[derive(Clone, Debug)]
pub struct RankFile {
    pub rank: u64,
    pub place: RankPlace,
    pub tensors: Vec<RankTensor>,
}

/// A rank's index along each kind of parallelism.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RankPlace {
    pub tp: u64,
    pub pp: u64,
    pub ep: u64,
    pub etp: u64,
    pub dp: u64,
}

#[derive(Clone, Debug)]
pub struct RankTensor {
    /// The framework's key. That of a virtual stage begins with its entry: `model0.` and so on.
    pub key: String,
    pub virtual_stage: u64,
    pub shape: Vec<u64>,
    /// The shape of the tensor that all ranks' parts make together.
    pub whole_shape: Vec<u64>,
    pub slices: Vec<Slice>,
    /// The shape that `slices` and `blocks` index. It is `shape`, unless the convention reshapes.
    pub indexed_shape: Vec<u64>,
    /// The parts of weights that it holds. It has none if it is empty or all padding.
    pub blocks: Vec<Block>,
    /// The first weight in the whole tensor.
    pub weight: usize,
    /// What Megatron's own files have less than these values, because it stores some norms minus one.
    pub value_shift: i8,
}

pub fn world_size(config: &ModelConfig, arrangement: &Arrangement) -> u64 {
    places(config, arrangement).len() as u64
}

/// The experts' ranks are laid over those of the dense layers, so that with `etp` below `tp` they form no grid.
pub(crate) fn places(config: &ModelConfig, arrangement: &Arrangement) -> Vec<RankPlace> {
    let Arrangement { tp, ep, dp, .. } = *arrangement;
    let etp = if config.size(Size::Experts) > 0 {
        arrangement.etp
    } else {
        tp
    };
    let mut in_stage = tp;
    while !in_stage.is_multiple_of(etp * ep) {
        in_stage += tp;
    }
    let place = |rank: u64| RankPlace {
        tp: rank % tp,
        etp: rank % etp,
        ep: rank / etp % ep,
        dp: rank / in_stage % dp,
        pp: rank / in_stage / dp,
    };
    (0..in_stage * dp * arrangement.pp).map(place).collect()
}
