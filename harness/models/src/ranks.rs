//! Works out the tensors in each rank's file.

use std::collections::HashSet;
use std::ops::Range;

use crate::block::Block;
use crate::config::ModelConfig;
use crate::conventions::KeyRules;
use crate::cut::{AxisCut, Share, Slice, Slices};
use crate::error::ModelError;
use crate::fit::{check_fit, padded_vocabulary, stage_layers};
use crate::module::{Division, Module, Parameter, Scope};
use crate::rank_file::{RankFile, RankPlace, RankTensor, places};
use crate::rule::{KeyAddress, KeyRule, Packing};
use crate::size::Size;
use crate::whole::{WholeTensor, tensor_parallel_cut};
use crate::{Arrangement, Convention, Variant};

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
            let address = KeyAddress {
                layer,
                expert,
                ..KeyAddress::TOP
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

    fn addresses(&self, rule: &KeyRule, layer: Option<u64>) -> Vec<KeyAddress> {
        let experts = match rule.modules[0].is_expert() && !rule.has_expert_axis() {
            true => self.experts().map(Some).collect(),
            false => vec![None],
        };
        let mut addresses = Vec::new();
        for expert in experts {
            let parameters = Parameter::BOTH
                .into_iter()
                .filter(|&parameter| rule.can_hold(parameter));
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

    /// The first, but torchtitan cuts the rows of gate and up, and those of experts that the ranks outnumber.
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
        if arrangement.dp > 1 && rule.modules != [Module::RouterBias] {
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
