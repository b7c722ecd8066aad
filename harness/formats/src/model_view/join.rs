//! Joins the files of ranks into whole tensors, under the convention's own names.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::{Detail, Refusal};
use reshardcheck_models::{
    Arrangement, AxisCut, BLOCK_SCALE_SUFFIX, Convention, KeyRules, ModelConfig, Module, Share,
    WholeTensor, tensor_parallel_cut,
};
use reshardcheck_support::text::quoted;

use super::megatron_ranks::{evenly_cut, join_megatron};
use super::rank_tensor::{Joiner, Origin};
use crate::builder::Builder;
use crate::ranks::{Held, RankSet, RankState};

/// Also records the sizes, of which vLLM's `ep` shows only in the shapes.
pub(crate) fn join_ranks(set: &RankSet, builder: &mut Builder) -> Result<(), Refusal> {
    check_ranks_alike(set, builder)?;
    builder.opened.sizes = Some(Arrangement {
        layers: layers_by_stage(set),
        ..set.sizes.clone()
    });
    let mut joiner = Joiner {
        set,
        builder,
        left_apart: None,
    };
    match set.convention {
        Convention::Megatron => join_megatron(&mut joiner)?,
        Convention::Vllm => join_vllm(&mut joiner)?,
        _ => join_meta(&mut joiner)?,
    }
    if let Some(name) = joiner.left_apart {
        let why = match set.convention {
            Convention::Vllm => {
                "The config.json of a known architecture must account for a tensor to join it"
            }
            _ => "No rule says how some tensors are cut",
        };
        let name = quoted(&name);
        builder.caveats.push(format!(
            "{why}, so each rank's part of those, such as {name}, is listed alone."
        ));
    }
    Ok(())
}

/// How many layers each pipeline rank holds, if there are several. A key's first number is its layer,
/// unless the key is of a vision tower or a prediction layer.
fn layers_by_stage(set: &RankSet) -> Vec<u64> {
    let mut stages: BTreeMap<u64, BTreeSet<[u64; 2]>> = BTreeMap::new();
    for rank in set.ranks.iter().filter(|_| set.sizes.pp > 1) {
        let layer = |key: &String| {
            let is_decoder = !key.starts_with("vis") && !key.contains("mtp.");
            let number = key.split('.').find_map(|part| part.parse().ok());
            Some([rank.vp, number.filter(|_| is_decoder)?])
        };
        stages
            .entry(rank.pp)
            .or_default()
            .extend(rank.tensors.keys().filter_map(layer));
    }
    stages.values().map(|layers| layers.len() as u64).collect()
}

/// These frameworks cut evenly, so the ranks of a stage have the same keys and shapes.
fn check_ranks_alike(set: &RankSet, builder: &Builder) -> Result<(), Refusal> {
    let mut first_of_stage: BTreeMap<[u64; 2], &RankState> = BTreeMap::new();
    for rank in &set.ranks {
        let first = *first_of_stage.entry([rank.pp, rank.vp]).or_insert(rank);
        for (one, other) in [(first, rank), (rank, first)] {
            for (key, held) in &one.tensors {
                let shape = &held.stored.shape;
                let fault = match other.tensors.get(key) {
                    None => Detail::PayloadKeyMissing.because(format!(
                        "the rank at tp {}, pp {}, ep {} lacks this tensor",
                        other.tp, other.pp, other.ep
                    )),
                    Some(twin) if twin.stored.shape != *shape => Detail::PayloadShapeMismatch
                        .because(format!(
                            "it is {shape:?} here, but {:?} in {}",
                            twin.stored.shape,
                            quoted(&builder.file(twin.file).name)
                        )),
                    Some(_) => continue,
                };
                return Err(builder.blame(held.file, key, fault));
            }
        }
    }
    Ok(())
}

fn join_meta(joiner: &mut Joiner<'_>) -> Result<(), Refusal> {
    let set = joiner.set;
    let rules = KeyRules::meta();
    for rank in &set.ranks {
        let share = Share {
            index: rank.tp,
            of: set.sizes.tp,
        };
        let hidden = rank
            .tensors
            .get("norm.weight")
            .and_then(|norm| norm.stored.shape.first().copied());
        let hidden = hidden.or_else(|| set.args.get("dim")?.as_u64());
        for (key, held) in &rank.tensors {
            let shape = &held.stored.shape;
            let origin = rules.matching(key).last().map(|(rule, address)| {
                // Llama 2 cuts the embedding by columns, and later releases by rows.
                let axis = match rule.modules[..] {
                    [Module::EMBEDDING]
                        if shape.len() == 2 && hidden.is_some_and(|all| all != shape[1]) =>
                    {
                        Some(1)
                    }
                    _ => rule.cut_axis(address.parameter, shape.len()),
                };
                evenly_cut(Origin::copy_of(held), axis, &[1], share)
            });
            joiner.add(key, rank, held, origin)?;
        }
    }
    Ok(())
}

