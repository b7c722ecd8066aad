//! Makes the scales of a block-FP8 model further weights, which ranks cut and fuse with their matrices.

use std::collections::HashMap;

use reshardcheck_core::Region;

use crate::layout::rank_file::RankTensor;
use crate::model::config::ModelConfig;
use crate::model::module::{Module, Parameter};
use crate::model::weights::Weight;

/// What follows a matrix's name in the name of its scales, in transformers and in vLLM.
pub const BLOCK_SCALE_SUFFIX: &str = "_scale_inv";

impl ModelConfig {
    /// Returns the rows and columns of a block, if the config declares FP8 in blocks.
    fn fp8_block(&self) -> Option<[u64; 2]> {
        let settings = self.json().get("quantization_config")?;
        let block: [u64; 2] = serde_json::from_value(settings["weight_block_size"].clone()).ok()?;
        (settings["quant_method"] == "fp8" && !block.contains(&0)).then_some(block)
    }

    /// Returns whether the config declares block FP8, and `weight` is a matrix that it applies to.
    pub fn is_block_fp8(&self, weight: &Weight) -> bool {
        let is_matrix = weight.parameter == Parameter::Weight && weight.shape.len() == 2;
        let is_projection = weight.layer.is_some() && weight.modules != [Module::ROUTER];
        is_matrix && is_projection && !weight.is_block_scale() && self.fp8_block().is_some()
    }
}

impl Weight {
    pub fn is_block_scale(&self) -> bool {
        self.name.ends_with(BLOCK_SCALE_SUFFIX)
    }
}

/// Returns a weight for the scales of each matrix that the config quantises.
pub(crate) fn scale_weights(config: &ModelConfig) -> Vec<Weight> {
    let scales_of = |matrix: &Weight| {
        let [rows, columns] = config.fp8_block()?;
        let mut scales = matrix.clone();
        scales.name += BLOCK_SCALE_SUFFIX;
        scales.shape = vec![
            matrix.shape[0].div_ceil(rows),
            matrix.shape[1].div_ceil(columns),
        ];
        Some(scales)
    };
    let matrices = config
        .weights()
        .iter()
        .filter(|weight| config.is_block_fp8(weight));
    matrices.filter_map(scales_of).collect()
}

/// Returns the scales that a rank holds beside its `tensors`, or `None` if a cut goes through a block.
pub(crate) fn scale_tensors(
    config: &ModelConfig,
    tensors: &[RankTensor],
) -> Option<Vec<RankTensor>> {
    let Some(block) = config.fp8_block() else {
        return Some(Vec::new());
    };
    let names = config
        .weights()
        .iter()
        .map(|weight| weight.name.strip_suffix(BLOCK_SCALE_SUFFIX));
    let by_matrix: HashMap<&str, usize> = names
        .zip(0..)
        .filter_map(|(name, index)| Some((name?, index)))
        .collect();
    let scales_of = |weight: usize| by_matrix.get(&*config.weights()[weight].name).copied();

    let mut all = Vec::new();
    for tensor in tensors {
        let Some(weight) = scales_of(tensor.weight) else {
            continue;
        };
        let mut scales = RankTensor {
            key: format!("{}{BLOCK_SCALE_SUFFIX}", tensor.key),
            weight,
            ..tensor.clone()
        };
        for shape in [
            &mut scales.shape,
            &mut scales.whole_shape,
            &mut scales.indexed_shape,
        ] {
            count_in_blocks(shape, block)?;
        }
        for slice in &mut scales.slices {
            place_in_blocks(&mut slice.region, &mut slice.at, block)?;
        }
        for part in &mut scales.blocks {
            part.axes
                .iter()
                .flatten()
                .all(|along| along.step == 1)
                .then_some(())?;
            part.weight = scales_of(part.weight)?;
            place_in_blocks(&mut part.region, &mut part.at, block)?;
        }
        all.push(scales);
    }
    Some(all)
}

fn place_in_blocks(region: &mut Region, at: &mut [u64], block: [u64; 2]) -> Option<()> {
    count_in_blocks(&mut region.offset, block)?;
    count_in_blocks(&mut region.extent, block)?;
    count_in_blocks(at, block)
}

/// Divides the last two numbers by the sides of a block, unless that leaves a remainder.
fn count_in_blocks(numbers: &mut [u64], block: [u64; 2]) -> Option<()> {
    for (number, side) in numbers.last_chunk_mut::<2>()?.iter_mut().zip(block) {
        *number = number.is_multiple_of(side).then_some(*number / side)?;
    }
    Some(())
}
