use serde_json::{Value, json};

use super::*;

fn llama_defaults() -> Value {
    json!({
        "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null,
        "num_hidden_layers": 32, "hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": 2048,
        "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}, "eos_token_id": 2,
    })
}

fn compare(defaults: &Value, a: Value, b: Value) -> ConfigComparison {
    let [a, b] = [a, b].map(|json| StandardConfig::new(&object(json), &object(defaults.clone())));
    for side in [&a, &b] {
        assert_eq!(
            side.with_json(&side.fields).fields,
            side.fields,
            "the form is not stable"
        );
    }
    compare_configs(&a, &b, &[])
}

#[track_caller]
fn assert_differ(defaults: &Value, a: Value, b: Value, expected: &[&str]) {
    for comparison in [
        compare(defaults, a.clone(), b.clone()),
        compare(defaults, b, a),
    ] {
        let fields: Vec<&str> = comparison.different.iter().map(|it| &*it.field).collect();
        assert_eq!(fields, expected);
        assert!(comparison.not_compared.is_empty(), "{comparison:?}");
    }
}

#[test]
fn special_floats_are_read_in_both_spellings_and_never_inside_strings() {
    let bare = r#"{"a": [0.0, Infinity,-Infinity], "b": NaN, "c": "x\\", "d": "\": NaN"}"#;
    let tag = |word: &str| json!({"__float__": word});
    let expected = json!({"a": [0.0, tag("Infinity"), tag("-Infinity")], "b": tag("NaN"), "c": "x\\", "d": "\": NaN"});
    assert_eq!(parse_python_json::<Value>(bare).unwrap(), expected);
    assert!(parse_python_json::<Value>(r#"{"a": Infinityy}"#).is_err());
}

#[test]
fn defaults_older_spellings_and_bookkeeping_are_no_difference() {
    let old = json!({"hidden_size": 16, "num_attention_heads": 4, "rope_theta": 500000, "torch_dtype": "float32",
        "rope_scaling": {"type": "yarn", "factor": 4}, "hidden_act": "swish", "use_cache": false, "top_k": 5});
    let new = json!({"hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 4,
        "rms_norm_eps": 1e-6f32, "transformers_version": "5.0.0", "top_k": 50, "sliding_window": null,
        "rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 5e5, "beta_fast": 32.0,
            "original_max_position_embeddings": 2048}});
    assert_differ(&llama_defaults(), old, new, &[]);
}

#[test]
fn a_field_that_changes_the_computation_is_named() {
    let linear = json!({"rope_type": "linear", "factor": 2.0});
    for (edit, expected) in [
        (
            json!({"rope_theta": 5e5}),
            &["rope_parameters.rope_theta"][..],
        ),
        (
            json!({"rope_scaling": linear}),
            &["rope_parameters.factor", "rope_parameters.rope_type"],
        ),
        (json!({"rms_norm_eps": 1e-5}), &["rms_norm_eps"]),
        (json!({"num_attention_heads": 16}), &["num_attention_heads"]),
        (json!({"num_key_value_heads": 8}), &["num_key_value_heads"]),
        (json!({"sliding_window": 8}), &["sliding_window"]),
        (
            json!({"quantization_config": {"quant_method": "fp8"}}),
            &["quantization_config.quant_method"],
        ),
    ] {
        assert_differ(&llama_defaults(), json!({}), edit, expected);
    }
}

#[test]
fn an_unknown_field_differs_only_if_both_sides_give_it() {
    let defaults = llama_defaults();
    assert_differ(&defaults, json!({"own": 1}), json!({"own": 2}), &["own"]);
    let comparison = compare(
        &defaults,
        json!({"own": 1, "eos_token_id": 3}),
        json!({"eos_token_id": 4}),
    );
    assert!(comparison.different.is_empty());
    assert_eq!(Vec::from_iter(comparison.not_compared), ["own"]);
    assert_eq!(comparison.harmless[0].field, "eos_token_id");
}

#[test]
fn a_passed_over_path_covers_the_fields_in_it() {
    let standard = |json| StandardConfig::new(&object(json), &object(llama_defaults()));
    let edited = standard(json!({"rope_theta": 1, "hidden_size": 8}));
    let comparison = compare_configs(
        &standard(json!({})),
        &edited,
        &["rope_parameters".to_owned()],
    );
    assert_eq!(comparison.different.len(), 1);
    assert!(
        comparison
            .not_compared
            .contains("rope_parameters.rope_theta")
    );
}

#[test]
fn a_window_counts_only_where_a_layer_uses_it() {
    let qwen = json!({"num_hidden_layers": 2, "use_sliding_window": false, "sliding_window": 4096,
        "max_window_layers": 28, "layer_types": null});
    let unused = json!({"sliding_window": 8, "max_window_layers": 1});
    assert_differ(
        &qwen,
        unused,
        json!({"layer_types": ["full_attention", "full_attention"]}),
        &[],
    );
    let used = json!({"use_sliding_window": true, "sliding_window": 8, "max_window_layers": 1});
    let comparison = compare(&qwen, json!({}), used);
    assert_eq!(
        comparison.different[0].b.value,
        json!(["full_attention", "sliding_attention"])
    );
}

#[test]
fn nested_configs_count_in_their_older_spellings_too() {
    let [full, sliding] = ["full_attention", "sliding_attention"];
    let defaults = json!({"tie_word_embeddings": true, "vision_config": {"patch_size": 14},
        "text_config": {"num_hidden_layers": 4, "layer_types": [sliding, sliding, full, sliding],
            "rope_parameters": {full: {"rope_theta": 1e6}, sliding: {"rope_theta": 1e4}}}});
    let old = json!({"num_hidden_layers": 6, "rope_theta": 5e5, "rope_scaling": {"rope_type": "linear", "factor": 8}});
    let mut new = json!({"text_config": {"num_hidden_layers": 6, "tie_word_embeddings": true,
        "layer_types": [sliding, sliding, full, sliding, sliding, full],
        "rope_parameters": {full: {"rope_theta": 5e5, "rope_type": "linear", "factor": 8}, sliding: {"rope_theta": 1e4}}}});
    assert_differ(&defaults, old.clone(), new.clone(), &[]);
    new["vision_config"] = json!({"patch_size": 16});
    new["text_config"]["rope_parameters"][sliding]["rope_theta"] = 5e5.into();
    let expected = [
        "text_config.rope_parameters.sliding_attention.rope_theta",
        "vision_config.patch_size",
    ];
    assert_differ(&defaults, old, new, &expected);
}

#[test]
fn an_alias_counts_only_in_a_class_that_has_it() {
    let gpt2 = json!({"n_head": 12, "n_embd": 8, "n_inner": null});
    assert_differ(
        &gpt2,
        json!({"n_head": 4, "n_inner": 32}),
        json!({"num_attention_heads": 4}),
        &[],
    );
    let llama = compare(
        &llama_defaults(),
        json!({"n_head": 4}),
        json!({"num_attention_heads": 4}),
    );
    assert_eq!(llama.different[0].field, "num_attention_heads");
}

#[test]
fn a_list_of_layers_that_is_left_out_follows_from_its_interval() {
    let llama4 = json!({"num_hidden_layers": 2, "interleave_moe_layer_step": 2, "moe_layers": null,
        "no_rope_layer_interval": 2, "no_rope_layers": null, "attention_chunk_size": 8, "layer_types": null});
    let saved = json!({"moe_layers": [1], "no_rope_layers": [1, 0], "layer_types": ["chunked_attention", "full_attention"]});
    assert_differ(&llama4, json!({}), saved, &[]);
    assert_differ(
        &llama4,
        json!({}),
        json!({"moe_layers": [0]}),
        &["moe_layers"],
    );
}
