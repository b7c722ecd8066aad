use serde_json::{Value, json};

use super::*;
use crate::configs::{StandardConfig, object};

fn llama_args(edits: Value) -> Settings {
    let mut args = object(json!({
        "num_layers": 4, "hidden_size": 16, "ffn_hidden_size": 24, "num_attention_heads": 4, "kv_channels": 4,
        "group_query_attention": true, "num_query_groups": 2, "swiglu": true, "normalization": "RMSNorm",
        "layernorm_epsilon": 1e-6, "position_embedding_type": "rope", "max_position_embeddings": 64,
        "rotary_base": 500_000, "rotary_percent": 1.0, "use_rope_scaling": false, "window_size": null,
        "add_bias_linear": false, "add_qkv_bias": false, "qk_layernorm": false, "vocab_size": 40,
        "padded_vocab_size": 48, "untie_embeddings_and_output_weights": true, "num_experts": null,
        "moe_layer_freq": 1, "moe_router_topk": 2, "moe_router_pre_softmax": false,
        "moe_router_score_function": "softmax", "moe_router_topk_scaling_factor": null,
    }));
    args.extend(object(edits));
    Settings::of_megatron(&args).unwrap()
}

fn standard(json: Value) -> StandardConfig {
    let defaults = json!({"num_key_value_heads": null, "rope_parameters": {"rope_theta": 10000.0}});
    StandardConfig::new(&object(json), &object(defaults))
}

#[test]
fn each_field_of_a_written_config_comes_from_an_argument() {
    let experts =
        json!({"num_experts": 4, "qk_layernorm": true, "moe_layer_freq": 2, "moe_router_topk": 3});
    for (edits, expected) in [
        (
            json!({}),
            json!({"model_type": "llama", "rope_theta": 5e5, "rms_norm_eps": 1e-6, "bos_token_id": null}),
        ),
        (
            json!({"group_query_attention": false}),
            json!({"num_key_value_heads": 4}),
        ),
        (json!({"vocab_size": null}), json!({"vocab_size": 48})),
        (
            json!({"squared_relu": true, "gated_linear_unit": true}),
            json!({"hidden_act": "relu2"}),
        ),
        (
            json!({"window_size": [7, 0]}),
            json!({"model_type": "mistral", "sliding_window": 8}),
        ),
        (
            json!({"rotary_seq_len_interpolation_factor": 2}),
            json!({"rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
        ),
        (
            json!({"hybrid_layer_pattern": "*-|*-"}),
            json!({"num_hidden_layers": 2}),
        ),
        (
            experts,
            json!({"mlp_only_layers": [1, 3], "num_experts_per_tok": 3, "norm_topk_prob": true}),
        ),
    ] {
        let settled = llama_args(edits).as_config();
        assert!(
            settled.inexpressible.is_empty() && settled.unstated.is_empty(),
            "{settled:?}"
        );
        for (field, value) in object(expected) {
            assert_eq!(
                settled.json.get(&field).unwrap_or(&Value::Null),
                &value,
                "{field}"
            );
        }
    }
}

#[test]
fn a_setting_without_a_field_is_named() {
    for (edits, argument) in [
        (json!({"rotary_percent": 0.5}), "rotary_percent"),
        (json!({"normalization": "LayerNorm"}), "normalization"),
        (
            json!({"position_embedding_type": "none"}),
            "position_embedding_type",
        ),
        (json!({"softmax_scale": 0.1}), "softmax_scale"),
        (json!({"window_size": [7, 7]}), "window_size"),
        (
            json!({"window_size": [7, 0], "window_attn_skip_freq": 2}),
            "window_attn_skip_freq",
        ),
        (
            json!({"apply_residual_connection_post_layernorm": true}),
            "apply_residual_connection_post_layernorm",
        ),
        (
            json!({"num_experts": 4, "moe_router_pre_softmax": true}),
            "moe_router_pre_softmax",
        ),
        (
            json!({"num_experts": 4, "moe_router_score_function": "sigmoid"}),
            "moe_router_score_function",
        ),
        (
            json!({"num_experts": 4, "moe_router_topk_scaling_factor": 2.5}),
            "moe_router_topk_scaling_factor",
        ),
        (
            json!({"num_experts": 4, "moe_layer_freq": 2}),
            "moe_layer_freq",
        ),
    ] {
        let settled = llama_args(edits).as_config();
        assert_eq!(
            Vec::from_iter(settled.inexpressible.iter().map(|it| it.argument)),
            [argument]
        );
    }
}

#[test]
fn the_settings_win_over_a_config_that_contradicts_them() {
    let settings = llama_args(json!({}));
    let right = Value::Object(settings.as_config().json);
    for (edits, origin, expected) in [
        (json!({}), ConfigOrigin::Borrowed, vec![]),
        (
            json!({"rope_theta": null}),
            ConfigOrigin::Own,
            vec!["rotary_base"],
        ),
        (
            json!({"rms_norm_eps": 1e-5}),
            ConfigOrigin::Own,
            vec!["layernorm_epsilon"],
        ),
        (
            json!({"sliding_window": 8}),
            ConfigOrigin::Borrowed,
            vec!["window_size"],
        ),
        (
            json!({"vocab_size": 48, "max_position_embeddings": 128}),
            ConfigOrigin::Own,
            vec![],
        ),
        (
            json!({"vocab_size": 48}),
            ConfigOrigin::Borrowed,
            vec!["vocab_size"],
        ),
        (
            json!({"max_position_embeddings": 32}),
            ConfigOrigin::Borrowed,
            vec!["max_position_embeddings"],
        ),
    ] {
        let mut json = object(right.clone());
        json.extend(object(edits));
        let settled = settings.laid_over(&standard(json.into()), origin);
        assert_eq!(
            Vec::from_iter(settled.contradictions.iter().map(|it| it.argument)),
            expected
        );
        let again = settings.laid_over(&standard(settled.json.into()), origin);
        assert!(again.contradictions.is_empty(), "{again:?}");
    }
}

#[test]
fn a_family_with_code_of_its_own_is_held_only_to_what_the_arguments_must_mean() {
    let settings =
        llama_args(json!({"apply_layernorm_1p": true, "softmax_scale": 0.1, "qk_layernorm": true}));
    let gemma = |hidden: u64| {
        let text = json!({"hidden_size": hidden, "hidden_activation": "gelu_pytorch_tanh", "sliding_window": 8,
            "rope_theta": 1e6, "rope_local_base_freq": 1e4});
        settings.laid_over(
            &standard(json!({"model_type": "gemma3", "text_config": text})),
            ConfigOrigin::Own,
        )
    };
    assert!(gemma(16).contradictions.is_empty() && gemma(16).inexpressible.is_empty());
    assert!(
        gemma(16)
            .unstated
            .contains(&"text_config.sliding_window".to_owned())
    );
    assert_eq!(gemma(32).contradictions[0].field, "text_config.hidden_size");
}

#[test]
fn metas_params_give_all_but_the_context_length() {
    let params =
        json!({"dim": 32, "n_layers": 2, "n_heads": 4, "vocab_size": -1, "use_scaled_rope": true});
    let sizes = MetaTensorSizes {
        vocabulary: Some(48),
        mlp_width: Some(96),
    };
    let settled = Settings::of_meta(&object(params), sizes)
        .unwrap()
        .as_config();
    assert_eq!(settled.unstated, ["max_position_embeddings"]);
    assert_eq!(settled.json["vocab_size"], 48);
    assert_eq!(settled.json["rope_scaling"]["factor"], 8.0);
}
