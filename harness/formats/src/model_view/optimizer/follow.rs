//! Places each moment as the model's view places its weight, under the name that transformers gives
//! that weight.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;

use reshardcheck_core::{Checkpoint, Checksum, Chunk, Dims, Dtype, Error, LogicalTensor, Region};
use reshardcheck_models::{Convention, ModelConfig};

use super::entry_names::{MOMENTS, STEP};
use super::error::OptimizerError;
use super::fit::Misfit;
use super::state::OptimizerState;
use crate::builder::{mark_replicas, scratch_path};
use crate::error::OpenError;
use crate::model_view::viewed::ModelView;
use crate::opened::Opened;

impl OptimizerState<'_> {
    /// Adds `NAME.exp_avg`, `NAME.exp_avg_sq` and `NAME.step` to the view of `model`.
    pub fn add_to_view(
        &self,
        view: &mut ModelView,
        model: &Opened,
        config: &ModelConfig,
    ) -> Result<(), OptimizerError> {
        self.refuse_other_layouts(model)?;
        // Beside an export, the optimizer may be in the convention that it was trained in.
        let mut convention = self.source.convention;
        let mut first_file = 0;
        if self.part_beside.is_some() {
            first_file = adopt_files(&self.source.checkpoint, &mut view.checkpoint)
                .map_err(OpenError::from)?;
        } else {
            convention = Some(view.convention);
        }
        for state in MOMENTS {
            let viewed = self.viewed(self.moments_of(state, first_file), config, convention)?;
            append(viewed, state, &mut view.checkpoint);
        }
        let steps = self.steps(&mut view.checkpoint).map_err(OpenError::from)?;
        let viewed = self.viewed(steps, config, convention)?;
        append(as_scalars(viewed), STEP, &mut view.checkpoint);
        mark_replicas(&mut view.checkpoint.chunks);
        Ok(())
    }

    fn refuse_other_layouts(&self, model: &Opened) -> Result<(), OptimizerError> {
        if self
            .misfits(&model.checkpoint)
            .iter()
            .any(Misfit::is_flattened)
        {
            return Err(OptimizerError::FlatBuffers(
                "they were saved without their parameters' axes".to_owned(),
            ));
        }
        let mut settings = self.source.args.iter();
        if settings
            .any(|(name, size)| name.ends_with("moe_mlp_glu_interleave_size") && !size.is_null())
        {
            return Err(OptimizerError::InterleavedRows);
        }
        Ok(())
    }

    /// Makes a checkpoint in which one kind of moment stands in for the weights.
    fn moments_of(&self, state: &str, first_file: usize) -> Checkpoint {
        let source = &self.source.checkpoint;
        let chunks_by_tensor = source.chunks_by_tensor();
        let mut stand_in = Checkpoint::default();
        for moment in self.moments.iter().filter(|moment| moment.state == state) {
            let stored = &source.tensors[moment.tensor];
            let tensor = stand_in.tensors.len();
            stand_in.tensors.push(LogicalTensor::new(
                &moment.parameter,
                stored.dtype,
                &stored.shape,
            ));
            for chunk in chunks_by_tensor[moment.tensor]
                .iter()
                .map(|&it| &source.chunks[it])
            {
                let file = first_file + chunk.file;
                stand_in.chunks.push(Chunk {
                    tensor,
                    file,
                    ..chunk.clone()
                });
            }
        }
        stand_in
    }

    /// Makes a checkpoint in which each weight is filled with its step, so that the step of a fused
    /// parameter reaches every weight in it. The numbers are written to a file of `view`.
    fn steps(&self, view: &mut Checkpoint) -> Result<Checkpoint, Error> {
        let mut stand_in = Checkpoint::default();
        let mut bytes = Vec::new();
        let mut seen = HashSet::new();
        for moment in self.moments.iter().filter(|it| seen.insert(&it.parameter)) {
            let Some(step) = self.step_of(moment) else {
                continue;
            };
            let shape = &self.source.checkpoint.tensors[moment.tensor].shape;
            stand_in.chunks.push(Chunk {
                tensor: stand_in.tensors.len(),
                file: view.files.len(),
                region: Region::whole(shape),
                start: bytes.len() as u64,
                strides: shape.iter().map(|_| 0).collect(),
                lazy: Default::default(),
                replica_group: None,
            });
            stand_in
                .tensors
                .push(LogicalTensor::new(&moment.parameter, Dtype::Int64, shape));
            bytes.extend(step.to_le_bytes());
        }
        let path = scratch_path(view, "optimizer-steps")?;
        fs::write(&path, bytes).map_err(Error::io("write", &path))?;
        view.files.push(path);
        Ok(stand_in)
    }

    fn viewed(
        &self,
        mut stand_in: Checkpoint,
        config: &ModelConfig,
        convention: Option<Convention>,
    ) -> Result<Checkpoint, OptimizerError> {
        if stand_in.tensors.is_empty() {
            return Ok(stand_in);
        }
        let files = stand_in.chunks.iter().map(|chunk| chunk.file + 1).max();
        stand_in.files = vec![PathBuf::new(); files.unwrap_or(0)];
        let opened = Opened {
            checkpoint: stand_in,
            args: self.source.args.clone(),
            ..Opened::default()
        };
        let mut viewed = ModelView::of(&opened, config, convention)?.checkpoint;
        // A norm that is stored minus one has the same gradient, and so the same moments.
        for chunk in &mut viewed.chunks {
            chunk.lazy.shift = 0;
        }
        Ok(viewed)
    }
}

/// Reduces each tensor, all of whose elements are equal, to one of them.
fn as_scalars(mut filled: Checkpoint) -> Checkpoint {
    let mut seen = BTreeSet::new();
    filled.chunks.retain(|chunk| seen.insert(chunk.tensor));
    for chunk in &mut filled.chunks {
        chunk.region = Region::whole(&[]);
        chunk.strides = Dims::new();
    }
    for tensor in &mut filled.tensors {
        tensor.shape.clear();
    }
    filled
}

fn append(viewed: Checkpoint, suffix: &str, view: &mut Checkpoint) {
    let first = view.tensors.len();
    for mut tensor in viewed.tensors {
        tensor.name = format!("{}.{suffix}", tensor.name);
        view.tensors.push(tensor);
    }
    for mut chunk in viewed.chunks {
        chunk.tensor += first;
        view.chunks.push(chunk);
    }
}

/// Adds the files and the checksums of another part to `view`, and returns the index of the first.
fn adopt_files(other: &Checkpoint, view: &mut Checkpoint) -> Result<usize, Error> {
    let first = view.files.len();
    for (index, path) in other.files.iter().enumerate() {
        let mut kept = path.clone();
        // A file that the other part's reader decoded would be deleted with that part.
        if other
            .scratch
            .as_ref()
            .is_some_and(|it| path.starts_with(it.path()))
        {
            kept = scratch_path(view, &format!("optimizer-{index}"))?;
            fs::hard_link(path, &kept).map_err(Error::io("write", &kept))?;
        }
        view.files.push(kept);
    }
    let moved = |checksum: &Checksum| Checksum {
        file: first + checksum.file,
        ..*checksum
    };
    view.checksums.extend(other.checksums.iter().map(moved));
    Ok(first)
}
