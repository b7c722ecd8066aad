//! Megatron's rank files, joined from their keys and shapes alone: they come with no config.

use std::collections::BTreeMap;

use reshardcheck_core::{Detail, Refusal, row_major_strides};
use reshardcheck_models::{AxisCut, KeyAddress, KeyRule, KeyRules, Module, Share};
use serde_json::Value;

use super::rank_tensor::{Joiner, Origin};
use crate::ranks::{Held, RankSet, RankState};

const LAYERS: &str = "decoder.layers.";

pub(super) fn join_megatron(joiner: &mut Joiner<'_>) -> Result<(), Refusal> {
    let set = joiner.set;
    let rules = KeyRules::megatron();
    let first_layers = first_layers(set)?;
    let is_gated = is_gated(set);
    let experts = experts_on_a_rank(set, &rules);
    for rank in &set.ranks {
        let reader = RankReader {
            set,
            rank,
            is_gated,
            experts,
        };
        let first_layer = first_layers[&[rank.vp, rank.pp]];
        for (key, held) in &rank.tensors {
            let Some((rule, mut address)) = reader.rule_of(&rules, key, held) else {
                joiner.add(&global_name(key, first_layer), rank, held, None)?;
                continue;
            };
            address.expert = address.expert.map(|local| rank.ep * experts + local);
            let name = global_name(&rule.key_at(address), first_layer);
            match reader.in_its_own_shape(rule, held) {
                Some(held) => joiner.add(
                    &name,
                    rank,
                    &held,
                    Some(reader.origin(rule, address, &held)),
                )?,
                None => joiner.add(&name, rank, held, None)?,
            }
        }
    }
    Ok(())
}

/// A key's layer number, and what follows it.
fn layer_of(key: &str) -> Option<(u64, &str)> {
    let (number, rest) = key.strip_prefix(LAYERS)?.split_once('.')?;
    Some((number.parse::<u32>().ok()?.into(), rest))
}

fn global_name(key: &str, first_layer: u64) -> String {
    match layer_of(key) {
        Some((local, rest)) => format!("model.{LAYERS}{}.{rest}", first_layer + local),
        None => format!("model.{key}"),
    }
}

/// The first layer of each virtual and pipeline stage. Stages can be uneven, so their keys are counted.
fn first_layers(set: &RankSet) -> Result<BTreeMap<[u64; 2], u64>, Refusal> {
    let mut stages: BTreeMap<[u64; 2], u64> = BTreeMap::new();
    for rank in &set.ranks {
        let numbers = rank.tensors.keys().filter_map(|key| layer_of(key));
        stages.insert(
            [rank.vp, rank.pp],
            numbers.map(|(layer, _)| layer + 1).max().unwrap_or(0),
        );
    }
    let mut total = 0;
    for layers in stages.values_mut() {
        total += std::mem::replace(layers, total);
    }
    match set.args.get("num_layers").and_then(Value::as_u64) {
        Some(declared) if total > 0 && declared != total => Err(Detail::CoverageGap.because(
            format!("its args say {declared} layers, but the ranks hold {total}"),
        )),
        _ => Ok(stages),
    }
}

/// Whether `linear_fc1` is a gate and an up projection, which makes it twice the size of `linear_fc2`.
fn is_gated(set: &RankSet) -> bool {
    let by_size = |rank: &RankState| {
        rank.tensors.iter().find_map(|(key, first)| {
            let second_key = match key.strip_suffix(".experts.weight1") {
                Some(mlp) => format!("{mlp}.experts.weight2"),
                None => key
                    .contains("linear_fc1.weight")
                    .then(|| key.replace("_fc1", "_fc2"))?,
            };
            Some(first.stored.elements() > rank.tensors.get(&second_key)?.stored.elements())
        })
    };
    let by_args = || set.args.get("swiglu")?.as_bool();
    set.ranks
        .iter()
        .find_map(by_size)
        .or_else(by_args)
        .unwrap_or(true)
}

