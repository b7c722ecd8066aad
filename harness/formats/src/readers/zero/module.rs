//! What the model states add to the trained parameters: frozen ones, buffers and aliases.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use reshardcheck_core::{Detail, Dtype, Error, Refusal, Role};
use reshardcheck_support::text::quoted;

use super::layout::Stage;
use super::model_state::{ModelState, ParameterShape};
use super::partitions::{Partitioned, layout_of};
use super::weights::{FoundWeight, FoundWeights, FromFile};
use crate::builder::Builder;
use crate::error::some_of;
use crate::stored::StoredTensor;

/// Wrappers that are in a parameter's name but take themselves out of the state dict's keys.
const WRAPPERS: [&str; 2] = ["_checkpoint_wrapped_module.", "_fsdp_wrapped_module."];

struct ModuleReader<'a> {
    /// The model states of each rank. Rank 0's come first, and only they list the aliases.
    models: &'a [FromFile<ModelState>],
    /// Whether this is ZeRO-3, under which the module has empty placeholders for the parameters,
    /// and frozen ones are cut.
    is_partitioned: bool,
    weights: FoundWeights,
    aliases: BTreeMap<String, String>,
}

/// Adds the trained `weights` and the rest of the model to the builder.
pub(super) fn add_model(
    weights: FoundWeights,
    mut models: Vec<FromFile<ModelState>>,
    is_partitioned: bool,
    builder: &mut Builder,
) -> Result<(), Error> {
    for entry in std::mem::take(&mut models[0].state.others) {
        entry.add_to(builder, models[0].file)?;
    }
    let aliases = models[0].state.aliases.clone();
    let mut reader = ModuleReader {
        models: &models,
        is_partitioned,
        weights,
        aliases,
    };
    for parameter in models[0].state.frozen.iter().flatten() {
        // One that was frozen after training began is in both lists, and its master weights count.
        if !reader.weights.contains_key(&parameter.name) {
            reader.add_frozen(parameter, builder)?;
        }
    }
    let added = reader.add_rest_of_module();
    added.map_err(|fault| builder.file(models[0].file).blame(fault))?;
    Ok(reader.finish(builder)?)
}

fn without_wrappers(name: &str) -> String {
    WRAPPERS
        .iter()
        .fold(name.to_owned(), |name, wrapper| name.replace(wrapper, ""))
}

