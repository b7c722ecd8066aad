//! Loads every rank's files, and checks that they are all there and from one save.

use std::collections::BTreeMap;

use reshardcheck_core::{Detail, Error, Refusal};
use reshardcheck_support::text::counted;

use super::files::{StateFiles, model_file, optimizer_file, unsupported};
use super::layout::Stage;
use super::model_state::ModelState;
use super::module::{add_model, add_step, moments_caveat};
use super::optimizer_state::{MOMENTS, OptimizerState};
use super::partitions::{Partitioned, layout_of};
use super::slices::ExpectedSlices;
use super::weights::{FoundWeights, FromFile};
use crate::builder::Builder;
use crate::error::{Faults, OpenError};
use crate::folder::{Folder, NamedFile, absent};
use crate::opened::{Opened, ReadOptions};
use crate::pickle::Pickled;
use crate::torch::{Archive, load_file};

pub(crate) fn read(step: &Folder, options: &ReadOptions) -> Result<Opened, OpenError> {
    let mut builder = Builder::new(options.limits);
    let mut faults = Faults::default();
    let files = StateFiles::list(step)?;
    let models = load_states(
        files.models.values(),
        ModelState::read,
        &mut builder,
        &mut faults,
    )?;
    // First, because only the model states tell of the variants that have other files or none.
    if let Some(FromFile {
        file,
        state: ModelState {
            variant: Some(variant),
            ..
        },
    }) = models.first()
    {
        return Err(builder.file(*file).blame(unsupported(variant)).into());
    }
    let optimizers = load_states(
        files.optimizers.values(),
        OptimizerState::read,
        &mut builder,
        &mut faults,
    )?;
    let optimizer_of = |rank| {
        step.file(&format!(
            "{}{}",
            files.optimizer_prefix,
            optimizer_file(rank)
        ))
    };
    if files.optimizers.is_empty() {
        faults.add(optimizer_of(0).fault(Detail::MissingShard, "is missing"));
    }
    if let Some(FromFile { file, state: first }) = optimizers.first() {
        let ranks = counted(first.ranks, "rank");
        let claim = format!(
            "{} is of ZeRO-{} on {ranks}",
            builder.file(*file),
            first.stage as u8
        );
        let model_ranks = (first.stage == Stage::Three).then_some(first.ranks);
        let model_of = |rank| step.file(&model_file(model_ranks.map(|_| rank)));
        faults.extend(set_faults(
            &files.optimizers,
            Some(first.ranks),
            optimizer_of,
            &claim,
        ));
        faults.extend(set_faults(&files.models, model_ranks, model_of, &claim));
        faults.extend(other_saves(&models, &optimizers, &builder)?);
    }
    faults.into_result()?;
    check_places(&models[0].state, &optimizers, &builder)?;

    let stage = optimizers[0].state.stage;
    let weights = trained_weights(&models[0], &optimizers, options.optimizer, &mut builder)?;
    if options.optimizer {
        let first = &optimizers[0];
        add_step(first.state.step(builder.file(first.file))?, &mut builder);
    }
    if stage != Stage::One && models[0].state.frozen.is_none() {
        let caveat =
            "Frozen parameters are not listed, so any that were excluded on saving do not show.";
        builder.caveats.push(caveat.to_owned());
    }
    add_model(weights, models, stage == Stage::Three, &mut builder)?;
    builder.finish(match stage {
        Stage::One => "DeepSpeed ZeRO-1",
        Stage::Two => "DeepSpeed ZeRO-2",
        Stage::Three => "DeepSpeed ZeRO-3",
    })
}

/// Reads the files, adds them to the builder, and returns the states of those that could be read.
pub(super) fn load_states<'a, T: Send>(
    files: impl Iterator<Item = &'a NamedFile>,
    read: fn(Pickled, &Archive) -> Result<T, Refusal>,
    builder: &mut Builder,
    faults: &mut Faults,
) -> Result<Vec<FromFile<T>>, OpenError> {
    let limits = builder.limits;
    let files: Vec<&NamedFile> = files.collect();
    let loaded = faults.read_each(&files, |file| load_file(file, limits, read))?;
    let mut states = Vec::new();
    for (file, loaded) in files.into_iter().zip(loaded) {
        if let Some(loaded) = loaded {
            let file = builder.add_file(file);
            builder.add_checksums(file, loaded.checksums);
            states.push(FromFile {
                file,
                state: loaded.found,
            });
        }
    }
    Ok(states)
}

/// Reports missing and extra files, given the number of ranks. `None` stands for one file for all
/// ranks.
fn set_faults(
    present: &BTreeMap<Option<u64>, NamedFile>,
    ranks: Option<u64>,
    file_of: impl Fn(u64) -> NamedFile,
    claim: &str,
) -> Vec<Refusal> {
    let mut faults = Vec::new();
    for rank in absent(0..ranks.unwrap_or(1), |&rank| {
        present.contains_key(&ranks.map(|_| rank))
    }) {
        faults.push(file_of(rank).fault(Detail::MissingShard, format!("is missing; {claim}")));
    }
    for (&rank, file) in present {
        if rank.is_some() != ranks.is_some() || rank.is_some() && rank >= ranks {
            faults.push(file.fault(
                Detail::ExtraShard,
                format!("is left by another save; {claim}"),
            ));
        }
    }
    faults
}

