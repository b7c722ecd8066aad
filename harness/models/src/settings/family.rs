//! The families of models that Megatron's arguments describe in full.
//!
//! Only for these can a config be written from the arguments, or an argument be known to have no equivalent.
//! Any other family has code of its own in Megatron, which may fix what its arguments leave at their defaults.

use serde_json::{Value, json};

use super::arguments::Settings;
use crate::configs::{Object, is_same, is_unset, object};

pub(super) struct Family {
    pub(super) model_type: &'static str,
    pub(super) class: &'static str,
    /// The fields that its config needs.
    fields: &'static [&'static [&'static str]],
    /// Of the [`STRUCTURE_FLAGS`], those that it must have set.
    flags_on: &'static [&'static str],
    /// Of the [`STRUCTURE_FLAGS`], those that it can have set or not.
    flags_free: &'static [&'static str],
}

/// The flags that decide which tensors a model has. A family has them off unless it lists them.
#[rustfmt::skip]
const STRUCTURE_FLAGS: &[&str] = &[
    "add_bias_linear", "add_qkv_bias", "qk_layernorm", "multi_latent_attention", "num_experts",
    "moe_router_enable_expert_bias", "moe_shared_expert_intermediate_size", "moe_shared_expert_gate",
    "moe_latent_size", "attention_output_gate", "experimental_attention_variant", "linear_attention_freq",
    "heterogeneous_layers_config_path", "enable_mhc_connections", "wide_residual", "moe_num_hash_layers",
];

/// The arguments that change what a model computes, and that none of these families has.
#[rustfmt::skip]
const WITHOUT_EQUIVALENT: &[&str] = &[
    "apply_residual_connection_post_layernorm", "qk_l2_norm", "no_rope_freq", "attn_logit_softcapping",
    "final_logit_softcapping", "activation_func_clamp_value", "activation_func_tanh_clamp_scale",
    "glu_linear_offset", "use_mup", "attention_chunk_size", "moe_apply_probs_on_input", "moe_shortcut_connection",
    "moe_router_topk_limited_devices",
];

#[rustfmt::skip]
const DECODER: &[&str] = &[
    "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads",
    "vocab_size", "hidden_act", "rms_norm_eps", "tie_word_embeddings", "max_position_embeddings", "rope_parameters",
];
const QWEN_WINDOW: &[&str] = &["sliding_window", "use_sliding_window", "layer_types"];

#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    Family {
        model_type: "llama", class: "LlamaForCausalLM",
        fields: &[DECODER, &["head_dim", "attention_bias", "mlp_bias"]],
        flags_on: &[], flags_free: &["add_bias_linear"],
    },
    Family {
        model_type: "mistral", class: "MistralForCausalLM",
        fields: &[DECODER, &["head_dim", "sliding_window"]],
        flags_on: &[], flags_free: &[],
    },
    Family {
        model_type: "qwen2", class: "Qwen2ForCausalLM",
        fields: &[DECODER, QWEN_WINDOW, &["head_dim"]],
        flags_on: &["add_qkv_bias"], flags_free: &[],
    },
    Family {
        model_type: "qwen3", class: "Qwen3ForCausalLM",
        fields: &[DECODER, QWEN_WINDOW, &["head_dim", "attention_bias"]],
        flags_on: &["qk_layernorm"], flags_free: &[],
    },
    Family {
        model_type: "mixtral", class: "MixtralForCausalLM",
        fields: &[DECODER, &["head_dim", "sliding_window", "num_local_experts", "num_experts_per_tok"]],
        flags_on: &["num_experts"], flags_free: &[],
    },
    Family {
        model_type: "qwen3_moe", class: "Qwen3MoeForCausalLM",
        fields: &[DECODER, &[
            "head_dim", "attention_bias", "sliding_window", "use_sliding_window", "num_experts", "num_experts_per_tok",
            "moe_intermediate_size", "norm_topk_prob", "mlp_only_layers", "decoder_sparse_step",
        ]],
        flags_on: &["num_experts", "qk_layernorm"], flags_free: &[],
    },
    Family {
        model_type: "deepseek_v3", class: "DeepseekV3ForCausalLM",
        fields: &[DECODER, &[
            "attention_bias", "q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim",
            "rope_interleave", "n_routed_experts", "n_shared_experts", "num_experts_per_tok", "moe_intermediate_size",
            "norm_topk_prob", "routed_scaling_factor", "n_group", "topk_group", "first_k_dense_replace",
            "num_nextn_predict_layers",
        ]],
        flags_on: &["multi_latent_attention", "qk_layernorm", "num_experts", "moe_router_enable_expert_bias"],
        flags_free: &["moe_shared_expert_intermediate_size"],
    },
    Family {
        model_type: "gpt2", class: "GPT2LMHeadModel",
        fields: &[&[
            "n_layer", "n_embd", "n_inner", "n_head", "n_positions", "vocab_size", "activation_function",
            "layer_norm_epsilon", "tie_word_embeddings", "scale_attn_weights", "scale_attn_by_inverse_layer_idx",
        ]],
        flags_on: &["add_bias_linear"], flags_free: &[],
    },
];

