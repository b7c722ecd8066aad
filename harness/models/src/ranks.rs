//! The tensors in each rank's file.

use std::collections::HashSet;
use std::ops::Range;

use reshardcheck_format::{Arrangement, Convention, Variant};

use crate::block::Block;
use crate::config::ModelConfig;
use crate::conventions::KeyRules;
use crate::cut::{AxisCut, Share, Slice, Slices};
use crate::error::ModelError;
use crate::fit::{check_fit, padded_vocabulary, stage_layers};
use crate::module::{Division, Module, Parameter, Scope};
use crate::rule::{Address, KeyRule};
use crate::size::Size;
use crate::whole::WholeTensor;

#[derive(Clone, Debug)]
pub struct RankFile {
    pub rank: u64,
    pub place: RankPlace,
    pub tensors: Vec<RankTensor>,
}

/// A rank's index along each kind of parallelism.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RankPlace {
    pub tp: u64,
    pub pp: u64,
    pub ep: u64,
    pub etp: u64,
    pub dp: u64,
}

#[derive(Clone, Debug)]
pub struct RankTensor {
    /// The framework's key. That of a virtual stage begins with its entry: `model0.` and so on.
    pub key: String,
    pub virtual_stage: u64,
    pub shape: Vec<u64>,
    /// Of the tensor that all ranks' parts make together.
    pub whole_shape: Vec<u64>,
    pub slices: Vec<Slice>,
    /// The shape that `slices` and `blocks` index. It is `shape`, unless the convention reshapes.
    pub indexed_shape: Vec<u64>,
    /// None if it is empty, or all padding.
    pub blocks: Vec<Block>,
    /// The first weight in the whole tensor.
    pub weight: usize,
}

/// Every rank's file. ZeRO's flat buffers follow no convention, and are not laid out here.
pub fn arrange(
    config: &ModelConfig,
    arrangement: &Arrangement,
) -> Result<Vec<RankFile>, ModelError> {
    check_fit(config, arrangement)?;
    let convention = arrangement.convention;
    if arrangement.has(Variant::Zero2) || arrangement.has(Variant::Zero3) {
        let requirement = "flat buffers, not rank files, under ZeRO";
        return Err(ModelError::Unmet {
            convention,
            requirement,
        });
    }
    let rules = KeyRules::of(config, convention);
    let mut files = Vec::new();
    for (rank, place) in (0..).zip(places(config, arrangement)) {
        let writer = RankWriter {
            config,
            arrangement,
            rules: &rules,
            place,
        };
        let mut tensors = Vec::new();
        for virtual_stage in 0..arrangement.vpp {
            tensors.extend(writer.stage(virtual_stage));
        }
        files.push(RankFile {
            rank,
            place,
            tensors,
        });
    }
    let tensors = files.iter().flat_map(|file| &file.tensors);
    let placed: HashSet<usize> = tensors
        .flat_map(|tensor| &tensor.blocks)
        .map(|block| block.weight)
        .collect();
    match (0..config.weights().len()).find(|weight| !placed.contains(weight)) {
        Some(weight) => Err(ModelError::Unplaced {
            convention,
            weight: config.weights()[weight].name.clone(),
        }),
        None => Ok(files),
    }
}

pub fn world_size(config: &ModelConfig, arrangement: &Arrangement) -> u64 {
    places(config, arrangement).len() as u64
}

/// The experts' ranks are laid over those of the dense layers, so that with `etp` below `tp` they form no grid.
fn places(config: &ModelConfig, arrangement: &Arrangement) -> Vec<RankPlace> {
    let Arrangement { tp, ep, dp, .. } = *arrangement;
    let etp = if config.size(Size::Experts) > 0 {
        arrangement.etp
    } else {
        tp
    };
    let mut in_stage = tp;
    while !in_stage.is_multiple_of(etp * ep) {
        in_stage += tp;
    }
    let place = |rank: u64| RankPlace {
        tp: rank % tp,
        etp: rank % etp,
        ep: rank / etp % ep,
        dp: rank / in_stage % dp,
        pp: rank / in_stage / dp,
    };
    (0..in_stage * dp * arrangement.pp).map(place).collect()
}

