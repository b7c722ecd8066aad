//! Loads every rank's files, and checks that they are all there and from one save.

use std::collections::BTreeMap;

use reshardcheck_format::{Detail, Error, Refusal};
use reshardcheck_support::text::counted;

use super::files::{StateFiles, model_file, optimizer_file};
use super::layout::Stage;
use super::states::{ModelState, OptimizerState};
use crate::builder::Builder;
use crate::folder::{Folder, Shard, read_each};
use crate::stored::Stored;
use crate::torch::{Archive, load_file};

/// One rank's part of something, and the file that it is in.
pub(super) struct Held<T> {
    pub(super) shard: Shard,
    pub(super) file: usize,
    pub(super) part: T,
}

pub(super) struct Ranks {
    pub(super) stage: Stage,
    /// Rank 0's, the only one that lists the aliases.
    pub(super) model: Held<ModelState>,
    pub(super) paddings: Option<Vec<Vec<u64>>>,
    /// Each rank's flat buffers.
    pub(super) buffers: Vec<Held<Vec<Stored>>>,
    /// The frozen parameters in each file of model states.
    pub(super) frozen: Vec<Held<BTreeMap<String, Stored>>>,
}

pub(super) fn load(step: &Folder, builder: &mut Builder) -> Result<Ranks, Error> {
    let limits = builder.limits;
    let files = StateFiles::list(step)?;
    let optimizer_shard = |rank| {
        step.shard(&format!(
            "{}{}",
            files.optimizer_prefix,
            optimizer_file(rank)
        ))
    };
    // First, because only the model states tell of the variants that have other files or none.
    let any_model = files
        .models
        .values()
        .next()
        .map(|shard| load_file(shard, limits, ModelState::read));
    let any_model = any_model.transpose()?;
    let witness = files
        .optimizers
        .values()
        .next()
        .cloned()
        .unwrap_or_else(|| optimizer_shard(0));
    let (first, _) = load_file(&witness, limits, OptimizerState::read)?;

    let all_ranks = || (0..first.ranks).map(Some);
    let claim = format!(
        "{witness} is of ZeRO-{} on {}",
        first.stage as u8,
        counted(first.ranks, "rank")
    );
    let optimizers = exactly(
        &files.optimizers,
        all_ranks(),
        |rank| optimizer_shard(rank.unwrap_or(0)),
        &claim,
    )?;
    let model_shard = |rank| step.shard(&model_file(rank));
    let models = match first.stage {
        Stage::Three => exactly(&files.models, all_ranks(), model_shard, &claim)?,
        Stage::One | Stage::Two => exactly(&files.models, [None].into_iter(), model_shard, &claim)?,
    };
    let (mut model, model_archive) = any_model.expect("`exactly` found a file of model states");

    let optimizer_states = read_each(&optimizers, |shard| {
        let (state, archive) = load_file(shard, limits, OptimizerState::read)?;
        let layout = (state.stage, state.ranks, &state.paddings);
        same_save(
            shard,
            &witness,
            layout == (first.stage, first.ranks, &first.paddings),
        )?;
        Ok((state.buffers, archive))
    })?;
    let other_models = read_each(&models[1..], |shard| {
        let (state, archive) = load_file(shard, limits, ModelState::read)?;
        let save = (state.step, &state.groups, &state.frozen);
        same_save(
            shard,
            &models[0],
            save == (model.step, &model.groups, &model.frozen),
        )?;
        Ok((state.frozen_fragments, archive))
    })?;

    let model_states = [(std::mem::take(&mut model.frozen_fragments), model_archive)]
        .into_iter()
        .chain(other_models);
    let frozen = register(builder, models, model_states);
    Ok(Ranks {
        stage: first.stage,
        model: Held {
            shard: frozen[0].shard.clone(),
            file: frozen[0].file,
            part: model,
        },
        paddings: first.paddings,
        buffers: register(builder, optimizers, optimizer_states),
        frozen,
    })
}

fn register<T>(
    builder: &mut Builder,
    shards: Vec<Shard>,
    parts: impl IntoIterator<Item = (T, Archive)>,
) -> Vec<Held<T>> {
    let held = shards
        .into_iter()
        .zip(parts)
        .zip(0..)
        .map(|((shard, (part, archive)), rank)| {
            let file = builder.add_file(&shard, rank);
            builder.add_checksums(file, &archive);
            Held { shard, file, part }
        });
    held.collect()
}

/// The files of the expected ranks, if those are all that is present.
fn exactly(
    present: &BTreeMap<Option<u64>, Shard>,
    expected: impl Iterator<Item = Option<u64>>,
    shard_of: impl Fn(Option<u64>) -> Shard,
    claim: &str,
) -> Result<Vec<Shard>, Refusal> {
    let mut unclaimed = present.clone();
    let missing =
        |rank| Detail::MissingShard.because(format!("{} is missing; {claim}", shard_of(rank)));
    let shards = expected
        .map(|rank| unclaimed.remove(&rank).ok_or_else(|| missing(rank)))
        .collect::<Result<_, _>>()?;
    match unclaimed.values().next() {
        Some(stale) => {
            Err(Detail::ExtraShard.because(format!("{stale} is left by another save; {claim}")))
        }
        None => Ok(shards),
    }
}

fn same_save(shard: &Shard, other: &Shard, agrees: bool) -> Result<(), Refusal> {
    let why = || {
        format!(
            "{shard} and {other} differ in their step, stage or layout, so are from different saves"
        )
    };
    if agrees {
        Ok(())
    } else {
        Err(Detail::ExtraShard.because(why()))
    }
}
