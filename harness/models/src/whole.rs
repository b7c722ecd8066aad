//! A convention's tensor before any rank cuts it, in terms of the weights that it holds.

use reshardcheck_core::{Dims, Region};

use crate::block::{Along, Block};
use crate::config::ModelConfig;
use crate::cut::{AxisCut, Share};
use crate::module::{Module, Parameter};
use crate::packing::{RowRun, packed_shape, row_runs, with_rotary_pairs};
use crate::rule::{KeyAddress, KeyRule, Packing};
use crate::size::Size;

#[derive(Clone, Debug)]
pub struct WholeTensor {
    /// Without vocabulary padding.
    pub shape: Vec<u64>,
    /// Those of the rule that the model has.
    pub modules: Vec<Module>,
    pub blocks: Vec<Block>,
    /// Whether its first axis is of layers or experts, by which the blocks are then sorted.
    is_stack: bool,
}

/// One layer's or one expert's place along the leading axes of a tensor.
struct Slab {
    index: Vec<u64>,
    address: KeyAddress,
}

impl WholeTensor {
    /// `None` if the model has nothing for the rule to hold at that address.
    pub fn new(
        config: &ModelConfig,
        rule: &KeyRule,
        address: KeyAddress,
        pairs_rotary_rows: bool,
    ) -> Option<Self> {
        let mut modules = rule.modules.to_vec();
        modules.retain(|&module| config.has_module(module));
        if modules.is_empty() {
            return None;
        }
        let mut runs = row_runs(rule.packing, &modules, config.sizes());
        if pairs_rotary_rows {
            runs = with_rotary_pairs(runs, config.size(Size::HeadDim));
        }
        let mut shape = Vec::new();
        if rule.has_layer_axis() {
            shape.push(config.size(Size::Layers));
        }
        if rule.has_expert_axis() {
            shape.push(config.size(Size::Experts));
        }
        shape.extend(packed_shape(
            rule,
            &modules,
            address.parameter,
            config.sizes(),
        ));
        let mut whole = Self {
            shape,
            modules,
            blocks: Vec::new(),
            is_stack: rule.has_layer_axis() || rule.has_expert_axis(),
        };
        for slab in slabs(config, rule, address) {
            for run in &runs {
                whole.add_run(config, rule, &slab, run)?;
            }
        }
        Some(whole)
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

    /// Adds the blocks of a run, which transformers may itself keep in several runs.
    fn add_run(
        &mut self,
        config: &ModelConfig,
        rule: &KeyRule,
        slab: &Slab,
        run: &RowRun,
    ) -> Option<()> {
        let weight = config.weight_of(run.module, slab.address)?;
        let weight_shape = &config.weights()[weight].shape;
        let saved_by = config.saved_by(run.module);
        let is_matrix = weight_shape.len() == 2;
        let own_rows = usize::from(is_matrix && saved_by.is_transposed);

        let mut corner = Dims::from_slice(&slab.index);
        if rule.packing == Packing::Stacked {
            let position = self
                .modules
                .iter()
                .position(|&module| module == run.module)?;
            corner.push(position as u64);
        }
        let is_transposed = is_matrix && rule.is_transposed;
        let stored_rows = corner.len() + usize::from(is_transposed);
        let mut axes = vec![Along {
            axis: stored_rows,
            step: run.step,
        }];
        if is_matrix {
            let axis = corner.len() + usize::from(!is_transposed);
            axes.insert(1 - own_rows, Along { axis, step: 1 });
        }
        corner.resize(self.shape.len(), 0);

        for saved in row_runs(saved_by.packing, saved_by.modules, config.sizes()) {
            let first = run.first.max(saved.first);
            let end = (run.first + run.len).min(saved.first + saved.len);
            if saved.module != run.module || first >= end {
                continue;
            }
            let mut block = Block {
                weight,
                region: Region::whole(weight_shape),
                at: corner.clone(),
                axes: axes.clone(),
            };
            block.region.offset[own_rows] = saved.at + first - saved.first;
            block.region.extent[own_rows] = end - first;
            block.at[stored_rows] = run.at + (first - run.first) * run.step;
            if !(self.blocks.last_mut()).is_some_and(|last| last.absorb(&block, own_rows)) {
                self.blocks.push(block);
            }
        }
        Some(())
    }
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

fn slabs(config: &ModelConfig, rule: &KeyRule, address: KeyAddress) -> Vec<Slab> {
    let along = |has_axis: bool, size: Size| -> Vec<Option<u64>> {
        match has_axis {
            true => (0..config.size(size)).map(Some).collect(),
            false => vec![None],
        }
    };
    let mut slabs = Vec::new();
    for layer in along(rule.has_layer_axis(), Size::Layers) {
        for expert in along(rule.has_expert_axis(), Size::Experts) {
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