/// By `args`, or by the rows of a router, or else by the highest number in a key.
fn experts_on_a_rank(set: &RankSet, rules: &KeyRules) -> u64 {
    let tensors = || set.ranks.iter().flat_map(|rank| &rank.tensors);
    let router = || tensors().find(|(key, _)| key.ends_with("mlp.router.weight"));
    let declared = set.args.get("num_experts").and_then(Value::as_u64);
    let all = declared.or_else(|| router()?.1.stored.shape.first().copied());
    let numbers = || tensors().filter_map(|(key, _)| rules.matching(key).next()?.1.expert);
    match all.filter(|&all| u32::try_from(all).is_ok()) {
        Some(all) => all / set.sizes.ep,
        None => numbers().max().map_or(0, |last| last + 1),
    }
}

/// The origin of a tensor that holds the rank's share of each of `parts` equal parts of an axis.
pub(super) fn evenly_cut(
    mut origin: Origin,
    axis: Option<usize>,
    parts: u64,
    share: Share,
) -> Origin {
    let Some(axis) = axis else {
        return origin;
    };
    origin.shape[axis] = origin.shape[axis].saturating_mul(share.of);
    let len = origin.shape[axis] / parts;
    let cut = (0..parts).fold(AxisCut::new(axis), |cut, part| {
        cut.and(part * len, len, share)
    });
    origin.cuts.push(cut);
    origin
}

struct RankReader<'a> {
    set: &'a RankSet,
    rank: &'a RankState,
    is_gated: bool,
    experts: u64,
}

impl RankReader<'_> {
    /// Latent attention's down projections have two rules: the first copies them, and the last cuts them.
    fn rule_of<'r>(
        &self,
        rules: &'r KeyRules,
        key: &str,
        held: &Held,
    ) -> Option<(&'r KeyRule, KeyAddress)> {
        let (first, address) = rules.matching(key).next()?;
        let latent_width = || {
            let up = self.rank.tensors.get(&key.replace("_down_", "_up_"))?;
            up.stored.shape.last().copied()
        };
        // The whole has the rotary rows too, of which there is at least one if `args` do not say.
        let rotary_rows = self.set.args.get("qk_pos_emb_head_dim");
        let rotary_rows = rotary_rows.and_then(Value::as_u64).unwrap_or(1);
        let rows = held.stored.shape.first().copied();
        let is_cut = match first.modules {
            [Module::QueryDown] => rows < latent_width(),
            [Module::KvDown] => {
                rows < latent_width().map(|width| width.saturating_add(rotary_rows))
            }
            _ => false,
        };
        if is_cut {
            rules.matching(key).last()
        } else {
            Some((first, address))
        }
    }

    /// Legacy grouped experts get their axis of experts back. `None` if they cannot have been so made.
    fn in_its_own_shape(&self, rule: &KeyRule, held: &Held) -> Option<Held> {
        let mut held = held.clone();
        if !rule.is_reshaped {
            return Some(held);
        }
        let stored = &mut held.stored;
        let &[rows, columns] = &stored.shape[..] else {
            return None;
        };
        let is_plain = stored.strides[..] == row_major_strides(&stored.shape)[..];
        let elements = stored.elements();
        stored.shape = match rule.modules {
            [Module::ExpertDown] => vec![self.experts, rows.checked_div(self.experts)?, columns],
            _ => vec![self.experts, rows, columns.checked_div(self.experts)?],
        };
        stored.strides = row_major_strides(&stored.shape).into();
        (is_plain && stored.elements() == elements).then_some(held)
    }

    fn origin(&self, rule: &KeyRule, address: KeyAddress, held: &Held) -> Origin {
        let sizes = &self.set.sizes;
        let mut origin = Origin::copy_of(held);
        if rule.has_expert_axis() && !origin.shape.is_empty() {
            origin = evenly_cut(
                origin,
                Some(0),
                1,
                Share {
                    index: self.rank.ep,
                    of: sizes.ep,
                },
            );
        }
        let of = if rule.modules[0].is_expert() {
            sizes.etp
        } else {
            sizes.tp
        };
        let share = Share {
            index: self.rank.tp % of,
            of,
        };
        let has_halves = rule.is_cut_by_module() && rule.modules.len() == 2 && self.is_gated;
        let axis = rule.cut_axis(address.parameter, origin.shape.len());
        evenly_cut(origin, axis, if has_halves { 2 } else { 1 }, share)
    }
}