fn other_saves(
    models: &[FromFile<ModelState>],
    optimizers: &[FromFile<OptimizerState>],
    builder: &Builder,
) -> Result<Vec<Refusal>, Error> {
    let mut faults = Vec::new();
    let mut differ = |file: usize, first: usize, how: String| {
        let first = builder.file(first);
        let why = format!("and {first} are from different saves: {how}");
        faults.push(
            builder
                .file(file)
                .fault(Detail::ExtraShard, why)
                .in_file(&first.path),
        );
    };
    for FromFile { file, state } in models {
        let first = &models[0].state;
        if state.step != first.step || state.groups != first.groups || state.frozen != first.frozen
        {
            differ(
                *file,
                models[0].file,
                "they differ in their step or their parameters".to_owned(),
            );
        }
    }
    let first = &optimizers[0];
    let first_step = first.state.step(builder.file(first.file))?;
    for FromFile { file, state } in optimizers {
        let layout = (state.stage, state.ranks, &state.paddings);
        if layout != (first.state.stage, first.state.ranks, &first.state.paddings) {
            differ(
                *file,
                first.file,
                "they differ in their stage or layout".to_owned(),
            );
        } else if let (Some(step), Some(first_step)) =
            (state.step(builder.file(*file))?, first_step)
            && step != first_step
        {
            differ(
                *file,
                first.file,
                format!("one is of step {step} and the other of step {first_step}"),
            );
        }
    }
    Ok(faults)
}

/// Finds files that are under another rank's name.
fn check_places(
    model: &ModelState,
    optimizers: &[FromFile<OptimizerState>],
    builder: &Builder,
) -> Result<(), OpenError> {
    let states = || optimizers.iter().map(|it| &it.state);
    let first = &optimizers[0].state;
    let expected = first
        .slices
        .as_ref()
        .and_then(|_| ExpectedSlices::new(&model.groups, first));
    let owners = match expected {
        Some(expected) => expected.misplaced(states()),
        None => states().map(|state| state.rank).collect(),
    };
    let mut faults = Faults::default();
    for ((optimizer, owner), rank) in optimizers.iter().zip(owners).zip(0..) {
        if let Some(owner) = owner.filter(|&owner| owner != rank) {
            let why = format!("holds the slices of rank {owner}; were files renamed or swapped?");
            faults.add(builder.file(optimizer.file).fault(Detail::ExtraShard, why));
        }
    }
    faults.into_result()
}

fn trained_weights(
    model: &FromFile<ModelState>,
    optimizers: &[FromFile<OptimizerState>],
    with_moments: bool,
    builder: &mut Builder,
) -> Result<FoundWeights, Refusal> {
    let groups = &model.state.groups;
    let listing = builder.file(model.file);
    if let Some(odd) = optimizers
        .iter()
        .find(|it| it.state.buffers.len() != groups.len())
    {
        let found = counted(odd.state.buffers.len(), "flat buffer");
        let why = format!(
            "has {found}, but {listing} lists {}",
            counted(groups.len(), "group")
        );
        return Err(builder.file(odd.file).fault(Detail::PayloadKeyMissing, why));
    }
    let first = &optimizers[0].state;
    let mut weights = FoundWeights::new();
    let mut has_moments = true;
    for (index, shapes) in groups.iter().enumerate() {
        let paddings = first
            .paddings
            .as_ref()
            .map(|all| all.get(index).map_or(&[][..], Vec::as_slice));
        let Some(layout) = &layout_of(first.stage, first.ranks, shapes, paddings) else {
            let why = format!("has paddings or sizes that do not fit group {index} of {listing}");
            return Err(builder
                .file(optimizers[0].file)
                .fault(Detail::ShardMalformed, why));
        };
        let buffers = optimizers.iter().map(|it| FromFile {
            file: it.file,
            state: &it.state.buffers[index],
        });
        let what = format!("group {index}");
        Partitioned {
            what,
            layout,
            shapes,
            buffers: buffers.collect(),
        }
        .add_to(&mut weights, "", builder)?;
        for (position, moment) in MOMENTS.iter().enumerate().filter(|_| with_moments) {
            let buffers = optimizers.iter().map(|it| {
                let state = it.state.moments[index][position].as_ref()?;
                Some(FromFile {
                    file: it.file,
                    state,
                })
            });
            let Some(buffers) = buffers.collect() else {
                has_moments = false;
                continue;
            };
            let what = format!("{moment} of group {index}");
            let suffix = format!(".{moment}");
            Partitioned {
                what,
                layout,
                shapes,
                buffers,
            }
            .add_to(&mut weights, &suffix, builder)?;
        }
    }
    builder
        .caveats
        .extend(moments_caveat(with_moments, has_moments));
    Ok(weights)
}
