//! Stages a model case as Megatron-LM saves an iteration: in rank files, or as `torch_dist`.

mod args;
mod common;
mod dist;
mod dist_keys;
mod layer_args;
mod ranks;

pub(super) use self::common::shift_norms;
pub(super) use self::dist::{MegatronDistPlan, dist_fragments};
pub(super) use self::ranks::MegatronRanksPlan;
