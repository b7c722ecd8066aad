//! Gives the `args` from which Megatron builds layers other than plain attention and MLPs.

use reshardcheck_models::{Arrangement, ModelConfig, Module, Size, Variant};
use serde_json::{Map, Value};

/// Each row has an argument of the gated delta net, and the dimension that it states.
const LINEAR_ATTENTION_SIZES: [[&str; 2]; 5] = [
    ["linear_num_key_heads", "linear_key_heads"],
    ["linear_num_value_heads", "linear_value_heads"],
    ["linear_key_head_dim", "linear_key_dim"],
    ["linear_value_head_dim", "linear_value_dim"],
    ["linear_conv_kernel_dim", "conv_kernel"],
];

/// Each row has a kind of layer, and its letter in a `HybridModel`'s pattern. A mixer comes before its MLP.
const LETTERS: [(&str, char); 5] = [
    ("mamba", 'M'),
    ("linear", 'G'),
    ("attention", '*'),
    ("dense", '-'),
    ("sparse", 'E'),
];

pub(super) fn layer_args(config: &ModelConfig, arrangement: &Arrangement) -> Map<String, Value> {
    let mut args = Map::new();
    let mut set = |name: &str, value: Value| args.insert(name.to_owned(), value);
    let has = |role: &str| config.has_module(Module::with_role(role));
    let layers = 0..config.size(Size::Layers);
    if has("linear_attention.key") {
        let pattern = layers
            .clone()
            .map(|layer| u8::from(config.is_of_kind(layer, "linear")));
        set("experimental_attention_variant", "gated_delta_net".into());
        set("linear_attention_freq", pattern.collect());
        for [argument, dimension] in LINEAR_ATTENTION_SIZES {
            set(argument, config.dimension(dimension).into());
        }
    }
    if config.rows(Module::QUERY) > config.size(Size::Heads) * config.size(Size::HeadDim) {
        set("attention_output_gate", true.into());
    }
    if has("shared_expert.output_gate") {
        set("moe_shared_expert_gate", true.into());
    }
    if has("latent.down") {
        set("moe_latent_size", config.dimension("latent").into());
    }
    if has("attention.sinks") {
        set("softmax_type", "learnable".into());
    }
    if config.prediction_layers() > 0 {
        set("mtp_num_layers", config.prediction_layers().into());
    }
    if is_hybrid_model(config, arrangement) {
        let mut pattern = String::new();
        for layer in layers {
            let kinds = LETTERS
                .iter()
                .filter(|(kind, _)| config.is_of_kind(layer, kind));
            pattern.extend(kinds.map(|(_, letter)| letter));
        }
        set("is_hybrid_model", true.into());
        set("num_layers", pattern.len().into());
        set("hybrid_layer_pattern", pattern.into());
    }
    args
}

/// Whether Megatron holds the model as a `HybridModel`, in which each mixer and each MLP is a layer.
pub(super) fn is_hybrid_model(config: &ModelConfig, arrangement: &Arrangement) -> bool {
    arrangement.has(Variant::Hybrid) || config.dimension("mamba_heads") > 0
}
