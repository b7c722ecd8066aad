//! Reads and writes Meta's `params.json`, by way of the Megatron arguments that mean the same.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::arguments::Settings;
use super::staged::megatron_model_args;
use crate::configs::object;
use crate::model::config::ModelConfig;
use crate::model::size::Size;
use crate::{Arrangement, Variant};

/// Each pair is a field that Meta's `params.json` always or usually has, and Megatron's argument for it.
const USUAL_FIELDS: [(&str, &str); 7] = [
    ("dim", "hidden_size"),
    ("n_layers", "num_layers"),
    ("n_heads", "num_attention_heads"),
    ("n_kv_heads", "num_query_groups"),
    ("vocab_size", "vocab_size"),
    ("norm_eps", "norm_epsilon"),
    ("rope_theta", "rotary_base"),
];

/// Each pair is a field that only some releases have, and the argument for it.
const RARER_FIELDS: [(&str, &str); 6] = [
    ("use_scaled_rope", "use_rope_scaling"),
    ("rope_scaling_factor", "rope_scaling_factor"),
    ("rope_high_freq_factor", "rope_high_freq_factor"),
    ("head_dim", "kv_channels"),
    ("max_seq_len", "seq_length"),
    ("use_qk_norm", "qk_l2_norm"),
];

/// The sizes that only the tensors show for certain.
#[derive(Clone, Copy, Debug, Default)]
pub struct MetaTensorSizes {
    pub vocabulary: Option<u64>,
    pub mlp_width: Option<u64>,
}

impl Settings {
    /// `None` if `params` is not Meta's `params.json`.
    pub fn of_meta(params: &Map<String, Value>, tensors: MetaTensorSizes) -> Option<Self> {
        params.get("dim")?.as_u64()?;
        // These are what Meta's code does, or takes for a field that is left out.
        let args = object(json!({
            "swiglu": true, "normalization": "RMSNorm", "position_embedding_type": "rope", "rotary_percent": 1.0,
            "add_bias_linear": false, "add_qkv_bias": false, "qk_layernorm": false, "num_experts": null,
            "num_query_groups": null, "kv_channels": null, "window_size": null, "use_rope_scaling": false,
            "norm_epsilon": 1e-5, "rotary_base": 10_000.0, "ffn_hidden_size": tensors.mlp_width,
        }));
        let mut settings = Self {
            args,
            spellings: HashMap::from([("ffn_hidden_size", "w1")]),
            is_meta: true,
        };
        for (field, argument) in USUAL_FIELDS.into_iter().chain(RARER_FIELDS) {
            settings.spellings.insert(argument, field);
            settings.args.extend(
                params
                    .get(field)
                    .map(|value| (argument.to_owned(), value.clone())),
            );
        }
        // Llama 2 has a `vocab_size` of -1.
        if settings.count("vocab_size").is_none() {
            settings.add("vocab_size", "tok_embeddings", json!(tensors.vocabulary));
        }
        if let Some(window @ 1..) = params.get("sliding_window").and_then(Value::as_u64) {
            settings.add("window_size", "sliding_window", json!([window - 1, 0]));
        }
        Some(settings)
    }
}

/// The `params.json` that Meta would have shipped with the model.
pub fn meta_params(config: &ModelConfig, arrangement: &Arrangement) -> Map<String, Value> {
    let args = megatron_model_args(config);
    let width = config.size(Size::Intermediate);
    let mut params = object(json!({"multiple_of": width}));
    for (field, argument) in USUAL_FIELDS {
        params.extend(
            args.get(argument)
                .map(|value| (field.to_owned(), value.clone())),
        );
    }
    params["rope_theta"] = json!(params["rope_theta"].as_f64());
    if args.get("use_rope_scaling") == Some(&Value::Bool(true)) {
        params.insert("use_scaled_rope".to_owned(), true.into());
        let factor = args
            .get("rope_scaling_factor")
            .filter(|factor| factor.as_f64() != Some(8.0));
        params.extend(factor.map(|factor| ("rope_scaling_factor".to_owned(), factor.clone())));
    }
    if config.size(Size::HeadDim) * config.size(Size::Heads) != config.size(Size::Hidden) {
        params.insert("head_dim".to_owned(), config.size(Size::HeadDim).into());
    }
    if let Some(before) = args["window_size"][0].as_u64() {
        params.insert("sliding_window".to_owned(), (before + 1).into());
    }
    // Meta's width is 8/3 of `dim`, times the multiplier, rounded down, then up to `multiple_of`.
    let usual = 8 * config.size(Size::Hidden) / 3;
    if usual > width {
        let multiplier = (width as f64 + 0.5) / usual as f64;
        params.insert("ffn_dim_multiplier".to_owned(), multiplier.into());
    }
    if arrangement.has(Variant::Llama2) {
        params.insert("vocab_size".to_owned(), (-1).into());
    }
    params
}
