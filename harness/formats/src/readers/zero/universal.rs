//! Universal checkpoints: `zero/NAME/{fp32,exp_avg,exp_avg_sq}.pt`, beside copies of the model states.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::{Detail, Error, Limits, element_count};

use super::files::{is_state_file, model_file, ranks_in};
use super::model_state::ModelState;
use super::module::{add_model, add_step, moments_caveat};
use super::optimizer_state::MOMENTS;
use super::reader::load_states;
use super::weights::{FoundWeight, FoundWeights, FromFile};
use crate::builder::Builder;
use crate::error::{Faults, OpenError};
use crate::folder::{Folder, NamedFile};
use crate::opened::{Opened, ReadOptions};
use crate::stored::StoredTensor;
use crate::torch::{EntryContent, Unpickled, dense_tensor, load_file, read_counter, read_state};

pub(crate) const PARAMETERS_FOLDER: &str = "zero";
const WEIGHTS: &str = "fp32";
const STEP_FILE: &str = "step.pt";
const OPTIMIZER_FILE: &str = "optimizer_state.pt";

/// One file of a parameter's folder.
struct ParameterFile {
    file: NamedFile,
    tensor: String,
    /// The shape that the model states list, if that is the whole shape.
    shape: Option<Vec<u64>>,
}

pub(crate) fn read_universal(step: &Folder, options: &ReadOptions) -> Result<Opened, OpenError> {
    let limits = options.limits;
    let mut builder = Builder::new(limits);
    let mut faults = Faults::default();
    let names = step
        .names()
        .filter(|name| is_state_file(name) && name.ends_with("_model_states.pt"));
    let mut files: Vec<NamedFile> = names.map(|name| step.file(name)).collect();
    files.sort_by_key(|file| ranks_in(&file.name).map(|ranks| (ranks.model, ranks.data)));
    if files.is_empty() {
        files.push(step.file(&model_file(None)));
    }
    let is_partitioned = ranks_in(&files[0].name).is_some_and(|ranks| ranks.data.is_some());
    let mut models = load_states(files.iter(), ModelState::read, &mut builder, &mut faults)?;

    let wanted = parameter_files(step, &models, options.optimizer)?;
    if options.optimizer {
        let shared = step.file(&format!("{PARAMETERS_FOLDER}/{OPTIMIZER_FILE}"));
        // The conversion of ZeRO-1 and 2 gives each parameter a step. That of ZeRO-3 keeps only the
        // optimizer's own.
        let own = wanted
            .iter()
            .map(|it| NamedFile::at(&it.file.path.with_file_name(STEP_FILE)));
        let mut counted = None;
        for file in [shared]
            .into_iter()
            .chain(own.filter(NamedFile::is_present).take(1))
        {
            counted = faults.keep(step_in(&file, limits))?.flatten().or(counted);
        }
        add_step(counted, &mut builder);
    }
    let loaded = faults.read_all(&wanted, |it| it.read(limits))?;

    let mut weights = FoundWeights::new();
    for (wanted, loaded) in wanted.into_iter().zip(loaded) {
        let file = builder.add_file(&wanted.file);
        builder.add_checksums(file, loaded.checksums);
        weights.insert(wanted.tensor, FoundWeight::whole(file, loaded.found));
    }
    if let Some(variant) = models[0].state.variant {
        builder.caveats.push(format!(
            "With {variant}, only the tensors under zero/ are read."
        ));
        models.truncate(1);
    }
    builder
        .caveats
        .extend(moments_caveat(options.optimizer, true));
    add_model(weights, models, is_partitioned, &mut builder)?;
    builder.finish("DeepSpeed universal")
}

/// Reads a file of optimizer state, and returns the first step that it counts.
fn step_in(file: &NamedFile, limits: Limits) -> Result<Option<f64>, Error> {
    let entries = load_file(file, limits, read_state)?.found;
    let is_step = |name: &str| file.name == STEP_FILE || name.ends_with(".step");
    match entries
        .iter()
        .find(|entry| is_step(&entry.name))
        .map(|entry| &entry.content)
    {
        Some(EntryContent::Dense(stored)) => read_counter(file, stored),
        Some(EntryContent::Plain(Some(number))) => Ok(number.parse().ok()),
        _ => Ok(None),
    }
}

fn parameter_files(
    step: &Folder,
    models: &[FromFile<ModelState>],
    with_moments: bool,
) -> Result<Vec<ParameterFile>, Error> {
    let mut trained = BTreeMap::new();
    for FromFile { state, .. } in models {
        for parameter in state.groups.iter().flatten() {
            if element_count(&parameter.shape) != Some(0) {
                // Under model parallelism the listed shape is one rank's.
                trained.insert(
                    &parameter.name,
                    state.variant.is_none().then_some(&parameter.shape),
                );
            }
        }
    }
    // The conversion also copies the rest of the module here, cast to float32. The module has it exactly.
    let folders = Folder::list(&step.path.join(PARAMETERS_FOLDER))?.folders;
    let is_in_module = |name: &String| {
        models
            .first()
            .is_some_and(|it| it.state.module.contains_key(name))
    };
    let others = folders.iter().filter(|name| !is_in_module(name));
    let mut files = Vec::new();
    for name in BTreeSet::from_iter(trained.keys().copied().chain(others)) {
        let shape = trained.get(name).copied().flatten().cloned();
        let file_of = |state| step.listed_file(&format!("{PARAMETERS_FOLDER}/{name}/{state}.pt"));
        files.push(ParameterFile {
            file: file_of(WEIGHTS)?,
            tensor: name.clone(),
            shape: shape.clone(),
        });
        for moment in MOMENTS {
            let file = file_of(moment)?;
            if with_moments && (trained.contains_key(name) || file.path.exists()) {
                files.push(ParameterFile {
                    file,
                    tensor: format!("{name}.{moment}"),
                    shape: shape.clone(),
                });
            }
        }
    }
    Ok(files)
}

impl ParameterFile {
    /// Reads the file. One from ZeRO-1 or 2 is a dict with the tensor in its shape, and one from
    /// ZeRO-3 is a bare flat tensor.
    fn read(&self, limits: Limits) -> Result<Unpickled<StoredTensor>, Error> {
        load_file(&self.file, limits, |root, archive| {
            let stored = dense_tensor(root.get("param").unwrap_or(root), archive)?;
            // The conversion takes the padding off a vocabulary.
            let is_vocabulary = root.get("vocab_tensor").is_some();
            match &self.shape {
                Some(shape) if stored.shape == *shape || is_vocabulary => Ok(stored),
                Some(shape) if element_count(shape).is_some_and(|len| stored.shape == [len]) => {
                    Ok(stored.reshaped_run(0, shape))
                }
                Some(shape) => {
                    let why = format!(
                        "it has shape {:?}, but the model states list {shape:?}",
                        stored.shape
                    );
                    Err(Detail::PayloadShapeMismatch
                        .because(why)
                        .of_tensor(&self.tensor))
                }
                None => Ok(stored),
            }
        })
    }
}
