//! Recognises the quantised weights of a checkpoint, and the scales that belong to each.

use std::collections::HashMap;

use reshardcheck_core::{Dtype, GgmlType, LogicalTensor};
use reshardcheck_models::ModelConfig;
use serde_json::Value;

use crate::opened::Opened;

/// What follows a weight's name in the name of its scales. transformers uses the first, and
/// compressed-tensors and most others the second. Both are multiplied with the codes.
const SCALE_SUFFIXES: [&str; 2] = ["_scale_inv", "_scale"];
/// The last words in the names of the scales of activations and of the KV cache.
const ACTIVATION_SCALES: [&str; 10] = [
    "input_scale",
    "input_scale_ub",
    "input_zero_point",
    "output_scale",
    "activation_scale",
    "q_scale",
    "k_scale",
    "v_scale",
    "kv_scale",
    "prob_scale",
];

/// A weight of the model that the view holds as codes, and perhaps as separate scales.
#[derive(Clone, Debug)]
pub struct QuantisedWeight {
    /// The name that the weight has in the model.
    pub name: String,
    /// The name of the view's tensor that holds the codes.
    pub codes: String,
    /// The name of the view's tensor that holds the scales. GGUF keeps them among the codes.
    pub scales: Option<String>,
    pub quantisation: Quantisation,
    /// The shape of the values in the order of axes that the codes have.
    pub shape: Vec<u64>,
    /// Whether the weight has its last two axes the other way round from the codes.
    pub is_transposed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantisation {
    /// The codes are 8-bit floats. `block` is the rows and columns of a block, if the config gives them.
    Float8 {
        block: Option<[u64; 2]>,
    },
    /// The codes are pairs of 4-bit floats, with a power of two as the scale of every 32.
    Mxfp4,
    Ggml(GgmlType),
}

/// A quantised weight as the checkpoint stores it.
pub(super) struct StoredWeight {
    /// The name under which the checkpoint would store the weight if it were not quantised.
    pub(super) name: String,
    /// The index of the checkpoint's tensor of codes, and what its name adds to `name`.
    pub(super) codes: (usize, String),
    /// The same for the tensor of scales.
    pub(super) scales: Option<(usize, String)>,
    pub(super) quantisation: Quantisation,
    pub(super) shape: Vec<u64>,
    /// Whether the unquantised weight would have its last two axes the other way round.
    pub(super) is_transposed: bool,
}

/// Returns whether `name` is that of a scale which a quantiser measured on activations.
pub fn is_activation_scale(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name);
    ACTIVATION_SCALES.contains(&last) || last.ends_with("_activation_scale")
}

pub(super) fn stored_weights(opened: &Opened, config: &ModelConfig) -> Vec<StoredWeight> {
    let tensors = &opened.checkpoint.tensors;
    if let Some(gguf) = &opened.gguf {
        let types = gguf.quantised_types.iter();
        return types
            .map(|(&index, &stored)| ggml_weight(index, &tensors[index], stored))
            .collect();
    }
    let search = ScaleSearch {
        tensors,
        index_of: tensors
            .iter()
            .map(|tensor| &*tensor.name)
            .zip(0..)
            .collect(),
        block: declared_block(config),
    };
    let matrices = (0..tensors.len()).filter(|&index| tensors[index].shape.len() >= 2);
    matrices
        .filter_map(|index| search.weight_at(index))
        .collect()
}

fn ggml_weight(index: usize, tensor: &LogicalTensor, stored: GgmlType) -> StoredWeight {
    let mut shape = tensor.shape.clone();
    if let Some(row) = shape.last_mut() {
        *row = *row / stored.block_bytes * stored.block_values;
    }
    StoredWeight {
        name: tensor.name.clone(),
        codes: (index, String::new()),
        scales: None,
        quantisation: Quantisation::Ggml(stored),
        shape,
        is_transposed: false,
    }
}

/// Returns the part of a config that tells loaders how the weights are quantised.
pub fn quantisation_config(config: &ModelConfig) -> Option<&Value> {
    let places = [config.json(), config.text_json()].into_iter();
    let mut found = places
        .flat_map(|json| {
            [
                json.get("quantization_config"),
                json.get("compression_config"),
            ]
        })
        .flatten();
    found.find(|settings| settings.is_object())
}

/// Returns the size of an FP8 block, if the config gives one size for all weights.
fn declared_block(config: &ModelConfig) -> Option<[u64; 2]> {
    let settings = quantisation_config(config)?;
    let as_block = |value: &Value| serde_json::from_value::<[u64; 2]>(value.clone()).ok();
    let Some(groups) = settings["config_groups"].as_object() else {
        return as_block(&settings["weight_block_size"]);
    };
    let mut blocks = groups
        .values()
        .map(|group| as_block(&group["weights"]["block_structure"]));
    let first = blocks.next()??;
    blocks.all(|other| other == Some(first)).then_some(first)
}

/// Pairs the tensors of a checkpoint with their scales, by name.
struct ScaleSearch<'a> {
    tensors: &'a [LogicalTensor],
    index_of: HashMap<&'a str, usize>,
    block: Option<[u64; 2]>,
}

impl ScaleSearch<'_> {
    /// Returns the weight whose codes are the tensor at `index`, if they are in a known spelling.
    fn weight_at(&self, index: usize) -> Option<StoredWeight> {
        let LogicalTensor {
            name, dtype, shape, ..
        } = &self.tensors[index];
        let is_float8 = dtype.is_float() && dtype.width() == 1 && *dtype != Dtype::Float8E8m0fnu;
        if !is_float8 && !matches!(dtype, Dtype::Uint8 | Dtype::Int8 | Dtype::Float4E2m1fnX2) {
            return None;
        }
        // gpt-oss has `_blocks`, and compressed-tensors has `_packed`.
        let suffix = ["_blocks", "_packed"]
            .into_iter()
            .find(|suffix| name.ends_with(suffix))
            .unwrap_or("");
        let weight_name = &name[..name.len() - suffix.len()];
        let scale_suffixes: &[&str] = if suffix == "_blocks" {
            &["_scales"]
        } else {
            &SCALE_SUFFIXES
        };
        let (scales, scale_suffix) = scale_suffixes.iter().find_map(|suffix| {
            Some((
                *self.index_of.get(&*format!("{weight_name}{suffix}"))?,
                *suffix,
            ))
        })?;
        let scale_dtype = self.tensors[scales].dtype;
        let are_exponents = matches!(scale_dtype, Dtype::Uint8 | Dtype::Float8E8m0fnu);

        let mut shape = shape.clone();
        let quantisation = if is_float8 && (are_exponents || scale_dtype.is_float()) {
            Quantisation::Float8 { block: self.block }
        } else if !is_float8 && are_exponents {
            let bytes_per_block = if suffix == "_blocks" { shape.pop()? } else { 1 };
            let row = shape.last_mut()?;
            *row = row.checked_mul(bytes_per_block)?.checked_mul(2)?;
            Quantisation::Mxfp4
        } else {
            return None;
        };
        Some(StoredWeight {
            name: weight_name.to_owned(),
            codes: (index, suffix.to_owned()),
            scales: Some((scales, scale_suffix.to_owned())),
            quantisation,
            is_transposed: suffix == "_blocks" && shape.len() == 3,
            shape,
        })
    }
}
