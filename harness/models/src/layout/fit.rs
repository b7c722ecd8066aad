//! Whether a model can be stored in a convention at given sizes, and what follows from those sizes.

use std::collections::HashSet;

use crate::error::{ModelError, divides};
use crate::model::config::ModelConfig;
use crate::model::dimensions::within_limit;
use crate::model::module::{Division, Module};
use crate::model::size::Size;
use crate::naming::key_rules::KeyRules;
use crate::naming::rule::Packing;
use crate::{Arrangement, Convention, Variant};

const MOST_RANKS: u64 = 4096;
const MEGATRON_VOCABULARY_MULTIPLE: u64 = 128;
const VLLM_VOCABULARY_MULTIPLE: u64 = 64;

fn parallelisms(convention: Convention) -> &'static [&'static str] {
    match convention {
        Convention::Hf => &["dp", "tp", "ep"],
        Convention::Megatron => &["tp", "pp", "vpp", "ep", "etp"],
        Convention::Vllm => &["tp", "pp", "ep", "etp"],
        Convention::Torchtitan => &["dp"],
        Convention::Meta => &["tp"],
        Convention::Gguf => &[],
    }
}

/// The number that Megatron calls `make_vocab_size_divisible_by`.
pub(crate) fn vocabulary_multiple(arrangement: &Arrangement) -> u64 {
    arrangement
        .vocab_multiple
        .unwrap_or(MEGATRON_VOCABULARY_MULTIPLE)
}

/// The number of which the stored vocabulary is a multiple.
pub fn vocabulary_step(arrangement: &Arrangement) -> u64 {
    match arrangement.convention {
        Convention::Megatron => vocabulary_multiple(arrangement) * arrangement.tp,
        Convention::Vllm => VLLM_VOCABULARY_MULTIPLE,
        _ => 1,
    }
}

/// The rows of the embedding and of the head, over all ranks.
pub fn padded_vocabulary(config: &ModelConfig, arrangement: &Arrangement) -> u64 {
    config
        .size(Size::Vocabulary)
        .next_multiple_of(vocabulary_step(arrangement))
}

/// The number of layers on each pipeline rank.
pub fn stage_layers(config: &ModelConfig, arrangement: &Arrangement) -> Vec<u64> {
    if !arrangement.layers.is_empty() {
        return arrangement.layers.clone();
    }
    spread_layers(config.size(Size::Layers), arrangement.pp)
}

/// The layers of each stage. Only vLLM allows spare layers, which go to the stages before the last, backwards.
pub fn spread_layers(layers: u64, stages: u64) -> Vec<u64> {
    let mut counts = vec![layers / stages; stages as usize];
    let spare = (layers % stages) as usize;
    for count in counts.iter_mut().rev().skip(1).take(spare) {
        *count += 1;
    }
    counts
}

/// Fails, naming the cause, if the framework could not hold the model at these sizes.
pub fn check_fit(config: &ModelConfig, arrangement: &Arrangement) -> Result<(), ModelError> {
    let fit = Fit {
        config,
        arrangement,
    };
    fit.convention()?;
    if config.saved_rules().is_empty() {
        let is_plain =
            arrangement.tp == 1 && arrangement.ep == 1 && !arrangement.has(Variant::Stacked);
        return fit.require(is_plain, "a description with modules for tp, ep or stacked");
    }
    fit.tensor_ranks()?;
    fit.module_cuts()?;
    fit.expert_ranks()?;
    fit.stages()
}

/// Fails if the framework does not have the architecture.
pub fn check_convention(config: &ModelConfig, convention: Convention) -> Result<(), ModelError> {
    if !config.conventions().contains(&convention) {
        return Err(ModelError::NoSuchConvention {
            model_type: config.model_type(),
            convention,
            supported: config.conventions().to_vec(),
        });
    }
    if matches!(convention, Convention::Meta | Convention::Torchtitan) {
        divides(
            "the halves of a rotary head",
            2,
            "head_dim",
            config.size(Size::HeadDim),
        )?;
    }
    Ok(())
}

struct Fit<'a> {
    config: &'a ModelConfig,
    arrangement: &'a Arrangement,
}

