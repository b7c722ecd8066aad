//! Finds the parameters of one group in the ranks' flat buffers.

use reshardcheck_core::{Detail, Refusal, element_count};
use reshardcheck_support::text::quoted;

use super::layout::{Group, Stage, regions_of};
use super::model_state::ParameterShape;
use super::weights::{FoundWeight, FoundWeights, FromFile, WeightRegion};
use crate::builder::Builder;
use crate::stored::StoredTensor;

/// Lays out one group, or gives `None` if the paddings do not fit the parameters or the sizes
/// overflow.
pub(super) fn layout_of(
    stage: Stage,
    ranks: u64,
    shapes: &[ParameterShape],
    paddings: Option<&[u64]>,
) -> Option<Group> {
    let none = vec![0; shapes.len()];
    let paddings = paddings.unwrap_or(&none);
    if paddings.len() != shapes.len() {
        return None;
    }
    let sizes = shapes
        .iter()
        .map(|it| element_count(&it.shape).unwrap_or(u64::MAX));
    Group::new(stage, ranks, sizes.zip(paddings.iter().copied()))
}

/// One group, or one of its moments, on all ranks.
pub(super) struct Partitioned<'a> {
    /// What the buffers hold, for messages.
    pub(super) what: String,
    pub(super) layout: &'a Group,
    pub(super) shapes: &'a [ParameterShape],
    pub(super) buffers: Vec<FromFile<&'a StoredTensor>>,
}

impl Partitioned<'_> {
    /// Adds each parameter under its name and `suffix`.
    pub(super) fn add_to(
        &self,
        weights: &mut FoundWeights,
        suffix: &str,
        builder: &Builder,
    ) -> Result<(), Refusal> {
        let first = &self.buffers[0];
        let empty = |parameter: &ParameterShape| FoundWeight {
            shape: parameter.shape.clone(),
            dtype: first.state.dtype,
            is_buffer: false,
            regions: Vec::new(),
        };
        let mut found: Vec<FoundWeight> = self.shapes.iter().map(empty).collect();
        let mut count = 0;
        for (buffer, rank) in self.buffers.iter().zip(0..) {
            let checked = self.check_buffer(rank, buffer.state, builder);
            checked.map_err(|fault| builder.file(buffer.file).blame(fault))?;
            for run in self.layout.runs(rank) {
                let weight = &mut found[run.parameter];
                let mut stored_at = run.stored_at;
                for region in regions_of(&weight.shape, run.elements) {
                    let stored = buffer.state.reshaped_run(stored_at, &region.extent);
                    stored_at += region.elements();
                    weight.regions.push(WeightRegion {
                        region,
                        file: buffer.file,
                        stored,
                    });
                    count += 1;
                    builder.make_room(count)?;
                }
            }
        }
        for (parameter, weight) in self.shapes.iter().zip(found) {
            if weights
                .insert(format!("{}{suffix}", parameter.name), weight)
                .is_some()
            {
                let why = format!("the model states list {} twice", quoted(&parameter.name));
                return Err(Detail::ShardMalformed.because(why));
            }
        }
        Ok(())
    }

    fn check_buffer(
        &self,
        rank: u64,
        stored: &StoredTensor,
        builder: &Builder,
    ) -> Result<(), Refusal> {
        let what = &self.what;
        let lengths = self.layout.stored_lengths(rank);
        if !matches!(stored.shape[..], [len] if lengths.contains(&len)) {
            let least = lengths.start();
            let why = format!(
                "{what} has shape {:?}, but this rank's part is [{least}]",
                stored.shape
            );
            return Err(Detail::PayloadShapeMismatch.because(why));
        }
        let first = &self.buffers[0];
        if stored.dtype != first.state.dtype {
            let elsewhere = format!("{} in {}", first.state.dtype, builder.file(first.file));
            let why = format!("{what} is {}, but {elsewhere}", stored.dtype);
            return Err(Detail::PayloadDtypeMismatch.because(why));
        }
        Ok(())
    }
}
