//! Stages a case with a `flat` layout as a DeepSpeed ZeRO checkpoint.

mod hint;
mod model;
mod optimizer;

use std::path::Path;

use reshardcheck_case::Case;
use reshardcheck_core::Dtype;
use reshardcheck_support::SystemError;

use self::hint::{StagedGroup, ZeroLayout};
use self::model::{UngroupedTensor, ungrouped_tensors, write_model_states};
use self::optimizer::write_optimizer_states;
use super::error::Unfit;
use super::output::{StagingPlan, write_bytes, write_file};
use super::shards::{FileState, JobShards};
use crate::zero::{LATEST_FILE, Stage, model_file, optimizer_file};

pub(super) struct ZeroPlan<'a> {
    shards: &'a JobShards,
    step: u64,
    layout: ZeroLayout<'a>,
    ungrouped: Vec<UngroupedTensor<'a>>,
}

impl<'a> ZeroPlan<'a> {
    pub(super) fn new(case: &'a Case, shards: &'a JobShards, step: u64) -> Result<Self, Unfit> {
        let layout = ZeroLayout::of(case)?;
        Ok(Self {
            shards,
            step,
            ungrouped: ungrouped_tensors(&case.fragments, &layout, shards)?,
            layout,
        })
    }

    fn state_of(&self, rank: u64) -> FileState {
        let groups = self.layout.groups.iter();
        self.shards
            .state_of_all(groups.map(|it| it.buffers[rank as usize]))
    }

    /// Whether a rank's buffer shows damage. A converter has no need to look at a buffer that is all padding,
    /// nor to mind padding that is kept.
    fn is_damaged(&self, group: &StagedGroup, rank: u64) -> bool {
        if group.layout.runs(rank).next().is_none() {
            return false;
        }
        let Some(found) = self.shards.payload(group.buffers[rank as usize]) else {
            return true;
        };
        let lengths = group.layout.stored_lengths(rank);
        // On one rank, another dtype is a legitimate choice of master weights.
        let is_odd_dtype = found.dtype != Dtype::Float32 && self.layout.ranks > 1;
        self.state_of(rank) != FileState::Whole
            || !matches!(found.shape[..], [len] if lengths.contains(&len))
            || is_odd_dtype
    }
}

impl StagingPlan for ZeroPlan<'_> {
    fn shows_damage(&self) -> bool {
        let mut groups = self.layout.groups.iter();
        groups.any(|group| (0..self.layout.ranks).any(|rank| self.is_damaged(group, rank)))
    }

    fn write(&self, folder: &Path) -> Result<(), SystemError> {
        let step_name = format!("global_step{}", self.step);
        let step = folder.join(&step_name);
        let is_zero3 = self.layout.stage == Stage::Three;
        for rank in 0..self.layout.ranks {
            if is_zero3 || rank == 0 {
                let path = step.join(model_file(is_zero3.then_some(rank)));
                write_file(&path, FileState::Whole, |out| {
                    write_model_states(&self.layout, &self.ungrouped, rank, out)
                })?;
            }
            write_file(
                &step.join(optimizer_file(rank)),
                self.state_of(rank),
                |out| write_optimizer_states(&self.layout, self.shards, rank, out),
            )?;
        }
        write_bytes(&folder.join(LATEST_FILE), step_name)
    }
}
