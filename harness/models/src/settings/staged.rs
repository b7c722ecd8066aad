//! Writes the `args` that Megatron would have saved with a model.

use serde_json::{Map, Value, json};

use super::table::{ROWS, add_other_spellings};
use super::{activation, experts, rotary, window};
use crate::configs::{Object, object};
use crate::layout::fit::{padded_vocabulary, stage_layers, vocabulary_multiple};
use crate::model::config::ModelConfig;
use crate::model::module::Module;
use crate::model::size::Size;
use crate::{Arrangement, Variant};

/// The fields of Megatron's `args` that describe the model and its ranks, all but `params_dtype`. An argument
/// that Megatron has renamed is there in both spellings.
pub fn megatron_args(config: &ModelConfig, arrangement: &Arrangement) -> Map<String, Value> {
    let mut args = megatron_model_args(config);
    args.extend(parallel_args(config, arrangement));
    args
}

pub(super) fn megatron_model_args(config: &ModelConfig) -> Object {
    let standard = config.standard();
    let fields = standard.text_fields();
    let mut args = Object::new();
    for row in ROWS {
        args.extend(row.argument_for(fields));
    }
    args.extend(structure_args(config));
    let is_gated = config.has_module(Module::GATE) || config.has_module(Module::EXPERT_GATE);
    args.extend(activation::to_args(fields, is_gated));
    if !config.has_module(Module::POSITIONS) {
        args.extend(rotary::to_args(fields));
    }
    args.extend(window::to_args(fields));
    args.extend(experts::to_args(config, fields));
    let mut context_fields = rotary::CONTEXT_FIELDS.iter();
    if let Some(context) = context_fields.find_map(|name| fields.get(*name)) {
        args.extend(object(
            json!({"max_position_embeddings": context, "seq_length": context}),
        ));
    }
    add_other_spellings(&mut args);
    args
}

/// The arguments that follow from which tensors the model has, and from their sizes.
fn structure_args(config: &ModelConfig) -> Object {
    let is_latent = config.has_module(Module::KV_UP);
    let learns_positions = config.has_module(Module::POSITIONS);
    let mut args = object(json!({
        "num_layers": config.size(Size::Layers),
        "hidden_size": config.size(Size::Hidden),
        "ffn_hidden_size": config.size(Size::Intermediate),
        "num_attention_heads": config.size(Size::Heads),
        "group_query_attention": config.size(Size::KvHeads) < config.size(Size::Heads),
        "num_query_groups": config.size(Size::KvHeads),
        "kv_channels": config.size(Size::HeadDim),
        "multi_latent_attention": is_latent,
        "normalization": if config.has_bias(Module::FINAL_NORM) { "LayerNorm" } else { "RMSNorm" },
        "apply_layernorm_1p": config.has_zero_centered_norms(),
        "position_embedding_type": if learns_positions { "learned_absolute" } else { "rope" },
        "rotary_base": 10_000,
        "rotary_percent": 1.0,
        "rotary_interleaved": false,
        "add_bias_linear": config.has_bias(Module::OUTPUT),
        "add_qkv_bias": config.has_bias(Module::QUERY),
        "qk_layernorm": is_latent || config.has_module(Module::QUERY_NORM),
        "untie_embeddings_and_output_weights": !config.is_tied(),
        "vocab_size": config.size(Size::Vocabulary),
        "moe_router_enable_expert_bias": config.has_module(Module::ROUTER_BIAS),
    }));
    if is_latent {
        let query_rank = config.size(Size::QueryRank);
        args.insert(
            "q_lora_rank".to_owned(),
            json!((query_rank > 0).then_some(query_rank)),
        );
    }
    args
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