impl ModuleReader<'_> {
    /// Adds a frozen parameter. ZeRO-3 partitions each as a group of its own, and ZeRO-2 stores it
    /// whole.
    fn add_frozen(&mut self, parameter: &ParameterShape, builder: &Builder) -> Result<(), Refusal> {
        let name = &parameter.name;
        let mut buffers = Vec::new();
        for FromFile { file, state } in self.models {
            let Some(state) = state.frozen_fragments.get(name) else {
                let why = format!("lacks the frozen parameter {}", quoted(name));
                return Err(builder
                    .file(*file)
                    .fault(Detail::PayloadKeyMissing, why)
                    .of_tensor(name));
            };
            buffers.push(FromFile { file: *file, state });
        }
        let FromFile { file, state: first } = buffers[0];
        if self.is_partitioned {
            let shapes = std::slice::from_ref(parameter);
            let layout = layout_of(Stage::Three, buffers.len() as u64, shapes, None);
            let too_large = || {
                builder.blame(
                    file,
                    name,
                    Detail::IntegerOverflow.because("it is too large"),
                )
            };
            let layout = &layout.ok_or_else(too_large)?;
            let frozen = Partitioned {
                what: quoted(name),
                layout,
                shapes,
                buffers,
            };
            return frozen.add_to(&mut self.weights, "", builder);
        }
        if first.shape != parameter.shape {
            let why = format!("it has shape {:?}, not {:?}", first.shape, parameter.shape);
            return Err(builder.blame(file, name, Detail::PayloadShapeMismatch.because(why)));
        }
        self.weights
            .insert(name.clone(), FoundWeight::whole(file, first.clone()));
        Ok(())
    }

    /// Adds the buffers, the aliases that only shared storage shows, and the parameters that
    /// nothing else lists, which under ZeRO-1 are the frozen ones.
    fn add_rest_of_module(&mut self) -> Result<(), Refusal> {
        let FromFile { file, state: model } = &self.models[0];
        let by_key = self
            .weights
            .keys()
            .map(|name| (without_wrappers(name), name.clone()));
        let parameters: HashMap<String, String> = by_key.collect();
        let mut by_storage: HashMap<u64, Vec<(&StoredTensor, &String)>> = HashMap::new();
        for (key, stored) in &model.module {
            if let Some(name) = parameters.get(&without_wrappers(key)) {
                by_storage
                    .entry(stored.start)
                    .or_default()
                    .push((stored, name));
            }
        }
        let mut buffers: HashSet<String> = model
            .buffer_names
            .iter()
            .map(|it| without_wrappers(it))
            .collect();
        for (key, stored) in &model.module {
            let plain_key = without_wrappers(key);
            let is_buffer = buffers.remove(&plain_key);
            let is_placeholder = self.is_partitioned && stored.shape == [0];
            // Tied by address, an empty parameter and its neighbour are aliases in name only.
            let stands_for = |source: &String| {
                let source = model.module.get(&without_wrappers(source));
                is_placeholder || source.is_some_and(|source| source.shape == stored.shape)
            };
            if parameters.contains_key(&plain_key) || self.aliases.get(key).is_some_and(stands_for)
            {
                continue;
            }
            let sharers = by_storage.get(&stored.start).into_iter().flatten();
            let twins: Vec<_> = sharers
                .filter(|(other, _)| *other == stored)
                .take(2)
                .collect();
            if let [(_, source)] = twins[..]
                && !is_buffer
            {
                self.aliases.insert(key.clone(), (*source).clone());
            } else if is_placeholder && !is_buffer && !key.ends_with("_extra_state") {
                let why = format!(
                    "{} is in the module, but no rank saved its values",
                    quoted(key)
                );
                return Err(Detail::CoverageGap.because(why).of_tensor(key));
            } else {
                let whole = FoundWeight::whole(*file, stored.clone());
                self.weights
                    .insert(key.clone(), FoundWeight { is_buffer, ..whole });
            }
        }
        match buffers.iter().min() {
            Some(name) => {
                let why = format!("it lacks the buffer {}", quoted(name));
                Err(Detail::PayloadKeyMissing.because(why).of_tensor(name))
            }
            None => Ok(()),
        }
    }

    fn finish(mut self, builder: &mut Builder) -> Result<(), Refusal> {
        let weights = &self.weights;
        self.aliases.retain(|alias, _| !weights.contains_key(alias));
        let (aliases, orphans): (Vec<_>, Vec<_>) = self
            .aliases
            .iter()
            .partition(|(_, source)| weights.contains_key(*source));
        let tied: BTreeSet<&String> = aliases.iter().map(|&(_, source)| source).collect();
        for (name, source) in weights.keys().map(|name| (name, name)).chain(aliases) {
            let weight = &weights[source];
            let index = builder.declare(name, weight.dtype, &weight.shape, self.models[0].file)?;
            for it in &weight.regions {
                builder.add_region(name, &weight.shape, &it.region.offset, it.file, &it.stored)?;
            }
            let tensor = &mut builder.opened.checkpoint.tensors[index];
            tensor.tie_group = tied.contains(source).then(|| source.clone());
            if weight.is_buffer {
                tensor.role = Role::PersistentBuffer;
            }
        }
        let is_uncast =
            |weight: &FoundWeight| weight.dtype.is_float() && weight.dtype != Dtype::Float32;
        let uncast: Vec<&String> = weights
            .keys()
            .filter(|&name| is_uncast(&weights[name]))
            .collect();
        if !uncast.is_empty() {
            builder.caveats.push(format!(
                "Read in the stored dtype, which zero_to_fp32 would cast to float32: {}.",
                some_of(&uncast)
            ));
        }
        if self.models.len() > 1 && weights.values().any(|weight| weight.is_buffer) {
            let caveat = "Buffers are rank 0's. Those of other ranks may rightly differ and are not compared.";
            builder.caveats.push(caveat.to_owned());
        }
        if !orphans.is_empty() {
            let names = some_of(&orphans.iter().map(|&(alias, _)| alias).collect::<Vec<_>>());
            builder.caveats.push(format!(
                "Left out, as tied to parameters that were not saved: {names}."
            ));
        }
        Ok(())
    }
}

/// Says what was done about the optimizer's moments.
pub(super) fn moments_caveat(is_wanted: bool, is_found: bool) -> Option<String> {
    let caveat = match (is_wanted, is_found) {
        (true, true) => return None,
        (true, false) => "The optimizer has no exp_avg and exp_avg_sq for some parameters.",
        (false, _) => "Only the model is read; --optimizer adds the optimizer's moments.",
    };
    Some(caveat.to_owned())
}

/// Records the number of steps that the optimizer has taken, as the plain entry `optimizer.step`.
pub(super) fn add_step(step: Option<f64>, builder: &mut Builder) {
    if let Some(step) = step {
        builder.add_plain("optimizer.step".to_owned(), Some(step.to_string()));
    }
}
