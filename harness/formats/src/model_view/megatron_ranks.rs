//! Megatron's rank files, joined from their keys and shapes alone: they come with no config.

use std::collections::BTreeMap;

use reshardcheck_core::{Detail, Refusal, row_major_strides};
use reshardcheck_models::{AxisCut, KeyAddress, KeyRule, KeyRules, Module, Share};
use serde_json::Value;

use super::rank_tensor::{Joiner, Origin};
use crate::ranks::{Held, RankSet, RankState};

const LAYERS: &str = "decoder.layers.";

/// A vision-language model holds its language model under this prefix.
const LANGUAGE_MODEL: &str = "language_model.";

/// Megatron Bridge holds transformers' own vision towers under these prefixes, whole on every rank.
const COPIED_TOWERS: [&str; 3] = [
    "visual.",
    "vision_tower.",
    "multi_modal_projector.mm_soft_embed_norm.",
];

/// Gemma 3's projector is the one tensor outside the language model that Megatron Bridge cuts, by rows.
const GEMMA_PROJECTOR: &str = "multi_modal_projector.proj.weight";

pub(super) fn join_megatron(joiner: &mut Joiner<'_>) -> Result<(), Refusal> {
    let set = joiner.set;
    let rules = KeyRules::megatron();
    let first_layers = first_layers(set)?;
    let is_gated = is_gated(set);
    let experts = experts_on_a_rank(set, rules);
    for rank in &set.ranks {
        let reader = RankReader {
            set,
            rank,
            is_gated,
            experts,
        };
        let first_layer = first_layers[&[rank.vp, rank.pp]];
        for (key, held) in &rank.tensors {
            let Some((rule, mut address)) = reader.rule_of(rules, key, held) else {
                let origin = reader.tower_origin(key, held);
                joiner.add(&global_name(key, first_layer), rank, held, origin)?;
                continue;
            };
            address.expert = address.expert.map(|local| rank.ep * experts + local);
            let name = global_name(&rule.key_at(address), first_layer);
            match reader.in_its_own_shape(rule, held) {
                Some(held) => {
                    joiner.add(&name, rank, &held, reader.origin(key, rule, address, &held))?
                }
                None => joiner.add(&name, rank, held, None)?,
            }
        }
    }
    Ok(())
}

/// A key's layer number, and what follows it.
fn layer_of(key: &str) -> Option<(u64, &str)> {
    let key = key.strip_prefix(LANGUAGE_MODEL).unwrap_or(key);
    let (number, rest) = key.strip_prefix(LAYERS)?.split_once('.')?;
    Some((number.parse::<u32>().ok()?.into(), rest))
}

