//! Stages a case as verl saves a model under FSDP2: for each rank a pickled state dict of `DTensor`s.

mod dtensor;
mod layout;

use std::io::{self, Write};
use std::path::Path;

use reshardcheck_case::{Case, Fragment};
use reshardcheck_core::Detail;
use reshardcheck_support::SystemError;
use serde_json::json;

use self::layout::{FsdpLayout, FsdpPlacement, PlacedTensor};
use super::error::Unfit;
use super::model_files::write_model_files;
use super::output::{StagingPlan, write_file, write_json};
use super::shards::{FileState, JobShards};
use super::tensor::JobTensor;
use crate::pickle::Literal;
use crate::torch::Saver;

pub(super) struct FsdpPlan<'a> {
    case: &'a Case,
    shards: &'a JobShards,
    layout: FsdpLayout<'a>,
}

impl<'a> FsdpPlan<'a> {
    pub(super) fn new(
        case: &'a Case,
        fragments: &'a [Fragment],
        shards: &'a JobShards,
    ) -> Result<Self, Unfit> {
        if fragments.iter().any(|it| shards.has_lost_region(&it.piece)) {
            return Err(Unfit::RegionLost);
        }
        let has_gap = case
            .expect
            .as_ref()
            .is_some_and(|it| it.detail == Detail::CoverageGap);
        let layout = FsdpLayout::find(fragments, case.world_size)
            .filter(|layout| layout.is_complete() || has_gap && layout.lacks_only_shards());
        Ok(Self {
            case,
            shards,
            layout: layout.ok_or(Unfit::NotFsdp)?,
        })
    }

    /// Returns a rank's part of a tensor, or `None` if the rank has lost it.
    fn local_tensor(&self, tensor: &PlacedTensor<'a>, rank: u64) -> Option<JobTensor<'a>> {
        let shape = &tensor.any.global_shape;
        let part = self.layout.mesh.part(shape, tensor.placement, rank);
        if part.is_empty() {
            return Some(JobTensor::zeros(tensor.any.dtype, &part.extent));
        }
        self.shards.region(tensor.by_rank.get(&rank)?)
    }

    fn state_of(&self, rank: u64) -> FileState {
        let tensors = &self.layout.tensors;
        let mut pieces = tensors
            .iter()
            .filter_map(|it| it.by_rank.get(&rank))
            .peekable();
        if pieces.peek().is_none() && !self.layout.is_complete() {
            return FileState::Missing;
        }
        self.shards.state_of_all(pieces.copied())
    }

    fn write_rank(&self, rank: u64, out: &mut dyn Write) -> io::Result<()> {
        let mut saver = Saver::default();
        let mesh = self.layout.mesh;
        let device_mesh = dtensor::device_mesh(mesh, rank, &mut saver);
        let mut entries = Vec::new();
        for tensor in &self.layout.tensors {
            let Some(local) = self.local_tensor(tensor, rank) else {
                continue;
            };
            let mut value = local.save(&mut saver);
            if tensor.placement != FsdpPlacement::Plain {
                let spec = dtensor::spec(tensor.any, tensor.placement, mesh, &device_mesh);
                value = dtensor::dtensor(tensor.any, value, spec);
            }
            entries.push((Literal::text(&tensor.any.logical_tensor_id), value));
        }
        saver.finish(&Literal::OrderedDict(entries), out)
    }
}

impl StagingPlan for FsdpPlan<'_> {
    fn shows_damage(&self) -> bool {
        // Buffers may rightly differ between ranks, so a converter reads those of one.
        let tensors = self.layout.tensors.iter();
        let distributed = tensors.filter(|it| it.placement != FsdpPlacement::Plain);
        let mut pieces = distributed.flat_map(|it| it.by_rank.values());
        !self.layout.is_complete()
            || pieces.any(|piece| {
                !piece.is_empty()
                    && (self.shards.fault(piece).is_some() || self.shards.is_disputed(piece))
            })
    }

    fn write(&self, folder: &Path) -> Result<(), SystemError> {
        let ranks = self.layout.mesh.ranks;
        for rank in 0..ranks {
            let path = folder.join(format!("model_world_size_{ranks}_rank_{rank}.pt"));
            write_file(&path, self.state_of(rank), |out| self.write_rank(rank, out))?;
        }
        if let Some(config) = self.case.staged_config() {
            write_model_files(config, &folder.join("huggingface"))?;
        }
        let settings = json!({"FSDP_version": 2, "world_size": ranks});
        write_json(&folder.join("fsdp_config.json"), &settings)
    }
}