impl Family {
    pub(super) fn named(model_type: &str) -> Option<&'static Self> {
        FAMILIES
            .iter()
            .find(|family| family.model_type == model_type)
    }

    /// The family that comes closest to the settings.
    pub(super) fn closest_to(settings: &Settings) -> &'static Self {
        let is_set = |flag| settings.is_set(flag);
        let model_type = match (is_set("num_experts"), is_set("qk_layernorm")) {
            _ if is_set("multi_latent_attention") => "deepseek_v3",
            (true, true) => "qwen3_moe",
            (true, false) => "mixtral",
            (false, true) => "qwen3",
            _ if !settings.is_gated() => "gpt2",
            _ if is_set("add_qkv_bias") && !is_set("add_bias_linear") => "qwen2",
            _ if is_set("window_size") => "mistral",
            _ => "llama",
        };
        Self::named(model_type).expect("the table has each of these")
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &'static str> {
        self.fields.iter().copied().flatten().copied()
    }

    /// The arguments under which Megatron has other tensors than this family.
    pub(super) fn structure_conflicts(&self, settings: &Settings) -> Vec<&'static str> {
        let mut conflicts = Vec::new();
        for &flag in STRUCTURE_FLAGS {
            let is_void = flag.starts_with("moe_") && !settings.is_set("num_experts")
                || flag == "add_qkv_bias" && settings.is_set("add_bias_linear");
            let is_as_needed = settings.is_set(flag) == self.flags_on.contains(&flag);
            if settings.has(flag) && !is_void && !is_as_needed && !self.flags_free.contains(&flag) {
                conflicts.push(flag);
            }
        }
        let is_gpt2 = self.model_type == "gpt2";
        let gate_flag = ["swiglu", "gated_linear_unit"]
            .into_iter()
            .find(|flag| settings.has(flag));
        conflicts.extend(gate_flag.filter(|_| settings.is_gated() == is_gpt2));
        if settings
            .word("normalization")
            .is_some_and(|norm| (norm == "LayerNorm") != is_gpt2)
        {
            conflicts.push("normalization");
        }
        let positions = settings.word("position_embedding_type");
        if positions.is_some_and(|kind| (kind == "learned_absolute") != is_gpt2) {
            conflicts.push("position_embedding_type");
        }
        if settings
            .word("softmax_type")
            .is_some_and(|kind| kind != "vanilla")
        {
            conflicts.push("softmax_type");
        }
        let letters = settings.hybrid_letters();
        if letters.is_some_and(|all| {
            settings.layers().is_none() || all.iter().any(|it| !"*-E".contains(*it))
        }) {
            conflicts.push("hybrid_override_pattern");
        }
        conflicts
    }

    /// The arguments under which Megatron has this family's tensors, but computes something else with them.
    pub(super) fn computation_conflicts(&self, settings: &Settings) -> Vec<&'static str> {
        let is_in_use = |flag: &&str| !flag.starts_with("moe_") || settings.is_set("num_experts");
        let flags = WITHOUT_EQUIVALENT.iter().copied().filter(is_in_use);
        let mut conflicts: Vec<&str> = flags.filter(|flag| settings.is_set(flag)).collect();
        let usual_scale = settings.number("kv_channels").map(|width| width.powf(-0.5));
        if settings
            .given("softmax_scale")
            .is_some_and(|scale| !is_same(scale, &json!(usual_scale)))
        {
            conflicts.push("softmax_scale");
        }
        let router = if self.model_type == "deepseek_v3" {
            "sigmoid"
        } else {
            "softmax"
        };
        let score = "moe_router_score_function";
        if settings.is_set("num_experts") && settings.word(score).is_some_and(|it| it != router) {
            conflicts.push(score);
        }
        conflicts
    }

    /// The fields for which Megatron has no argument, with the values that describe what it does.
    pub(super) fn fixed_fields(settings: &Settings) -> Object {
        let mut fields = object(json!({
            "scale_attn_weights": true,
            "scale_attn_by_inverse_layer_idx": false,
            "rope_interleave": true,
        }));
        if let Some(has_biases) = settings.args.get("add_bias_linear").map(|it| !is_unset(it)) {
            for field in ["attention_bias", "mlp_bias"] {
                fields.insert(field.to_owned(), Value::Bool(has_biases));
            }
        }
        fields
    }
}
