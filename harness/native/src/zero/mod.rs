//! DeepSpeed ZeRO 1, 2 and 3: the fp32 master weights, with the buffers and the frozen and tied parameters.

mod files;
mod layout;
mod model;
mod ranks;
mod states;

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_format::{Dtype, Error, Limits, Refusal, Role};

pub(crate) use self::files::{
    LATEST_FILE, LATEST_UNIVERSAL_FILE, is_state_file, model_file, optimizer_file, universal,
};
pub(crate) use self::layout::{Group, Stage};
use self::model::{Weight, Weights};
use self::ranks::Ranks;
pub(crate) use self::states::{ModelState, OptimizerState};
use crate::Opened;
use crate::builder::{Builder, Tensor};
use crate::folder::{Folder, some_of};

pub(crate) fn read(step: &Folder, limits: Limits) -> Result<Opened, Error> {
    let mut builder = Builder::new(limits);
    let ranks = ranks::load(step, &mut builder)?;
    let weights = model::gather(&ranks, &builder)?;
    let model = &ranks.model.part;
    // DeepSpeed finds aliases by address, which an empty parameter shares with its neighbour.
    let aliases = model
        .aliases
        .iter()
        .filter(|(alias, _)| !weights.contains_key(alias.as_str()));
    let (aliases, orphans): (BTreeMap<&str, &str>, BTreeMap<&str, &str>) = aliases
        .map(|(alias, source)| (alias.as_str(), source.as_str()))
        .partition(|(_, source)| weights.contains_key(source));
    builder.make_room(
        aliases
            .values()
            .map(|source| weights[source].parts.len())
            .sum(),
    )?;

    let tied: BTreeSet<&str> = aliases.values().copied().collect();
    for (name, source) in weights.keys().map(|name| (name, name)).chain(&aliases) {
        let tie_group = tied.contains(source).then_some(*source);
        add_weight(
            &mut builder,
            name,
            &weights[source],
            tie_group,
            ranks.model.file,
        )?;
    }
    builder.skipped = model
        .other_keys
        .iter()
        .chain(&model.module.skipped)
        .cloned()
        .collect();
    builder.caveats.extend(caveats(
        &ranks,
        &weights,
        &orphans.into_keys().collect::<Vec<_>>(),
    ));
    builder.finish(match ranks.stage {
        Stage::One => "DeepSpeed ZeRO-1",
        Stage::Two => "DeepSpeed ZeRO-2",
        Stage::Three => "DeepSpeed ZeRO-3",
    })
}

fn add_weight(
    builder: &mut Builder,
    name: &str,
    weight: &Weight,
    tie_group: Option<&str>,
    model_file: usize,
) -> Result<(), Refusal> {
    let (tensor, first) = (
        Tensor {
            name,
            shape: weight.shape,
        },
        builder.checkpoint.tensors.len(),
    );
    if weight.parts.is_empty() {
        builder.add_nothing(tensor, weight.dtype, model_file)?;
    }
    for part in &weight.parts {
        builder.add_box(tensor, &part.offset, part.file, &part.stored)?;
    }
    for added in &mut builder.checkpoint.tensors[first..] {
        added.role = weight.role;
        added.tie_group = tie_group.map(str::to_owned);
    }
    Ok(())
}

fn caveats(ranks: &Ranks, weights: &Weights, orphans: &[&str]) -> Vec<String> {
    let mut caveats =
        vec!["Only the model is read: the optimizer's own state is left out.".to_owned()];
    let is_other_float =
        |weight: &Weight| weight.dtype.is_float() && weight.dtype != Dtype::Float32;
    let uncast: Vec<&str> = weights
        .iter()
        .filter(|(_, it)| is_other_float(it))
        .map(|(name, _)| *name)
        .collect();
    if !uncast.is_empty() {
        caveats.push(format!(
            "Read in the stored dtype, which zero_to_fp32 would cast to float32: {}.",
            some_of(&uncast)
        ));
    }
    if ranks.frozen.len() > 1
        && weights
            .values()
            .any(|weight| weight.role == Role::PersistentBuffer)
    {
        caveats.push(
            "Buffers are rank 0's. Those of other ranks may rightly differ and are not compared."
                .into(),
        );
    }
    if ranks.stage != Stage::One && ranks.model.part.frozen.is_none() {
        caveats.push(
            "Frozen parameters are not listed, so any that were excluded on saving do not show."
                .into(),
        );
    }
    if !orphans.is_empty() {
        caveats.push(format!(
            "Left out, as tied to parameters that were not saved: {}.",
            some_of(orphans)
        ));
    }
    caveats
}