fn global_name(key: &str, first_layer: u64) -> String {
    let prefix = if key.starts_with(LANGUAGE_MODEL) {
        LANGUAGE_MODEL
    } else {
        ""
    };
    match layer_of(key) {
        Some((local, rest)) => format!("model.{prefix}{LAYERS}{}.{rest}", first_layer + local),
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
        let mut in_decoder = rank
            .tensors
            .iter()
            .filter(|(key, _)| layer_of(key).is_some());
        in_decoder.find_map(|(key, first)| {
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

/// The number of experts that each rank holds: by `args`, or by the rows of a router, or else by the highest number in a key.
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

/// The origin of a tensor that holds the rank's share of each part of an axis. `parts` gives the proportions
/// of their lengths.
pub(super) fn evenly_cut(
    mut origin: Origin,
    axis: Option<usize>,
    parts: &[u64],
    share: Share,
) -> Origin {
    let Some(axis) = axis else {
        return origin;
    };
    origin.shape[axis] = origin.shape[axis].saturating_mul(share.of);
    let unit = origin.shape[axis] / parts.iter().sum::<u64>().max(1);
    let mut cut = AxisCut::new(axis);
    let mut start = 0;
    for part in parts {
        cut = cut.and(start, part * unit, share);
        start += part * unit;
    }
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
        let is_cut = match first.modules[..] {
            [Module::QUERY_DOWN] => rows < latent_width(),
            [Module::KV_DOWN] => {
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
        stored.shape = match rule.modules[..] {
            [Module::EXPERT_DOWN] => vec![self.experts, rows.checked_div(self.experts)?, columns],
            _ => vec![self.experts, rows, columns.checked_div(self.experts)?],
        };
        stored.strides = row_major_strides(&stored.shape).into();
        (is_plain && stored.elements() == elements).then_some(held)
    }

    fn tower_origin(&self, key: &str, held: &Held) -> Option<Origin> {
        let copy = Origin::copy_of(held);
        if key == GEMMA_PROJECTOR && !copy.shape.is_empty() {
            let share = Share {
                index: self.rank.tp,
                of: self.set.sizes.tp,
            };
            return Some(evenly_cut(copy, Some(0), &[1], share));
        }
        let mut prefixes = COPIED_TOWERS.iter();
        prefixes.any(|it| key.starts_with(it)).then_some(copy)
    }

    /// The proportions of the modules that a rank has a share of each of, or `None` if they cannot be told.
    fn parts(&self, key: &str, rule: &KeyRule) -> Option<Vec<u64>> {
        let tensors = &self.rank.tensors;
        let shape = |key: &str| Some(&tensors.get(key)?.stored.shape);
        match rule.modules.len() {
            _ if !rule.is_cut_by_module() => Some(vec![1]),
            1 => Some(vec![1]),
            2 if key.starts_with("vision_model.") => {
                let (mlp, _) = key.split_once("linear_fc1.")?;
                let rows = shape(&format!("{mlp}linear_fc1.weight"))?.first()?;
                let is_gated = rows > shape(&format!("{mlp}linear_fc2.weight"))?.last()?;
                Some(vec![1; 1 + usize::from(is_gated)])
            }
            2 => Some(vec![1; 1 + usize::from(self.is_gated)]),
            _ => {
                // Mamba and linear attention fuse parts of three widths, which the mixer's other tensors give.
                let (mixer, _) = key
                    .split_once("in_proj.")
                    .or_else(|| key.split_once("conv1d"))?;
                let own = |name: &str| shape(&format!("{mixer}{name}"));
                let heads = *own("A_log")?.first()?;
                let inner = *own("out_proj.weight")?.last()?;
                let convolved = own("conv1d.weight").or_else(|| own("conv1d_weight"))?;
                let state = convolved.first()?.checked_sub(inner)? / 2;
                let parts = match rule.modules[0].role() {
                    "mamba.z" => vec![inner, inner, state, state, heads],
                    "mamba.conv_x" => vec![inner, state, state],
                    "linear_attention.query" => vec![state, state, inner, inner, heads, heads],
                    _ => vec![state, state, inner],
                };
                let rows = parts.iter().copied().fold(0, u64::saturating_add);
                (shape(key)?.first() == Some(&rows)).then_some(parts)
            }
        }
    }

    fn origin(
        &self,
        key: &str,
        rule: &KeyRule,
        address: KeyAddress,
        held: &Held,
    ) -> Option<Origin> {
        let sizes = &self.set.sizes;
        let mut origin = Origin::copy_of(held);
        if rule.has_expert_axis() && !origin.shape.is_empty() {
            origin = evenly_cut(
                origin,
                Some(0),
                &[1],
                Share {
                    index: self.rank.ep,
                    of: sizes.ep,
                },
            );
        }
        let of = if rule.is_expert() {
            sizes.etp
        } else {
            sizes.tp
        };
        let share = Share {
            index: self.rank.tp % of,
            of,
        };
        let axis = rule.cut_axis(address.parameter, origin.shape.len());
        Some(evenly_cut(origin, axis, &self.parts(key, rule)?, share))
    }
}
