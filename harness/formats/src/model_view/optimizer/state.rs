//! Finds an optimizer's moments and steps, in the model's own part or in one beside it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use reshardcheck_core::{Checkpoint, Chunk, Error, Limits};
use reshardcheck_models::name_guesses::is_optimizer_state;
use reshardcheck_models::{Convention, ModelConfig};

use super::entry_names::{EntryName, STEP, is_shared_step};
use super::error::OptimizerError;
use super::fsdp1::{has_slices_of_ranks, name_fsdp1_slices};
use super::megatron_buffers::{has_megatron_buffers, name_megatron_buffers};
use super::megatron_grid::unfold_grids;
use super::numbering::Numbering;
use crate::error::OpenError;
use crate::folder::NamedFile;
use crate::opened::{Opened, ReadOptions};
use crate::part::Part;
use crate::stored::StoredTensor;
use crate::survey::saved_step;
use crate::torch::read_counter;

/// The model whose optimizer is wanted.
#[derive(Clone, Copy)]
pub struct StateRequest<'a> {
    /// The model's part, unless the model is a case or a job.
    pub part: Option<&'a Part>,
    /// The model, which must have been opened with [`ReadOptions::optimizer`].
    pub model: &'a Opened,
    pub config: Option<&'a ModelConfig>,
    /// Whether to search flat buffers for the parameters. Moments that are found so fit them by construction.
    pub unflattens: bool,
    pub limits: Limits,
}

/// The moments and steps of one optimizer, by parameter.
pub struct OptimizerState<'a> {
    /// The name of the part beside the model that holds the state, if the model's own does not.
    pub part_beside: Option<&'a str>,
    pub(super) source: Cow<'a, Opened>,
    pub(super) moments: Vec<Moment>,
    /// The step of each parameter that counts its own, by the name that the optimizer stores.
    own_steps: HashMap<String, i64>,
    shared_step: Option<i64>,
}

/// One moment of one parameter.
pub(super) struct Moment {
    /// The parameter's name, or its number, as the optimizer stores it.
    stored_as: String,
    pub(super) parameter: String,
    /// The parameter's shape, if that was found together with its name.
    pub(super) parameter_shape: Option<Vec<u64>>,
    pub(super) state: &'static str,
    /// The moment's index among the source's tensors.
    pub(super) tensor: usize,
}

fn has_moments(opened: &Opened) -> bool {
    let mut names = opened
        .checkpoint
        .tensors
        .iter()
        .filter_map(|it| EntryName::parse(&it.name));
    names.any(|name| name.state != STEP)
}

/// Whether the part has the settings of an optimizer that keeps moments. Plain SGD keeps no state.
fn has_adam_settings(opened: &Opened) -> bool {
    let mut names = opened.skipped.iter();
    names.any(|name| name.contains("param_groups.") && name.ends_with(".betas"))
}

