//! Says under which key, and at which index of its leading axes, `torch_dist` stores a rank's tensor.

use reshardcheck_models::{Parameter, RankTensor, Size, Variant, Weight};

use super::common::key_in_stage;
use super::layer_args::is_hybrid_model;
use crate::stage::arranged::ArrangedCase;

const LAYERS: &str = "decoder.layers.";
const EXPERTS: &str = "mlp.experts.";

/// Local layers save their norms under the names that Transformer Engine has for them.
const NORM_NAMES: [[&str; 2]; 2] = [
    ["input_layernorm.", "self_attention.linear_qkv.layer_norm_"],
    ["pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_"],
];

/// Each row has a fused module, and for each of its parts the suffix of the part's key and its role.
#[rustfmt::skip]
const SPLIT_MODULES: [(&str, &[[&str; 2]]); 4] = [
    ("self_attention.in_proj", &[
        ["query", "linear_attention.query"], ["key", "linear_attention.key"], ["value", "linear_attention.value"],
        ["z", "linear_attention.gate"], ["beta", "linear_attention.beta"], ["alpha", "linear_attention.alpha"],
    ]),
    ("self_attention.conv1d", &[
        ["query", "linear_attention.conv_query"], ["key", "linear_attention.conv_key"],
        ["value", "linear_attention.conv_value"],
    ]),
    ("mixer.in_proj", &[["z", "mamba.z"], ["x", "mamba.x"], ["B", "mamba.b"], ["C", "mamba.c"], ["dt", "mamba.step"]]),
    ("mixer.conv1d", &[["x", "mamba.conv_x"], ["B", "mamba.conv_b"], ["C", "mamba.conv_c"]]),
];

/// A rank tensor's index on an axis that it does not have itself.
#[derive(Clone, Copy)]
pub(super) struct LeadingAxis {
    pub(super) index: u64,
    pub(super) size: u64,
}

fn weight_of<'c>(case: &'c ArrangedCase, tensor: &RankTensor) -> &'c Weight {
    &case.config.weights()[tensor.weight]
}

pub(super) fn is_legacy_experts(case: &ArrangedCase, tensor: &RankTensor) -> bool {
    case.model.source.has(Variant::LegacyGrouped) && tensor.key.contains(EXPERTS)
}

/// Returns the suffix and the role of each part that the key's tensor is saved in. Most tensors have none.
pub(super) fn parts_of(key: &str) -> &'static [[&'static str; 2]] {
    let module = key
        .strip_suffix(".weight")
        .or(key.strip_suffix(".bias"))
        .unwrap_or_default();
    let found = SPLIT_MODULES
        .iter()
        .find(|(name, _)| module.ends_with(name));
    found.map_or(&[], |(_, parts)| parts)
}

/// Returns the axis of layers that the tensor is stacked on. Layers of several kinds cannot share tensors,
/// so they have none, and their number stays in the key.
fn layer_axis(case: &ArrangedCase, tensor: &RankTensor) -> Option<LeadingAxis> {
    let config = &case.config;
    let weight = weight_of(case, tensor);
    if !tensor.key.contains(LAYERS) {
        return None;
    }
    if let Some(index) = weight.block {
        return Some(LeadingAxis {
            index,
            size: config.dimension("vision_depth"),
        });
    }
    if config.has_mixed_layers() || is_hybrid_model(config, &case.model.source) {
        return None;
    }
    Some(LeadingAxis {
        index: weight.layer?,
        size: config.size(Size::Layers),
    })
}

/// Returns the axes that `torch_dist` puts in front of a tensor: first the layers, then the experts.
pub(super) fn leading_axes(case: &ArrangedCase, tensor: &RankTensor) -> Vec<LeadingAxis> {
    let mut axes = Vec::from_iter(layer_axis(case, tensor));
    if tensor.key.contains(EXPERTS) {
        // Where transformers stacks the experts, the index in that stack is the expert's number.
        let in_stack = tensor
            .blocks
            .first()
            .map_or(0, |block| block.region.offset[0]);
        axes.push(LeadingAxis {
            index: weight_of(case, tensor).expert.unwrap_or(in_stack),
            size: case.config.size(Size::Experts),
        });
    }
    axes
}

pub(super) fn dist_key(case: &ArrangedCase, tensor: &RankTensor) -> String {
    let source = &case.model.source;
    let weight = weight_of(case, tensor);
    let mut key = key_in_stage(tensor).to_owned();
    if case.config.is_tied() {
        key = key.replace("output_layer.weight", "embedding.word_embeddings.weight");
    }
    if let Some((layer, name)) = key.split_once(EXPERTS) {
        let number = if name.contains("linear_fc2") || name == "weight2" {
            2
        } else {
            1
        };
        let parameter = if weight.parameter == Parameter::Bias {
            "bias"
        } else {
            "weight"
        };
        key = format!("{layer}{EXPERTS}experts.linear_fc{number}.{parameter}");
    }
    // Megatron has renamed the module inside a prediction layer, but a GPT model still saves it under its old name.
    if !is_hybrid_model(&case.config, source) {
        key = key.replace(".mtp_model_layer.", ".transformer_layer.");
    }
    // Only the local layer of plain attention has such a map.
    if !source.has(Variant::Te) && case.config.size(Size::KvRank) == 0 {
        for [local, saved] in NORM_NAMES {
            key = key.replace(local, saved);
        }
    }
    let Some((prefix, numbered)) = key.split_once(LAYERS) else {
        return key;
    };
    let (local_number, name) = numbered.split_once('.').unwrap_or_default();
    if layer_axis(case, tensor).is_some() {
        return format!("{prefix}{LAYERS}{name}");
    }
    let mut number = weight.layer.unwrap_or(0);
    if source.has(Variant::Hybrid) {
        // A layer's mixer has an even number, and its MLP the next.
        number = 2 * number + local_number.parse().unwrap_or(0) % 2;
    }
    format!("{prefix}{LAYERS}{number}.{name}")
}
