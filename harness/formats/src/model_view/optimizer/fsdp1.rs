//! Finds each parameter's moments in the flat slices that FSDP1 leaves in verl's rank files.
//!
//! The slices carry no sign of how they are cut. verl wraps each layer of a model and then the whole of it, so the
//! model's own files give the layout, and it is taken only if the length of every slice fits it.

use std::collections::HashMap;

use reshardcheck_core::{Checkpoint, Region, element_count};
use reshardcheck_models::NamedParameter;

use super::entry_names::{EntryName, MOMENTS, STEP};
use super::error::OptimizerError;
use super::flat_vector::{FlatVector, NamedMoments};
use crate::folder;

/// Whether moments are named `rankR.…`, as the reader of rank files names the tensors that it cannot join.
pub(super) fn has_slices_of_ranks(source: &Checkpoint) -> bool {
    let rank_of = |name: &str| folder::number(name.strip_prefix("rank")?.split_once('.')?.0);
    let mut names = source.tensors.iter().map(|tensor| &tensor.name);
    names.any(|name| name.ends_with(".exp_avg") && rank_of(name).is_some())
}

/// Returns the moments and steps of `source` under the names of `parameters`, which are in the model's order. The
/// optimizer has `count` parameters of its own.
pub(super) fn name_fsdp1_slices(
    source: &Checkpoint,
    parameters: &[NamedParameter],
    count: usize,
) -> Result<Checkpoint, OptimizerError> {
    let mut units = wrapped_units(parameters);
    if count == parameters.len() {
        // Under `use_orig_params` the optimizer has the model's parameters, each cut wherever its unit is.
        units = parameters.iter().map(|parameter| vec![parameter]).collect();
    }
    let unknown = |why: String| OptimizerError::FlatBuffers(why);
    if count != units.len() {
        return Err(unknown(format!(
            "FSDP1 made {count} flat parameters, but wrapping each layer and the whole model makes {}",
            units.len()
        )));
    }
    let vectors = FlatVector::all_in(source);
    let ranks = source.files.len();
    let mut named = NamedMoments::beside(source, |_| false);
    for (number, unit) in units.iter().enumerate() {
        let len = unit
            .iter()
            .map(|it| elements_of(it))
            .try_fold(0, u64::checked_add);
        let len = len.ok_or_else(|| unknown("the model is too large to count".to_owned()))?;
        for state in MOMENTS {
            let slices = (0..ranks)
                .filter_map(|rank| vectors.get(&*format!("rank{rank}.state.{number}.{state}")));
            let slices: Vec<&FlatVector> = slices.collect();
            if slices.is_empty() {
                continue;
            }
            let whole = joined(&slices, len).ok_or_else(|| {
                unknown(format!(
                    "the ranks' slices of parameter {number} do not add up to its {len} elements"
                ))
            })?;
            let mut first = 0;
            for parameter in unit {
                let name = format!("state.{}.{state}", parameter.name);
                named.fill(
                    name,
                    &parameter.shape,
                    &Region::whole(&parameter.shape),
                    &whole,
                    first,
                );
                first += elements_of(parameter);
            }
        }
    }
    let mut checkpoint = named.into_checkpoint();
    add_steps(source, &units, &mut checkpoint);
    Ok(checkpoint)
}

fn elements_of(parameter: &NamedParameter) -> u64 {
    element_count(&parameter.shape).unwrap_or(u64::MAX)
}

/// Groups the parameters as FSDP1 flattens them: first those outside the numbered layers, and then each layer's.
fn wrapped_units(parameters: &[NamedParameter]) -> Vec<Vec<&NamedParameter>> {
    let mut units = vec![Vec::new()];
    let mut positions = HashMap::from([(Vec::new(), 0)]);
    for parameter in parameters {
        let words: Vec<&str> = parameter.name.split('.').collect();
        let number = words.iter().position(|word| word.parse::<u64>().is_ok());
        let layer = words[..number.map_or(0, |position| position + 1)].to_vec();
        let position = *positions.entry(layer).or_insert_with(|| {
            units.push(Vec::new());
            units.len() - 1
        });
        units[position].push(parameter);
    }
    units.retain(|unit| !unit.is_empty());
    units
}

/// Joins the first slices into a vector of `len` elements. Any further ones are the copies of hybrid sharding.
fn joined(slices: &[&FlatVector], len: u64) -> Option<FlatVector> {
    let mut whole = slices[0].clone();
    let mut used = 1;
    // A flat parameter is padded to a multiple of its ranks, so that its last slices may be all padding.
    let is_complete = |whole: &FlatVector, used: usize| {
        let is_even = slices
            .iter()
            .all(|slice| slice.len == len.div_ceil(used as u64));
        (whole.len == len || is_even) && slices.len().is_multiple_of(used)
    };
    while !is_complete(&whole, used) {
        whole.append(slices.get(used)?)?;
        used += 1;
    }
    Some(whole)
}

/// Gives each parameter the step of its unit, as the first rank that has one counts it.
fn add_steps(source: &Checkpoint, units: &[Vec<&NamedParameter>], named: &mut Checkpoint) {
    let mut pending: HashMap<usize, _> = units.iter().enumerate().collect();
    for chunk in &source.chunks {
        let stored = &source.tensors[chunk.tensor];
        let entry = EntryName::parse(&stored.name).filter(|entry| entry.state == STEP);
        let unit = entry.and_then(|entry| pending.remove(&entry.parameter.parse().ok()?));
        for parameter in unit.into_iter().flatten() {
            let mut step = stored.clone();
            step.name = format!("state.{}.{STEP}", parameter.name);
            let mut chunk = chunk.clone();
            chunk.tensor = named.tensors.len();
            named.chunks.push(chunk);
            named.tensors.push(step);
        }
    }
}