impl<'a> StateRequest<'a> {
    /// Reads the state's metadata and its steps, and none of its moments.
    pub fn read(self) -> Result<OptimizerState<'a>, OptimizerError> {
        let (part, mut source) = self.open_source()?;
        let is_beside = matches!(source, Cow::Owned(_));
        let is_state = |name: &str| is_beside || is_optimizer_state(name);
        if let Some(entry) = source.unreadable.iter().find(|it| is_state(&it.name)) {
            return Err(OpenError::Unsupported(entry.refusal.clone()).into());
        }
        if let Some(named) = self.name_flat_moments(part, &source.checkpoint)? {
            source.to_mut().checkpoint = named;
        }
        if is_beside
            && self.model.convention == Some(Convention::Megatron)
            && has_megatron_buffers(&source.checkpoint)
        {
            // The model's own files hold all of the optimizer but its buffers.
            let beside = source.to_mut();
            beside.convention = self.model.convention;
            beside.args = self.model.args.clone();
            beside.values.extend(self.model.values.clone());
        }
        if !has_moments(&source) {
            let has_other_state = source
                .checkpoint
                .tensors
                .iter()
                .any(|it| is_state(&it.name) && !it.name.contains("param_groups."));
            return Err(match part {
                Some(part) if has_adam_settings(&source) && !has_other_state => {
                    OptimizerError::Empty {
                        part: part.name.clone(),
                        step: saved_step(part),
                    }
                }
                _ => self.without_moments(),
            });
        }
        let (mut moments, prefix) = moments_in(&source.checkpoint)?;
        if moments
            .iter()
            .all(|moment| moment.parameter.parse::<u64>().is_ok())
        {
            self.name_numbers(part, &source.checkpoint, &prefix, &mut moments)?;
        }
        let (own_steps, shared_step) = steps_in(&source, &moments).map_err(OpenError::from)?;
        Ok(OptimizerState {
            part_beside: part.filter(|_| is_beside).map(|part| part.name.as_str()),
            source,
            moments,
            own_steps,
            shared_step,
        })
    }

    fn open_source(self) -> Result<(Option<&'a Part>, Cow<'a, Opened>), OptimizerError> {
        let beside = self.part.map_or(&[][..], |part| &part.optimizers);
        match beside {
            _ if has_moments(self.model) => Ok((self.part, Cow::Borrowed(self.model))),
            [] => Ok((self.part, Cow::Borrowed(self.model))),
            [part] => {
                let options = ReadOptions {
                    limits: self.limits,
                    optimizer: true,
                    ..ReadOptions::default()
                };
                Ok((Some(part), Cow::Owned(part.open(&options)?)))
            }
            several => {
                let names = several.iter().map(|part| part.name.clone());
                Err(OptimizerError::SeveralOptimizers(names.collect()))
            }
        }
    }

    /// Returns `source` with its moments under their parameters' names, if it has them in flat buffers.
    fn name_flat_moments(
        self,
        part: Option<&Part>,
        source: &Checkpoint,
    ) -> Result<Option<Checkpoint>, OptimizerError> {
        let is_megatrons = has_megatron_buffers(source);
        if !is_megatrons && !has_slices_of_ranks(source) {
            let may_have_grids = self.model.convention == Some(Convention::Megatron);
            return Ok(may_have_grids
                .then(|| unfold_grids(source, &self.model.checkpoint))
                .flatten());
        }
        if !self.unflattens {
            return Err(OptimizerError::FlatBuffers(
                "it was not searched for".to_owned(),
            ));
        }
        if is_megatrons {
            return name_megatron_buffers(source, &self.model.checkpoint).map(Some);
        }
        let (parameters, count) = self.numbering(part, "", HashMap::new())?.under_fsdp1()?;
        name_fsdp1_slices(source, &parameters, count).map(Some)
    }

    /// Says why there are no moments. The readers of two formats leave a numbered optimizer out.
    fn without_moments(self) -> OptimizerError {
        let model = self.model;
        let is_left_out = |name: &String| name == "optimizer" && !model.values.contains_key(name);
        if model.convention == Some(Convention::Megatron) && model.sizes.is_some() {
            let why = "without its distributed optimizer, Megatron's rank files do not name them; save as torch_dist";
            OptimizerError::UnknownOrder(why.to_owned())
        } else if model.skipped.iter().any(is_left_out) {
            OptimizerError::UnknownOrder("DeepSpeed names them only under ZeRO".to_owned())
        } else {
            OptimizerError::NoMoments
        }
    }

    fn numbering<'n>(
        self,
        part: Option<&'n Part>,
        prefix: &'n str,
        shapes: HashMap<u64, &'n [u64]>,
    ) -> Result<Numbering<'n>, OptimizerError>
    where
        'a: 'n,
    {
        let in_a_case = || OptimizerError::UnknownOrder("a case does not record it".to_owned());
        Ok(Numbering {
            optimizer: part.ok_or_else(in_a_case)?,
            prefix,
            model: &self.model.checkpoint,
            is_in_rank_files: self
                .part
                .is_some_and(|it| it.name.contains("model_world_size_")),
            config: self.config,
            shapes,
            limits: self.limits,
        })
    }

    fn name_numbers(
        self,
        part: Option<&Part>,
        source: &Checkpoint,
        prefix: &str,
        moments: &mut [Moment],
    ) -> Result<(), OptimizerError> {
        let unknown = |why: &str| OptimizerError::UnknownOrder(why.to_owned());
        let number_of = |moment: &Moment| moment.stored_as.parse().unwrap_or(u64::MAX);
        let shapes = moments
            .iter()
            .map(|it| (number_of(it), &source.tensors[it.tensor].shape[..]));
        let numbering = self.numbering(part, prefix, shapes.collect())?;
        let parameters = numbering.parameters()?;
        for moment in moments {
            let found = parameters.get(&number_of(moment)).cloned();
            (moment.parameter, moment.parameter_shape) =
                found.ok_or_else(|| unknown("it has state for a number that is in no group"))?;
        }
        Ok(())
    }
}