/// A tensor-parallel rank's cut of a whole tensor of this shape. `None` if it holds a copy.
pub fn tensor_parallel_cut(
    config: &ModelConfig,
    rule: &KeyRule,
    parameter: Parameter,
    shape: &[u64],
    share: Share,
) -> Option<AxisCut> {
    let axis = rule.cut_axis(parameter, shape.len())?;
    if !rule.is_cut_by_module() || rule.modules.len() == 1 {
        return Some(AxisCut::chunk(axis, shape[axis], share));
    }
    let mut cut = AxisCut::new(axis);
    let mut start = 0;
    for &module in rule
        .modules
        .iter()
        .filter(|&&module| config.has_module(module))
    {
        // Ranks that outnumber the KV heads hold copies of whole heads.
        let of = match module {
            Module::Key | Module::Value => share.of.min(config.size(Size::KvHeads)),
            _ => share.of,
        };
        let index = share.index * of / share.of;
        let rows = module.rows(config.sizes());
        cut = cut.and(start, rows, Share { index, of });
        start += rows;
    }
    Some(cut)
}

struct RankWriter<'a> {
    config: &'a ModelConfig,
    arrangement: &'a Arrangement,
    rules: &'a KeyRules,
    place: RankPlace,
}

impl RankWriter<'_> {
    fn layers(&self, virtual_stage: u64) -> Range<u64> {
        let counts = stage_layers(self.config, self.arrangement);
        let in_chunk = |count: &u64| count / self.arrangement.vpp;
        let pp = self.place.pp as usize;
        let round: u64 = counts.iter().map(in_chunk).sum();
        let first = virtual_stage * round + counts[..pp].iter().map(in_chunk).sum::<u64>();
        first..first + in_chunk(&counts[pp])
    }

    fn experts(&self) -> Range<u64> {
        let each = self.config.size(Size::Experts) / self.arrangement.ep;
        self.place.ep * each..(self.place.ep + 1) * each
    }

    /// Whether the rank has a tensor for the embedding or the head. Of a tied pair it may have only one.
    fn keeps(&self, module: Module) -> bool {
        let Arrangement {
            convention, pp, dp, ..
        } = *self.arrangement;
        match (convention, module) {
            _ if !self.config.is_tied() => true,
            (Convention::Hf, Module::Head) => dp > 1,
            (Convention::Megatron, Module::Head) => pp > 1,
            (Convention::Vllm, Module::Embedding) => pp > 1,
            _ => true,
        }
    }

    /// The rules that write one layer, or with no layer the tensors of one end of the model.
    fn rules_for(&self, layer: Option<u64>, is_wanted: impl Fn(Module) -> bool) -> Vec<&KeyRule> {
        let is_there = |module: Module| {
            let expert = module.is_expert().then_some(0);
            let address = Address {
                layer,
                expert,
                ..Address::TOP
            };
            self.config.weight_of(module, address).is_some()
        };
        let mut written = Vec::new();
        let mut chosen = Vec::new();
        for rule in &self.rules.rules {
            let is_open = |&module: &Module| {
                is_wanted(module) && is_there(module) && !written.contains(&module)
            };
            if rule
                .variant
                .is_none_or(|variant| self.arrangement.has(variant))
                && rule.beside.is_none_or(is_there)
                && rule.modules.iter().any(is_open)
            {
                written.extend(rule.modules);
                chosen.push(rule);
            }
        }
        chosen
    }

    fn stage(&self, virtual_stage: u64) -> Vec<RankTensor> {
        let layers = self.layers(virtual_stage);
        let at_end = |scope: Scope| {
            self.rules_for(None, |module| module.scope() == scope && self.keeps(module))
        };
        let mut entries: Vec<(&KeyRule, Option<u64>)> = Vec::new();
        if layers.start == 0 {
            entries.extend(
                at_end(Scope::BeforeLayers)
                    .into_iter()
                    .map(|rule| (rule, None)),
            );
        }
        for layer in layers.clone().map(Some) {
            entries.extend(
                self.rules_for(layer, |_| true)
                    .into_iter()
                    .map(|rule| (rule, layer)),
            );
        }
        if layers.end == self.config.size(Size::Layers) {
            entries.extend(
                at_end(Scope::AfterLayers)
                    .into_iter()
                    .map(|rule| (rule, None)),
            );
        }
        let mut tensors = Vec::new();
        for (rule, layer) in entries {
            for address in self.addresses(rule, layer) {
                tensors.extend(self.tensor(rule, address, virtual_stage));
            }
        }
        tensors
    }

    fn addresses(&self, rule: &KeyRule, layer: Option<u64>) -> Vec<Address> {
        let experts = match rule.modules[0].is_expert() && !rule.has_expert_axis() {
            true => self.experts().map(Some).collect(),
            false => vec![None],
        };
        let mut addresses = Vec::new();
        for expert in experts {
            let parameters = Parameter::BOTH
                .into_iter()
                .filter(|&parameter| rule.can_hold(parameter));
            addresses.extend(parameters.map(|parameter| Address {
                layer,
                expert,
                parameter,
            }));
        }
        addresses
    }

    fn key(&self, rule: &KeyRule, mut address: Address, virtual_stage: u64) -> String {
        if self.arrangement.convention == Convention::Megatron {
            address.layer = address
                .layer
                .map(|layer| layer - self.layers(virtual_stage).start);
            address.expert = address.expert.map(|expert| expert - self.experts().start);
        }
        match self.arrangement.vpp {
            1 => rule.key_at(address),
            _ => format!("model{virtual_stage}.{}", rule.key_at(address)),
        }
    }

    fn cuts(&self, rule: &KeyRule, parameter: Parameter, shape: &[u64]) -> Vec<AxisCut> {
        let Self {
            arrangement, place, ..
        } = *self;
        let share = |index, of| Share { index, of };
        if arrangement.dp > 1 && rule.modules != [Module::RouterBias] {
            return vec![AxisCut::chunk(0, shape[0], share(place.dp, arrangement.dp))];
        }
        let mut cuts = Vec::new();
        if rule.has_expert_axis() {
            cuts.push(AxisCut::chunk(0, shape[0], share(place.ep, arrangement.ep)));
        }
        let share = match rule.modules[0].is_expert() {
            true => share(place.etp, arrangement.etp),
            false => share(place.tp, arrangement.tp),
        };
        cuts.extend(match arrangement.convention {
            // transformers cuts a fused tensor as one block.
            Convention::Hf => (rule.cut_axis(parameter, shape.len()))
                .map(|axis| AxisCut::chunk(axis, shape[axis], share)),
            _ => tensor_parallel_cut(self.config, rule, parameter, shape, share),
        });
        cuts
    }

    /// `None` for a bias that the model lacks.
    fn tensor(&self, rule: &KeyRule, address: Address, virtual_stage: u64) -> Option<RankTensor> {
        let Self {
            config,
            arrangement,
            ..
        } = *self;
        let mut whole = WholeTensor::new(config, rule, address, self.rules.pairs_rotary_rows)?;
        if rule.modules[0].is_vocabulary() {
            whole.shape[0] = padded_vocabulary(config, arrangement);
        }
        let key = self.key(rule, address, virtual_stage);
        let Slices { shape, slices } = Slices::of(
            &whole.shape,
            &self.cuts(rule, address.parameter, &whole.shape),
        );
        Some(RankTensor {
            key,
            virtual_stage,
            shape: stored_shape(rule, &shape),
            indexed_shape: shape,
            blocks: blocks_in(&whole, &slices),
            weight: whole.blocks[0].weight,
            whole_shape: whole.shape,
            slices,
        })
    }
}

/// Megatron's legacy grouped experts are stored as a matrix that keeps the hidden axis.
fn stored_shape(rule: &KeyRule, shape: &[u64]) -> Vec<u64> {
    match (shape, rule.division) {
        (&[experts, hidden, rows], Division::Rows) if rule.is_reshaped => {
            vec![hidden, experts * rows]
        }
        (&[experts, columns, hidden], _) if rule.is_reshaped => vec![experts * columns, hidden],
        _ => shape.to_vec(),
    }
}

fn blocks_in(whole: &WholeTensor, slices: &[Slice]) -> Vec<Block> {
    let mut blocks = Vec::new();
    for slice in slices {
        for mut block in whole.blocks_within(&slice.region) {
            for (at, corner) in block.at.iter_mut().zip(&slice.at) {
                *at += corner;
            }
            blocks.push(block);
        }
    }
    blocks
}