fn join_vllm(joiner: &mut Joiner<'_>) -> Result<(), Refusal> {
    let set = joiner.set;
    let config = set
        .config
        .as_ref()
        .and_then(|json| ModelConfig::parse(json).ok());
    let rules = config
        .as_ref()
        .map(|config| KeyRules::of(config, Convention::Vllm));
    for rank in &set.ranks {
        let share = Share {
            index: rank.tp,
            of: set.sizes.tp,
        };
        for (key, held) in &rank.tensors {
            let known = config.as_ref().zip(rules.as_ref());
            let found = known.and_then(|(config, rules)| {
                let origin_of = |key: &str, held: &Held| {
                    vllm_origin(config, rules, key, held, share, set.is_sglangs)
                };
                origin_of(key, held).or_else(|| {
                    let matrix_key = key.strip_suffix(BLOCK_SCALE_SUFFIX)?;
                    let matrix = rank.tensors.get(matrix_key)?;
                    origin_of(matrix_key, matrix)?
                        .into_scales(&matrix.stored.shape, &held.stored.shape)
                })
            });
            if found.as_ref().is_some_and(|found| found.is_filler) {
                continue;
            }
            if let (Some(found), Some(sizes)) = (&found, &mut joiner.builder.opened.sizes)
                && found.has_whole_experts
            {
                sizes.ep = sizes.tp;
            }
            joiner.add(key, rank, held, found.map(|found| found.origin))?;
        }
    }
    Ok(())
}

struct VllmOrigin {
    origin: Origin,
    has_whole_experts: bool,
    /// Whether the rank's tensor only has zeros in place of what the first rank holds.
    is_filler: bool,
}

impl VllmOrigin {
    /// Returns the origin of a matrix's block scales, given the shapes in which one rank has the two.
    fn into_scales(self, matrix: &[u64], scales: &[u64]) -> Option<Self> {
        let divided = |shape: &[u64], divisors: &[u64]| -> Option<Vec<u64>> {
            let exactly =
                |(len, by): (&u64, &u64)| len.checked_div(*by).filter(|_| len.is_multiple_of(*by));
            shape.iter().zip(divisors).map(exactly).collect()
        };
        let block = divided(matrix, scales).filter(|_| matrix.len() == scales.len())?;
        let cuts = self.origin.cuts.iter().map(|cut| cut.in_blocks(&block));
        let origin = Origin {
            shape: divided(&self.origin.shape, &block)?,
            cuts: cuts.collect::<Option<_>>()?,
        };
        Some(Self { origin, ..self })
    }
}

fn vllm_origin(
    config: &ModelConfig,
    rules: &KeyRules,
    key: &str,
    held: &Held,
    share: Share,
    is_sglangs: bool,
) -> Option<VllmOrigin> {
    let (rule, address, mut shape) = rules.matching(key).find_map(|(rule, address)| {
        let whole = WholeTensor::new(config, rule, address, false)?;
        Some((rule, address, whole.shape))
    })?;
    let &rows = held.stored.shape.first()?;
    if rule.modules[0].is_vocabulary() {
        shape[0] = rows.checked_mul(share.of)?;
    }
    let has_whole_experts = rule.has_expert_axis() && rows < shape[0];
    let cut = match has_whole_experts {
        true => Some(AxisCut::chunk(0, shape[0], share)),
        // SGLang gives a rank its share of each, also in Phi-3, where vLLM cuts the two as one.
        false
            if is_sglangs
                && rule.modules == [Module::GATE, Module::UP]
                && config.model_type() == "phi3" =>
        {
            let half = shape[0] / 2;
            Some(AxisCut::chunk(0, half, share).and(half, half, share))
        }
        false => tensor_parallel_cut(config, rule, address.parameter, &shape, share),
    };
    let origin = Origin {
        shape,
        cuts: cut.into_iter().collect(),
    };
    Some(VllmOrigin {
        origin,
        has_whole_experts,
        is_filler: rule.is_zero_after_first_rank(address.parameter)
            && !has_whole_experts
            && share.index > 0,
    })
}
