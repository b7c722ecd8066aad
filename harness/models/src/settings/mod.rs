//! What Megatron and Meta keep in place of a config: `args` and `params.json`.

use serde_json::{Map, Value, json};

use crate::config::ModelConfig;
use crate::fit::{padded_vocabulary, stage_layers, vocabulary_multiple};
use crate::module::Module;
use crate::size::Size;
use crate::template::object;
use crate::{Arrangement, Variant};

fn number(config: &ModelConfig, names: &[&str], default: f64) -> f64 {
    let json = config.json();
    let nested = json.get("rope_parameters");
    let find = |name: &&str| json.get(*name).or_else(|| nested?.get(*name))?.as_f64();
    names.iter().find_map(find).unwrap_or(default)
}

fn norm_epsilon(config: &ModelConfig) -> f64 {
    number(
        config,
        &["rms_norm_eps", "layer_norm_epsilon", "layer_norm_eps"],
        1e-5,
    )
}

fn rotary_base(config: &ModelConfig) -> f64 {
    number(config, &["rope_theta"], 10_000.0)
}

/// The fields of Megatron's `args` that describe the model and its ranks, all but `params_dtype`.
pub fn megatron_args(config: &ModelConfig, arrangement: &Arrangement) -> Map<String, Value> {
    let mut args = model_args(config);
    args.extend(expert_args(config));
    args.extend(parallel_args(config, arrangement));
    if config.has_module(Module::KvUp) {
        let query_rank = config.size(Size::QueryRank);
        args.extend(object(json!({
            "multi_latent_attention": true,
            "qk_layernorm": true,
            "q_lora_rank": (query_rank > 0).then_some(query_rank),
            "kv_lora_rank": config.size(Size::KvRank),
            "qk_head_dim": config.size(Size::HeadDim),
            "qk_pos_emb_head_dim": config.size(Size::RopeDim),
            "v_head_dim": config.size(Size::ValueDim),
        })));
    }
    args
}

fn model_args(config: &ModelConfig) -> Map<String, Value> {
    let positions = number(config, &["n_positions", "max_position_embeddings"], 2048.0) as u64;
    let is_gated = config.has_module(Module::Gate) || config.has_module(Module::ExpertGate);
    let learns_positions = config.has_module(Module::Positions);
    object(json!({
        "num_layers": config.size(Size::Layers),
        "hidden_size": config.size(Size::Hidden),
        "ffn_hidden_size": config.size(Size::Intermediate),
        "num_attention_heads": config.size(Size::Heads),
        "group_query_attention": config.size(Size::KvHeads) < config.size(Size::Heads),
        "num_query_groups": config.size(Size::KvHeads),
        "kv_channels": config.size(Size::HeadDim),
        "multi_latent_attention": false,
        "swiglu": is_gated,
        "normalization": if config.has_bias(Module::FinalNorm) { "LayerNorm" } else { "RMSNorm" },
        "norm_epsilon": norm_epsilon(config),
        "apply_layernorm_1p": false,
        "position_embedding_type": if learns_positions { "learned_absolute" } else { "rope" },
        "max_position_embeddings": positions,
        "seq_length": positions,
        "rotary_base": rotary_base(config) as u64,
        "rotary_percent": 1.0,
        "rotary_interleaved": false,
        "add_bias_linear": config.has_bias(Module::Output),
        "add_qkv_bias": config.has_bias(Module::Query),
        "qk_layernorm": config.has_module(Module::QueryNorm),
        "untie_embeddings_and_output_weights": !config.is_tied(),
        "vocab_size": config.size(Size::Vocabulary),
    }))
}

fn expert_args(config: &ModelConfig) -> Map<String, Value> {
    let unless_zero = |count: u64| (count > 0).then_some(count);
    let layers = 0..config.size(Size::Layers);
    let pattern: Vec<u8> = layers.map(|layer| config.is_sparse(layer).into()).collect();
    let is_mixed = config.size(Size::Experts) > 0 && pattern.contains(&0);
    let shared = config.size(Size::SharedExperts) * config.size(Size::ExpertWidth);
    object(json!({
        "num_experts": unless_zero(config.size(Size::Experts)),
        "moe_ffn_hidden_size": unless_zero(config.size(Size::ExpertWidth)),
        "moe_layer_freq": if is_mixed { json!(pattern) } else { json!(1) },
        "moe_router_topk": number(config, &["num_experts_per_tok"], 2.0) as u64,
        "moe_router_enable_expert_bias": config.has_module(Module::RouterBias),
        "moe_shared_expert_intermediate_size": unless_zero(shared),
    }))
}

fn parallel_args(config: &ModelConfig, arrangement: &Arrangement) -> Map<String, Value> {
    let Arrangement {
        tp, pp, vpp, ep, ..
    } = *arrangement;
    let has_experts = config.size(Size::Experts) > 0;
    let etp = if has_experts { arrangement.etp } else { tp };
    let data_ranks = (1..)
        .find(|dp| (dp * tp).is_multiple_of(etp * ep))
        .unwrap_or(1);
    let counts = stage_layers(config, arrangement);
    let is_uneven = counts.iter().any(|&count| count != counts[0]);
    // Megatron needs a stage that it sizes itself, so of two stages only the first is given.
    let last_layers = counts.last().filter(|_| is_uneven && pp > 2);
    let is_te = arrangement.has(Variant::Te);
    let is_legacy = arrangement.has(Variant::LegacyGrouped);
    object(json!({
        "padded_vocab_size": padded_vocabulary(config, arrangement),
        "make_vocab_size_divisible_by": vocabulary_multiple(arrangement),
        "tensor_model_parallel_size": tp,
        "pipeline_model_parallel_size": pp,
        "virtual_pipeline_model_parallel_size": (vpp > 1).then_some(vpp),
        "num_layers_per_virtual_pipeline_stage": (vpp > 1 && !is_uneven).then_some(counts[0] / vpp),
        "expert_model_parallel_size": ep,
        "expert_tensor_parallel_size": etp,
        "context_parallel_size": 1,
        "decoder_first_pipeline_num_layers": counts.first().filter(|_| is_uneven),
        "decoder_last_pipeline_num_layers": last_layers,
        "data_parallel_size": data_ranks,
        "world_size": tp * pp * data_ranks,
        "transformer_impl": if is_te { "transformer_engine" } else { "local" },
        "moe_grouped_gemm": has_experts && (is_te || is_legacy),
        "moe_use_legacy_grouped_gemm": is_legacy,
    }))
}

/// Meta's `params.json`.
pub fn meta_params(config: &ModelConfig, arrangement: &Arrangement) -> Map<String, Value> {
    let width = config.size(Size::Intermediate);
    let mut params = object(json!({
        "dim": config.size(Size::Hidden),
        "n_layers": config.size(Size::Layers),
        "n_heads": config.size(Size::Heads),
        "n_kv_heads": config.size(Size::KvHeads),
        "vocab_size": config.size(Size::Vocabulary),
        "multiple_of": width,
        "norm_eps": norm_epsilon(config),
        "rope_theta": rotary_base(config),
    }));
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
