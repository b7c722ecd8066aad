//! A convention's tensor before any rank cuts it, in terms of the weights that it holds.

use reshardcheck_core::{Dims, Region};

use crate::layout::block::{Along, Block};
use crate::layout::cut::{AxisCut, Share};
use crate::layout::packing::{RowRun, packed_shape, row_runs, with_rotary_pairs};
use crate::model::config::ModelConfig;
use crate::model::module::{Module, Parameter};
use crate::model::size::Size;
use crate::naming::key_pattern::KeyAddress;
use crate::naming::rule::{KeyRule, Packing};

#[derive(Clone, Debug)]
pub struct WholeTensor {
    /// Its shape without vocabulary padding.
    pub shape: Vec<u64>,
    /// The modules of its rule that the model has.
    pub modules: Vec<Module>,
    pub blocks: Vec<Block>,
    /// Whether each block lies at one index of the first axis, by which the blocks are then sorted.
    is_stack: bool,
    /// For the weight of a norm that Megatron can store minus one, whether transformers does so too.
    is_zero_centered: Option<bool>,
}

/// One layer's or one expert's place along the leading axes of a tensor.
struct Slab {
    index: Vec<u64>,
    address: KeyAddress,
}

impl WholeTensor {
    /// Returns `None` if the model has nothing for the rule to hold at that address.
    pub fn new(
        config: &ModelConfig,
        rule: &KeyRule,
        address: KeyAddress,
        pairs_rotary_rows: bool,
    ) -> Option<Self> {
        let modules = config.modules_in(rule);
        let first = *modules.first()?;
        let served_layers = &rule.weight_key.numbering.layers;
        if address.layer.is_some_and(|it| !served_layers.contains(&it))
            || address.expert >= Some(config.size(Size::Experts))
        {
            return None;
        }
        let mut shape = leading_axes(config, rule, first);
        let is_stack = !shape.is_empty();
        shape.extend(packed_shape(config, rule, &modules, address.parameter));
        let is_norm_weight = rule.is_norm && address.parameter == Parameter::Weight;
        let mut whole = Self {
            shape,
            modules,
            blocks: Vec::new(),
            is_stack,
            is_zero_centered: is_norm_weight.then(|| config.module(first).is_zero_centered),
        };
        let saved_by = config.saved_by(first);
        let has_same_rows = !pairs_rotary_rows && whole.has_rows_of(config, rule, saved_by);
        if has_same_rows && !rule.has_layer_axis() && has_same_axes(rule, saved_by) {
            let weight = config.weight_of(first, address)?;
            whole.blocks.push(Block::whole(weight, &whole.shape));
            whole.is_stack = false;
            return Some(whole);
        }
        let runs = whole.run_pairs(config, rule, has_same_rows, pairs_rotary_rows);
        for slab in slabs(config, rule, first, address) {
            for (stored, saved) in &runs {
                whole.add_run(config, rule, &slab, stored, saved)?;
            }
        }
        (!whole.blocks.is_empty()).then_some(whole)
    }

    /// A tensor that is one weight as it stands, and belongs to no module.
    pub(crate) fn of_weight(weight: usize, shape: &[u64]) -> Self {
        Self {
            shape: shape.to_vec(),
            modules: Vec::new(),
            blocks: vec![Block::whole(weight, shape)],
            is_stack: false,
            is_zero_centered: None,
        }
    }

    /// What must be added to the stored values to give those that transformers saves.
    ///
    /// `is_zero_centered` is Megatron's `layernorm_zero_centered_gamma`.
    pub fn value_shift(&self, is_zero_centered: bool) -> i8 {
        let shift = |is_saved_so: bool| i8::from(is_zero_centered) - i8::from(is_saved_so);
        self.is_zero_centered.map_or(0, shift)
    }

    /// What lies in a region of it, with `at` counted from that region's corner.
    pub fn blocks_within(&self, stored: &Region) -> impl Iterator<Item = Block> {
        let mut blocks = &self.blocks[..];
        if self.is_stack {
            let before = |edge: u64| self.blocks.partition_point(|block| block.at[0] < edge);
            blocks = &blocks[before(stored.offset[0])..before(stored.end(0))];
        }
        blocks.iter().filter_map(|block| block.within(stored))
    }

    /// Whether two rules have the same rows in the same order.
    fn has_rows_of(&self, config: &ModelConfig, rule: &KeyRule, other: &KeyRule) -> bool {
        let order = |rule: &KeyRule| match rule.packing {
            Packing::JoinedAsOne => (Packing::Joined, 1),
            packing => (packing, rule.groups),
        };
        rule.packing != Packing::Stacked
            && !rule.has_rotary_halves
            && order(rule) == order(other)
            && self.modules == config.modules_in(other)
    }