impl Fit<'_> {
    fn require(&self, holds: bool, requirement: &'static str) -> Result<(), ModelError> {
        let convention = self.arrangement.convention;
        holds.then_some(()).ok_or(ModelError::Unmet {
            convention,
            requirement,
        })
    }

    fn divides(&self, name: &'static str, divisor: u64, size: Size) -> Result<(), ModelError> {
        divides(
            name,
            divisor,
            self.config.field_name(size),
            self.config.size(size),
        )
    }

    fn convention(&self) -> Result<(), ModelError> {
        let Self {
            config,
            arrangement,
        } = *self;
        let convention = arrangement.convention;
        check_convention(config, convention)?;
        let supported = parallelisms(convention);
        let mut ranks = 1u64;
        for (name, size) in arrangement.sizes() {
            self.require(size > 0, "parallel sizes of 1 or more")?;
            if size > 1 && !supported.contains(&name) {
                return Err(ModelError::NoSuchParallelism {
                    convention,
                    name,
                    supported,
                });
            }
            ranks = ranks.saturating_mul(if name == "etp" { 1 } else { size });
        }
        let padding = vocabulary_multiple(arrangement);
        within_limit("the product of the parallel sizes", ranks, MOST_RANKS)?;
        within_limit("vocab_multiple", padding, MOST_RANKS)?;
        let mut variants = arrangement.variants.iter();
        if let Some(&variant) = variants.find(|variant| variant.convention() != convention) {
            return Err(ModelError::ForeignVariant {
                variant,
                convention,
            });
        }
        let is_zero = arrangement.has(Variant::Zero2) || arrangement.has(Variant::Zero3);
        let is_alone = arrangement.variants.len() == 1 && arrangement.tp == 1;
        self.require(!is_zero || is_alone, "zero2 or zero3 to come with dp alone")?;
        self.require(
            arrangement.dp == 1 || arrangement.tp == 1,
            "dp or tp, not both",
        )?;
        let is_megatron = convention == Convention::Megatron;
        self.require(
            is_megatron || arrangement.vocab_multiple.is_none(),
            "no vocab_multiple",
        )?;
        self.require(padding > 0, "a vocab_multiple of 1 or more")?;
        // Llama 2 cuts its embedding by columns and its head by rows, so the two cannot be one tensor.
        self.require(
            !(arrangement.has(Variant::Llama2) && config.is_tied()),
            "a head that is not tied under llama2",
        )?;
        let rotates_keys = config.has_module(Module::KEY)
            && !config.has_module(Module::POSITIONS)
            && config.size(Size::HeadDim).is_multiple_of(2);
        self.require(
            rotates_keys || !arrangement.has(Variant::RotaryInterleaved),
            "attention with rotated keys for rotary_interleaved",
        )?;
        let width = config.size(Size::Heads) * config.size(Size::HeadDim);
        let is_square = width == config.size(Size::Hidden);
        self.require(
            convention != Convention::Meta || is_square,
            "head_dim to be hidden_size / num_attention_heads",
        )
    }

    fn tensor_ranks(&self) -> Result<(), ModelError> {
        let Self {
            config,
            arrangement,
        } = *self;
        let tp = arrangement.tp;
        self.divides("tp", tp, Size::Heads)?;
        let convention = arrangement.convention;
        let shares_heads = matches!(convention, Convention::Megatron | Convention::Vllm);
        if !(shares_heads && tp.is_multiple_of(config.size(Size::KvHeads))) {
            self.divides("tp", tp, Size::KvHeads)?;
        }
        if convention == Convention::Hf {
            return Ok(());
        }
        if (0..config.size(Size::Layers)).any(|layer| config.is_of_kind(layer, "dense")) {
            self.divides("tp", tp, Size::Intermediate)?;
        }
        let rows = |module: Module| config.rows(module);
        divides(
            "tp",
            tp,
            "the shared experts' width",
            rows(Module::SHARED_UP),
        )?;
        if convention == Convention::Megatron && config.has_module(Module::KEY) {
            divides("tp", tp, "the rows of k and v", 2 * rows(Module::KEY))?;
        }
        if convention == Convention::Megatron && !arrangement.has(Variant::Te) {
            self.divides("tp", tp, Size::QueryRank)?;
            divides(
                "tp",
                tp,
                "kv_lora_rank + qk_rope_head_dim",
                rows(Module::KV_DOWN),
            )?;
        }
        divides(
            "tp",
            tp,
            "the stored vocabulary",
            padded_vocabulary(config, arrangement),
        )
    }

    /// Checks the modules that the sizes above say nothing of, such as those of Mamba or a vision tower.
    fn module_cuts(&self) -> Result<(), ModelError> {
        let Self {
            config,
            arrangement,
        } = *self;
        let tp = arrangement.tp;
        if tp == 1 || arrangement.convention == Convention::Hf {
            return Ok(());
        }
        let mut unchecked: HashSet<Module> = HashSet::new();
        unchecked.extend(config.weights().iter().flat_map(|weight| &weight.modules));
        for rule in &KeyRules::of(config, arrangement.convention).rules {
            if !rule.variant.is_none_or(|variant| arrangement.has(variant)) || rule.is_expert() {
                continue;
            }
            for &module in rule.modules.iter().filter(|it| unchecked.remove(it)) {
                let sized = config.module(module);
                let length = match rule.division {
                    Division::Copied => continue,
                    Division::Rows => sized.heads.unwrap_or(sized.rows()),
                    Division::Columns => sized.shape.get(1).copied().unwrap_or(0),
                };
                let is_shared = sized.copies_heads && tp.is_multiple_of(length);
                let is_one_run = rule.packing == Packing::JoinedAsOne;
                if !(module.is_vocabulary() || is_shared || is_one_run) {
                    divides("tp", tp, &format!("what ranks share of {module}"), length)?;
                }
            }
        }
        Ok(())
    }

    fn expert_ranks(&self) -> Result<(), ModelError> {
        let Arrangement {
            convention,
            tp,
            ep,
            etp,
            ..
        } = *self.arrangement;
        if self.config.size(Size::Experts) == 0 {
            return self.require(ep == 1, "a model with experts for ep");
        }
        self.divides("ep", ep, Size::Experts)?;
        self.divides("etp", etp, Size::ExpertWidth)?;
        if convention == Convention::Megatron {
            return divides("etp", etp, "tp", tp);
        }
        self.require(ep == 1 || ep == tp, "ep to be 1 or the same as tp")?;
        self.require(etp == self.arrangement.usual_etp(), "etp to be tp / ep")
    }

    fn stages(&self) -> Result<(), ModelError> {
        let Self {
            config,
            arrangement,
        } = *self;
        if arrangement.pp == 1 && arrangement.vpp == 1 && arrangement.layers.is_empty() {
            return Ok(());
        }
        let names = config.description().names.get(&arrangement.convention);
        let writes_stages = names.and_then(|names| names.writes_stages) != Some(false);
        self.require(writes_stages, "a pp of 1 for a case of this architecture")?;
        let is_megatron = arrangement.convention == Convention::Megatron;
        if is_megatron && arrangement.layers.is_empty() {
            self.divides("pp", arrangement.pp, Size::Layers)?;
        }
        let counts = stage_layers(config, arrangement);
        let total = counts.iter().copied().fold(0, u64::saturating_add);
        self.require(
            counts.len() as u64 == arrangement.pp && total == config.size(Size::Layers),
            "a count in layers for each of the pp stages, which add up to the model's layers",
        )?;
        self.require(!counts.contains(&0), "a layer for each of the pp stages")?;
        self.require(
            arrangement.vpp == 1 || arrangement.pp > 1,
            "pp above 1 for vpp",
        )?;
        for &count in &counts {
            divides("vpp", arrangement.vpp, "the layers of a stage", count)?;
        }
        let middle = counts.get(1..counts.len() - 1).unwrap_or_default();
        let is_level = middle.iter().all(|&count| count == middle[0]);
        self.require(
            !is_megatron || is_level,
            "as many layers on each stage between the first and the last",
        )
    }
}
