//! Gives the configs of cases values that are nobody's default, so that a hard-coded value cannot pass.

use reshardcheck_models::{Size, Sizes};
use serde_json::{Map, Value, json};

const EPSILONS: [f64; 4] = [3e-5, 2e-6, 4e-5, 5e-6];

/// Returns the fields that a converter must carry although no tensor shows them. Models with another
/// `variation` get other values, so that no one value fits a whole family.
pub(super) fn unusual_settings(
    model_type: &str,
    sizes: &Sizes,
    variation: usize,
) -> Map<String, Value> {
    let epsilon = EPSILONS[variation % EPSILONS.len()];
    let rotary_base = 25_000.0 + 1_000.0 * variation as f64;
    let context = 72 + 8 * variation;
    let mut settings = json!({"max_position_embeddings": context});
    let mut add = |fields: Value| {
        for (field, value) in fields.as_object().into_iter().flatten() {
            settings[field] = value.clone();
        }
    };
    add(match model_type {
        // Its positions are a weight, so their number is one of its sizes.
        "gpt2" => return Map::from_iter([("layer_norm_epsilon".to_owned(), epsilon.into())]),
        "gpt_neox" => json!({"layer_norm_eps": epsilon, "use_parallel_residual": false}),
        "nemotron_h" => json!({"layer_norm_epsilon": epsilon}),
        _ => json!({"rms_norm_eps": epsilon}),
    });
    add(rotary(
        model_type,
        rotary_base,
        sizes[Size::HeadDim],
        context,
    ));
    add(attention(model_type, sizes[Size::Layers]));
    add(router(model_type, sizes[Size::Experts].min(3), variation));
    settings.as_object().cloned().unwrap_or_default()
}

fn rotary(model_type: &str, base: f64, head_dim: u64, context: usize) -> Value {
    let plain = |base: f64| json!({"rope_type": "default", "rope_theta": base});
    // A model that sees images shares out its rotary pairs among time, height and width.
    let sections = |pairs: u64| [pairs - 2 * (pairs / 3), pairs / 3, pairs / 3];
    let mut parameters = plain(base);
    match model_type {
        "nemotron_h" => return json!({}),
        "gpt_neox" => return json!({"rotary_emb_base": base}),
        "gemma3" | "gemma3_text" => {
            parameters =
                json!({"full_attention": plain(base), "sliding_attention": plain(base / 5.0)});
        }
        "gpt_oss" => {
            parameters = json!({
                "rope_type": "yarn", "rope_theta": base, "factor": 4.0, "beta_fast": 32.0, "beta_slow": 1.0,
                "truncate": false, "original_max_position_embeddings": context / 4,
            });
        }
        "qwen3_next" => parameters["partial_rotary_factor"] = 0.5.into(),
        "qwen2_5_vl" => parameters["mrope_section"] = json!(sections(head_dim / 2)),
        "qwen3_vl" | "qwen3_vl_moe" => {
            parameters["mrope_section"] = json!(sections(head_dim / 2));
            parameters["mrope_interleaved"] = true.into();
        }
        "qwen3_5" | "qwen3_5_moe" => {
            parameters["partial_rotary_factor"] = 0.5.into();
            parameters["mrope_section"] = json!(sections(head_dim / 4));
            parameters["mrope_interleaved"] = true.into();
        }
        // This is the spelling that transformers 4 reads too.
        _ => return json!({"rope_theta": base}),
    }
    json!({"rope_parameters": parameters})
}

fn attention(model_type: &str, layers: u64) -> Value {
    let kinds = ["sliding_attention", "full_attention"].into_iter().cycle();
    let kinds: Vec<&str> = kinds.take(layers as usize).collect();
    match model_type {
        "gemma2" => json!({
            "sliding_window": 5, "layer_types": kinds, "query_pre_attn_scalar": 12,
            "attn_logit_softcapping": 40.0, "final_logit_softcapping": 20.0,
        }),
        "gemma3" | "gemma3_text" => {
            json!({"sliding_window": 5, "layer_types": kinds, "query_pre_attn_scalar": 12})
        }
        "gpt_oss" => json!({"sliding_window": 5, "layer_types": kinds}),
        "llama4" => json!({"attention_chunk_size": 16, "attn_scale": 0.25, "floor_scale": 4}),
        _ => json!({}),
    }
}

fn router(model_type: &str, experts_per_token: u64, variation: usize) -> Value {
    let mut fields = json!({"num_experts_per_tok": experts_per_token});
    match model_type {
        "mixtral" | "gpt_oss" | "qwen3_vl_moe" | "qwen3_5_moe" => {}
        "qwen2_moe" | "qwen3_moe" => fields["norm_topk_prob"] = variation.is_multiple_of(2).into(),
        "qwen3_next" => fields["norm_topk_prob"] = (!variation.is_multiple_of(2)).into(),
        "deepseek_v2" | "deepseek_v3" | "glm4_moe" | "nemotron_h" => {
            fields["routed_scaling_factor"] = (1.5 + 0.375 * variation as f64).into();
        }
        _ => return json!({}),
    }
    fields
}
