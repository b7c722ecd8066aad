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
    let experts_per_token = sizes[Size::Experts].min(3);
    let common = match model_type {
        "gpt2" => json!({"layer_norm_epsilon": epsilon}),
        "gpt_neox" => json!({
            "layer_norm_eps": epsilon,
            "rotary_emb_base": rotary_base,
            "max_position_embeddings": context,
            "use_parallel_residual": false,
        }),
        _ => json!({
            "rms_norm_eps": epsilon,
            "rope_theta": rotary_base,
            "max_position_embeddings": context,
        }),
    };
    let router = match model_type {
        "mixtral" => json!({"num_experts_per_tok": experts_per_token}),
        "qwen3_moe" => json!({
            "num_experts_per_tok": experts_per_token,
            "norm_topk_prob": variation.is_multiple_of(2),
        }),
        "deepseek_v3" => json!({
            "num_experts_per_tok": experts_per_token,
            "routed_scaling_factor": 1.5 + 0.375 * variation as f64,
        }),
        _ => json!({}),
    };
    let groups = [common, router].map(|group| group.as_object().cloned().unwrap_or_default());
    groups.into_iter().flatten().collect()
}