impl OptimizerState<'_> {
    pub(super) fn step_of(&self, moment: &Moment) -> Option<i64> {
        self.own_steps
            .get(&moment.stored_as)
            .copied()
            .or(self.shared_step)
    }

    /// Whether the number of steps is known for every parameter that has moments.
    pub fn has_steps(&self) -> bool {
        self.moments
            .iter()
            .all(|moment| self.step_of(moment).is_some())
    }

    /// Lists the optimizer's tensors that are neither moments nor steps, such as master weights.
    pub fn other_tensors(&self) -> Vec<&str> {
        let names = self
            .source
            .checkpoint
            .tensors
            .iter()
            .map(|tensor| tensor.name.as_str());
        let is_state = |name: &&str| name.starts_with("state.") || is_optimizer_state(name);
        names
            .filter(is_state)
            .filter(|name| !self.has_read(name))
            .collect()
    }

    /// Whether the stored tensor of this name is a moment or a step.
    pub fn has_read(&self, name: &str) -> bool {
        EntryName::parse(name).is_some() || is_shared_step(name)
    }

    /// The messages of the flaws of a part beside the model, such as ranks from different steps.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let flaws = self
            .source
            .flaws
            .iter()
            .filter(|_| self.part_beside.is_some());
        flaws.map(|flaw| flaw.message.clone())
    }
}

/// Lists the moments under their stored names, with the prefix that the first of them has.
fn moments_in(source: &Checkpoint) -> Result<(Vec<Moment>, String), OptimizerError> {
    let mut prefixes = HashMap::new();
    let mut moments = Vec::new();
    let mut first_prefix = None;
    for (tensor, stored) in source.tensors.iter().enumerate() {
        let Some(name) = EntryName::parse(&stored.name).filter(|name| name.state != STEP) else {
            continue;
        };
        // Several optimizers are fine as long as each has parameters of its own.
        if let Some(other) = prefixes.insert((name.parameter, name.state), name.prefix) {
            let names = [other, name.prefix].map(|it| it.trim_end_matches('.').to_owned());
            return Err(OptimizerError::SeveralOptimizers(names.into()));
        }
        first_prefix.get_or_insert(name.prefix);
        moments.push(Moment {
            stored_as: name.parameter.to_owned(),
            parameter: name.parameter.to_owned(),
            parameter_shape: None,
            state: name.state,
            tensor,
        });
    }
    Ok((moments, first_prefix.unwrap_or_default().to_owned()))
}

/// Returns the step of each parameter that counts its own, and the one that all groups agree on.
fn steps_in(
    source: &Opened,
    moments: &[Moment],
) -> Result<(HashMap<String, i64>, Option<i64>), Error> {
    let parameters: HashSet<&str> = moments.iter().map(|it| it.stored_as.as_str()).collect();
    let owner_of = |name: &'_ str| {
        let entry = EntryName::parse(name).filter(|entry| entry.state == STEP)?;
        parameters.get(entry.parameter).copied()
    };
    let is_step = |name: &str| owner_of(name).is_some() || is_shared_step(name);
    let checkpoint = &source.checkpoint;
    let mut steps: Vec<(&str, Option<f64>)> = Vec::new();
    for (tensor, chunks) in checkpoint.tensors.iter().zip(checkpoint.chunks_by_tensor()) {
        if let Some(&first) = chunks.first().filter(|_| is_step(&tensor.name)) {
            steps.push((
                &tensor.name,
                number_in(checkpoint, &checkpoint.chunks[first])?,
            ));
        }
    }
    let plain = source.values.iter().filter(|(name, _)| is_step(name));
    steps.extend(plain.map(|(name, value)| (name.as_str(), value.parse().ok())));
    let mut own = HashMap::new();
    let mut shared = source.steps_in_objects.clone();
    for (name, step) in steps {
        let Some(step) = step else { continue };
        match owner_of(name) {
            Some(parameter) => own.extend([(parameter.to_owned(), step as i64)]),
            None => shared.extend([step as i64]),
        }
    }
    Ok((own, shared.first().copied().filter(|_| shared.len() == 1)))
}

fn number_in(checkpoint: &Checkpoint, chunk: &Chunk) -> Result<Option<f64>, Error> {
    let tensor = &checkpoint.tensors[chunk.tensor];
    let stored = StoredTensor::row_major(chunk.start, tensor.dtype, tensor.shape.clone());
    read_counter(&NamedFile::at(&checkpoint.files[chunk.file]), &stored)
}