    /// Each run of rows that lies in one piece both in this tensor and in the one that transformers saves.
    fn run_pairs(
        &self,
        config: &ModelConfig,
        rule: &KeyRule,
        has_same_rows: bool,
        pairs_rotary_rows: bool,
    ) -> Vec<(RowRun, RowRun)> {
        if has_same_rows {
            let all = RowRun {
                module: self.modules[0],
                first: 0,
                len: self.modules.iter().map(|&it| config.rows(it)).sum(),
                at: 0,
                step: 1,
            };
            return vec![(all, all)];
        }
        let mut stored_runs = row_runs(config, rule, &self.modules);
        if pairs_rotary_rows {
            stored_runs = with_rotary_pairs(stored_runs, config.size(Size::HeadDim));
        }
        let mut saved_runs = Vec::new();
        for &module in &self.modules {
            let saved_by = config.saved_by(module);
            let runs = row_runs(config, saved_by, &config.modules_in(saved_by));
            saved_runs.extend(runs.into_iter().filter(|run| run.module == module));
        }
        if rule.has_rotary_halves {
            saved_runs = with_rotary_pairs(saved_runs, config.size(Size::HeadDim));
        }
        let mut pairs = Vec::new();
        for stored in stored_runs {
            for saved in saved_runs.iter().filter(|it| it.module == stored.module) {
                let first = stored.first.max(saved.first);
                let end = (stored.first + stored.len).min(saved.first + saved.len);
                // A block is one region of the weight, so rows that the weight interleaves are taken singly.
                let len = if saved.step == 1 {
                    end.saturating_sub(first).max(1)
                } else {
                    1
                };
                for first in (first..end).step_by(len as usize) {
                    let part_of = |run: &RowRun| RowRun {
                        first,
                        len,
                        at: run.at + (first - run.first) * run.step,
                        ..*run
                    };
                    pairs.push((part_of(&stored), part_of(saved)));
                }
            }
        }
        pairs
    }

    /// Adds the block for one run of rows, of which `saved` says where the weight has them.
    fn add_run(
        &mut self,
        config: &ModelConfig,
        rule: &KeyRule,
        slab: &Slab,
        stored: &RowRun,
        saved: &RowRun,
    ) -> Option<()> {
        let weight = config.weight_of(stored.module, slab.address)?;
        let saved_by = config.saved_by(stored.module);
        let mut region = Region::whole(&config.weights()[weight].shape);
        let mut at = Dims::from_slice(&slab.index);
        if rule.packing == Packing::Stacked {
            let position = self.modules.iter().position(|&it| it == stored.module)?;
            at.push(position as u64);
        }
        let module_axes = self.shape.len() - at.len();
        let along = |axis: usize| Along {
            axis: at.len()
                + if rule.is_transposed {
                    module_axes - 1 - axis
                } else {
                    axis
                },
            step: if axis == 0 { stored.step } else { 1 },
        };
        let stored_rows = along(0).axis;
        let mut axes: Vec<Option<Along>> = (0..module_axes).map(along).map(Some).collect();
        let mut own_rows = 0;
        if saved_by.is_transposed {
            axes.reverse();
            own_rows = module_axes - 1;
        }
        if saved_by.has_expert_axis() {
            axes.insert(0, None);
            own_rows += 1;
            region.offset[0] = slab.address.expert?;
            region.extent[0] = 1;
        }
        region.offset[own_rows] = saved.at;
        region.extent[own_rows] = saved.len;
        at.resize(self.shape.len(), 0);
        at[stored_rows] = stored.at;
        let block = Block {
            weight,
            region,
            at,
            axes,
        };
        if !(self.blocks.last_mut()).is_some_and(|last| last.absorb(&block, own_rows)) {
            self.blocks.push(block);
        }
        Some(())
    }
}

fn has_same_axes(rule: &KeyRule, other: &KeyRule) -> bool {
    rule.is_transposed == other.is_transposed && rule.has_expert_axis() == other.has_expert_axis()
}

/// The lengths of the axes of layers and of experts, for those that the rule's tensor has.
fn leading_axes(config: &ModelConfig, rule: &KeyRule, module: Module) -> Vec<u64> {
    let layers = rule.has_layer_axis().then(|| layer_count(config, module));
    let experts = rule.has_expert_axis().then(|| config.size(Size::Experts));
    layers.into_iter().chain(experts).collect()
}

fn layer_count(config: &ModelConfig, module: Module) -> u64 {
    (config.module(module).count).unwrap_or(config.size(Size::Layers))
}

fn slabs(config: &ModelConfig, rule: &KeyRule, module: Module, address: KeyAddress) -> Vec<Slab> {
    let along = |has_axis: bool, count: u64| -> Vec<Option<u64>> {
        match has_axis {
            true => (0..count).map(Some).collect(),
            false => vec![None],
        }
    };
    let mut slabs = Vec::new();
    for layer in along(rule.has_layer_axis(), layer_count(config, module)) {
        for expert in along(rule.has_expert_axis(), config.size(Size::Experts)) {
            slabs.push(Slab {
                index: layer.into_iter().chain(expert).collect(),
                address: KeyAddress {
                    layer: layer.or(address.layer),
                    expert: expert.or(address.expert),
                    ..address
                },
            });
        }
    }
    slabs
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
    if !rule.is_cut_by_module() || rule.modules[0].is_vocabulary() {
        return Some(AxisCut::chunk(axis, shape[axis], share));
    }
    let mut cut = AxisCut::new(axis);
    let mut start = 0;
    for module in config.modules_in(rule) {
        let module = config.module(module);
        // Ranks that outnumber the KV heads hold copies of whole heads.
        let of = match module.heads {
            Some(heads) if module.copies_heads => share.of.min(heads.max(1)),
            _ => share.of,
        };
        let index = share.index * of / share.of;
        cut = cut.and(start, module.rows(), Share { index, of });
        start += module.rows();
    }
    Some(cut)
}
