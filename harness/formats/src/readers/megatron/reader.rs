//! Reads the `model` entry of every rank's file.

use std::collections::BTreeMap;

use reshardcheck_core::{Detail, Refusal};
use reshardcheck_models::Convention;
use serde_json::{Map, Value};

use super::args::args_of;
use super::folders::{RankFolder, expected_folders, model_file_in, sizes_of};
use crate::builder::Builder;
use crate::error::{Faults, OpenError};
use crate::folder::{Folder, NamedFile, absent, number};
use crate::pickle::Pickled;
use crate::ranks::{RankSet, RankState};
use crate::torch::{self, Archive, Flattener, StateEntry};

struct RankContents {
    args: Map<String, Value>,
    iteration: Option<i64>,
    /// The entries of the model, by virtual stage.
    models: BTreeMap<u64, Vec<StateEntry>>,
    others: Vec<StateEntry>,
}

/// Returns the virtual stage of the key `model`, or of `model0`, `model1` and so on.
fn virtual_stage(key: &str) -> Option<u64> {
    match key.strip_prefix("model")? {
        "" => Some(0),
        stage => number(stage),
    }
}

impl RankContents {
    fn read(root: Pickled, archive: &Archive) -> Result<Self, Refusal> {
        let mut flattener = Flattener::new(root, archive);
        let mut models = BTreeMap::new();
        for (key, value) in root.entries().into_iter().flatten() {
            if let Some(stage) = key.text().and_then(virtual_stage) {
                let mut entries = flattener.flatten(value, "")?;
                // Transformer Engine's scaling history, which is no weight.
                entries.retain(|entry| !entry.name.contains("_extra_state"));
                models.insert(stage, entries);
            }
        }
        if models.is_empty() {
            return Err(Detail::PayloadKeyMissing.because("it has no model entry"));
        }
        Ok(Self {
            args: args_of(root.get("args")),
            iteration: root.get("iteration").and_then(Pickled::int),
            models,
            others: flattener.other_items(root, |key| virtual_stage(key).is_some())?,
        })
    }
}

/// Reads these rank folders of a step. The files go to the builder; the tensors are left to join.
pub(super) fn read(
    step: &Folder,
    names: &[String],
    builder: &mut Builder,
) -> Result<RankSet, OpenError> {
    let limits = builder.limits;
    let mut faults = Faults::default();
    let files: Vec<NamedFile> = names.iter().map(|name| model_file_in(step, name)).collect();
    let loaded = faults.read_each(&files, |file| {
        torch::load_file(file, limits, RankContents::read)
    })?;
    let readable = || {
        files
            .iter()
            .zip(&loaded)
            .filter_map(|(file, it)| Some((file, &it.as_ref()?.found)))
    };
    let first = readable().next();
    let args = first
        .map(|(_, contents)| contents.args.clone())
        .unwrap_or_default();
    let mut sizes = sizes_of(&args, names);
    let claim = format!(
        "the save has TP {}, PP {} and EP {}",
        sizes.tp, sizes.pp, sizes.ep
    );
    for name in absent(expected_folders(&sizes), |name| {
        names.binary_search(name).is_ok()
    }) {
        faults.add(
            model_file_in(step, &name).fault(Detail::MissingShard, format!("is missing; {claim}")),
        );
    }
    let mut places = Vec::new();
    for (name, file) in names.iter().zip(&files) {
        match RankFolder::parse(name, &sizes) {
            Some(place) => places.push(place),
            None => faults.add(file.fault(
                Detail::ExtraShard,
                format!("is left by another save; {claim}"),
            )),
        }
    }
    if let Some((first_file, first)) = first {
        for (file, contents) in readable() {
            if let (Some(step), Some(first_step)) = (contents.iteration, first.iteration)
                && step != first_step
            {
                let why = format!("is from step {step}, but {first_file} from step {first_step}");
                faults.add(
                    file.fault(Detail::ExtraShard, why)
                        .in_file(&first_file.path),
                );
            }
        }
        sizes.vpp = sizes.vpp.max(first.models.len() as u64);
    }
    faults.into_result()?;

    if !args.contains_key("tensor_model_parallel_size") {
        let caveat =
            "The files do not record their parallel sizes, so a missing last rank may not show.";
        builder.caveats.push(caveat.to_owned());
    }
    let mut ranks = Vec::new();
    for ((file, place), loaded) in files.iter().zip(places).zip(loaded.into_iter().flatten()) {
        let index = builder.add_file(file);
        builder.add_checksums(index, loaded.checksums);
        if let Some(stage) = (0..sizes.vpp).find(|stage| !loaded.found.models.contains_key(stage)) {
            return Err(file
                .fault(
                    Detail::PayloadKeyMissing,
                    format!("lacks the entry model{stage}"),
                )
                .into());
        }
        for (vp, entries) in loaded.found.models {
            let mut state = RankState {
                tp: place.tp,
                pp: place.pp,
                ep: place.ep,
                vp,
                ..RankState::default()
            };
            state.take(entries, index, builder)?;
            ranks.push(state);
        }
        for entry in loaded.found.others {
            entry.add_to(builder, index)?;
        }
    }
    let caveat =
        "Only the model entry is read: the optimizer and random states beside it are left out.";
    builder.caveats.push(caveat.to_owned());
    Ok(RankSet {
        convention: Convention::Megatron,
        sizes,
        args,
        config: None,
        is_sglangs: false,
        ranks,
    })
}
