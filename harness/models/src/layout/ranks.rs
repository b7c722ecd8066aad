//! Works out the tensors in each rank's file.

use std::collections::HashSet;
use std::ops::Range;

use reshardcheck_core::element_count;

use crate::block_scales::scale_tensors;
use crate::error::ModelError;
use crate::layout::block::Block;
use crate::layout::cut::{AxisCut, Share, Slice, Slices};
use crate::layout::fit::{check_fit, padded_vocabulary, stage_layers};
use crate::layout::rank_file::{RankFile, RankPlace, RankTensor, places};
use crate::layout::whole::{WholeTensor, tensor_parallel_cut};
use crate::model::config::ModelConfig;
use crate::model::dimensions::within_limit;
use crate::model::module::{Division, Module, Parameter, Scope};
use crate::model::size::Size;
use crate::naming::key_pattern::KeyAddress;
use crate::naming::key_rules::KeyRules;
use crate::naming::rule::{KeyRule, Packing};
use crate::{Arrangement, Convention, Variant};

/// The elements in a gibibyte of float32 weights.
const MOST_ELEMENTS: u64 = 1 << 28;

/// Every rank's file. ZeRO's flat buffers follow no convention, and are not laid out here.
pub fn arrange(
    config: &ModelConfig,
    arrangement: &Arrangement,
) -> Result<Vec<RankFile>, ModelError> {
    check_fit(config, arrangement)?;
    let convention = arrangement.convention;
    if let Some(requirement) = unmet_for_writing(config, arrangement) {
        return Err(ModelError::Unmet {
            convention,
            requirement,
        });
    }
    let mut rules = match arrangement.has(Variant::Hybrid) {
        true => KeyRules::hybrid_megatron(config),
        false => KeyRules::of(config, convention),
    };
    rules.pairs_rotary_rows |= arrangement.has(Variant::RotaryInterleaved);
    let mut files = Vec::new();
    for (rank, place) in (0..).zip(places(config, arrangement)) {
        let writer = RankWriter {
            config,
            arrangement,
            rules: &rules,
            place,
        };
        let mut tensors = writer.plain_tensors();
        for virtual_stage in 0..arrangement.vpp {
            tensors.extend(writer.stage(virtual_stage));
        }
        let mut keys = HashSet::new();
        if let Some(twin) = tensors.iter().find(|tensor| !keys.insert(&tensor.key)) {
            let weight = config.weights()[twin.weight].name.clone();
            return Err(ModelError::Unplaced { convention, weight });
        }
        let requirement = "cuts between the blocks that share a scale";
        let scales = scale_tensors(config, &tensors);
        tensors.extend(scales.ok_or(ModelError::Unmet {
            convention,
            requirement,
        })?);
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

/// What an arrangement that the framework can hold still lacks for its files to be laid out here.
fn unmet_for_writing(config: &ModelConfig, arrangement: &Arrangement) -> Option<&'static str> {
    let convention = arrangement.convention;
    if arrangement.has(Variant::Zero2) || arrangement.has(Variant::Zero3) {
        Some("flat buffers, not rank files, under ZeRO")
    } else if config.prediction_layers() > 0
        && !matches!(convention, Convention::Hf | Convention::Megatron)
    {
        Some("a model without prediction layers")
    } else {
        None
    }
}

impl ModelConfig {
    /// Fails unless a case can hold the model at its own sizes, with these arrangements as its sides.
    pub fn check_writable(&self, sides: [&Arrangement; 2]) -> Result<(), ModelError> {
        let what = "the number of elements in a model that keeps its sizes";
        within_limit(what, self.elements(), MOST_ELEMENTS)?;
        self.check_named(sides)
    }

    /// Counts the elements of all the weights.
    pub fn elements(&self) -> u64 {
        let shapes = self.weights().iter().map(|weight| &weight.shape);
        let elements = shapes.map(|shape| element_count(shape).unwrap_or(u64::MAX));
        elements.fold(0, u64::saturating_add)
    }

    /// Fails if a side has no name for a module, as can happen with a user's description.
    pub fn check_named(&self, sides: [&Arrangement; 2]) -> Result<(), ModelError> {
        // Only another convention can lack a name for a module.
        let mut foreign = sides
            .into_iter()
            .filter(|it| it.convention != Convention::Hf);
        foreign.try_for_each(|side| arrange(self, side).map(drop))
    }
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
            (Convention::Hf, Module::HEAD) => dp > 1,
            (Convention::Megatron, Module::HEAD) => pp > 1,
            (Convention::Vllm, Module::EMBEDDING) => pp > 1,
            _ => true,
        }
    }

    /// The tensors of a model that is known only as a list of them. FSDP cuts the rows of each parameter.
    fn plain_tensors(&self) -> Vec<RankTensor> {
        let share = Share {
            index: self.place.dp,
            of: self.arrangement.dp,
        };
        let mut tensors = Vec::new();
        for (index, weight) in self.config.weights().iter().enumerate() {
            if !weight.modules.is_empty() {
                continue;
            }
            let rows = weight.shape.first().filter(|_| !weight.is_buffer());
            let cut = rows.map(|&rows| AxisCut::chunk(0, rows, share));
            let whole = WholeTensor::of_weight(index, &weight.shape);
            tensors.push(rank_tensor(weight.name.clone(), whole, cut.as_slice()));
        }
        tensors
    }

    /// The rules that write the modules which `is_wanted` accepts, at one layer or outside the layers.
    fn rules_for(&self, layer: Option<u64>, is_wanted: impl Fn(&KeyRule) -> bool) -> Vec<&KeyRule> {
        let mut written = HashSet::new();
        let mut chosen = Vec::new();
        for rule in self.rules.rules.iter().filter(|rule| is_wanted(rule)) {
            let address = KeyAddress {
                layer: layer.or(rule.is_numbered.then_some(0)),
                expert: rule.is_expert().then_some(0),
                ..KeyAddress::TOP
            };
            let is_there = |module: Module| self.config.weight_of(module, address).is_some();
            let is_open = |&module: &Module| is_there(module) && !written.contains(&module);
            let layers = &rule.weight_key.numbering.layers;
            if layer.is_none_or(|layer| layers.contains(&layer))
                && rule.variant.is_none_or(|it| self.arrangement.has(it))
                && rule.modules.iter().any(is_open)
                && rule.beside.is_none_or(is_there)
            {
                written.extend(rule.modules.iter().copied());
                chosen.push(rule);
            }
        }
        chosen
    }

    /// The rules of one end of the model, each with every number that it has in a vision tower.
    fn entries_at(&self, end: Scope) -> Vec<(&KeyRule, Option<u64>)> {
        let is_wanted = |rule: &KeyRule| rule.scope == end && self.keeps(rule.modules[0]);
        let mut entries = Vec::new();
        for rule in self.rules_for(None, is_wanted) {
            let blocks = self.config.blocks_of(rule).into_iter();
            entries.extend(blocks.map(|block| (rule, block)));
        }
        entries
    }

    fn stage(&self, virtual_stage: u64) -> Vec<RankTensor> {
        let mut layers = self.layers(virtual_stage);
        let is_last = layers.end == self.config.size(Size::Layers);
        let mut entries = Vec::new();
        if layers.start == 0 {
            entries.extend(self.entries_at(Scope::Start));
        }
        if is_last {
            layers.end += self.config.prediction_layers();
        }
        let is_in_layer = |rule: &KeyRule| !matches!(rule.scope, Scope::Start | Scope::End);
        for layer in layers.map(Some) {
            let rules = self.rules_for(layer, is_in_layer).into_iter();
            entries.extend(rules.map(|rule| (rule, layer)));
        }
        if is_last {
            entries.extend(self.entries_at(Scope::End));
        }
        let mut tensors = Vec::new();
        for (rule, layer) in entries {
            for address in self.addresses(rule, layer) {
                tensors.extend(self.tensor(rule, address, virtual_stage));
            }
        }
        tensors
    }

    fn addresses(&self, rule: &KeyRule, layer: Option<u64>) -> Vec<KeyAddress> {
        let experts = match rule.is_expert() && !rule.has_expert_axis() {
            true => self.experts().map(Some).collect(),
            false => vec![None],
        };
        let mut addresses = Vec::new();
        for expert in experts {
            let parameters = Parameter::BOTH
                .into_iter()
                .filter(|&parameter| rule.pattern(parameter).is_some());
            addresses.extend(parameters.map(|parameter| KeyAddress {
                layer,
                expert,
                parameter,
            }));
        }
        addresses
    }

    fn key(&self, rule: &KeyRule, mut address: KeyAddress, virtual_stage: u64) -> String {
        if self.arrangement.convention == Convention::Megatron {
            // Megatron numbers the decoder's layers from 0 in each stage, but not a tower's or a prediction's.
            let layers = self.layers(virtual_stage);
            if let Some(layer) = &mut address.layer
                && rule.scope.has_layer_prefix()
                && layers.contains(layer)
            {
                *layer -= layers.start;
            }
            address.expert = address.expert.map(|expert| expert - self.experts().start);
        }
        match self.arrangement.vpp {
            1 => rule.key_at(address),
            _ => format!("model{virtual_stage}.{}", rule.key_at(address)),
        }
    }

    /// The axis that FSDP cuts. It is the first, but torchtitan cuts the rows of gate and up, and those of experts that the ranks outnumber.
    fn fsdp_axis(&self, rule: &KeyRule, shape: &[u64]) -> usize {
        let Arrangement { convention, dp, .. } = *self.arrangement;
        match rule.has_expert_axis() {
            true if convention == Convention::Torchtitan && dp > shape[0] => shape.len() - 2,
            false if rule.packing == Packing::Stacked => 1,
            _ => 0,
        }
    }

    fn cuts(&self, rule: &KeyRule, parameter: Parameter, shape: &[u64]) -> Vec<AxisCut> {
        let Self {
            arrangement, place, ..
        } = *self;
        let share = |index, of| Share { index, of };
        let mut modules = self.config.modules_in(rule).into_iter();
        let is_buffer = modules.any(|module| self.config.module(module).is_buffer);
        if arrangement.dp > 1 && !is_buffer {
            let axis = self.fsdp_axis(rule, shape);
            return vec![AxisCut::chunk(
                axis,
                shape[axis],
                share(place.dp, arrangement.dp),
            )];
        }
        let mut cuts = Vec::new();
        if rule.has_expert_axis() {
            cuts.push(AxisCut::chunk(0, shape[0], share(place.ep, arrangement.ep)));
        }
        let share = match rule.is_expert() {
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

    /// The rank's part of a rule's tensor, or `None` for a bias that the model lacks.
    fn tensor(
        &self,
        rule: &KeyRule,
        address: KeyAddress,
        virtual_stage: u64,
    ) -> Option<RankTensor> {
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
        let cuts = self.cuts(rule, address.parameter, &whole.shape);
        let value_shift = whole.value_shift(config.has_zero_centered_norms());
        let mut tensor = rank_tensor(key, whole, &cuts);
        if rule.is_zero_after_first_rank(address.parameter) && self.place.etp > 0 {
            tensor.blocks.clear();
        }
        Some(RankTensor {
            virtual_stage,
            shape: stored_shape(rule, &tensor.indexed_shape),
            value_shift,
            ..tensor
        })
    }
}

fn rank_tensor(key: String, whole: WholeTensor, cuts: &[AxisCut]) -> RankTensor {
    let Slices { shape, slices } = Slices::of(&whole.shape, cuts);
    RankTensor {
        key,
        virtual_stage: 0,
        shape: shape.clone(),
        indexed_shape: shape,
        blocks: blocks_in(&whole, &slices),
        weight: whole.blocks[0].weight,
        whole_shape: whole.shape,
        slices,
        value_shift: 0,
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
