use reshardcheck_core::Dtype;
use serde_json::json;

use super::*;

/// Each layer is a number and its modules.
fn messages(layers: &[(u64, &[&str])], config: Value) -> Vec<String> {
    let mut names = Vec::new();
    for (number, modules) in layers {
        names.extend(
            modules
                .iter()
                .map(|it| format!("layers.{number}.{it}.weight")),
        );
    }
    let tensor = |name| LogicalTensor::new(name, Dtype::Float32, &[2, 2]);
    let tensors: Vec<_> = names.iter().map(tensor).collect();
    let findings = uneven_layers(&WeightTable::of(&tensors), config.as_object().unwrap());
    findings
        .into_iter()
        .map(|finding| finding.message)
        .collect()
}

const FULL: &[&str] = &["q", "k", "up"];

#[test]
fn lost_layers_are_found_between_others_and_by_the_config() {
    let found = messages(&[(0, FULL), (2, FULL)], json!({"num_hidden_layers": 5}));
    assert_eq!(found, [r#""layers" has no number 1, 3-4, only 0, 2"#]);
}

#[test]
fn a_layer_that_lacks_what_the_others_have_is_found() {
    let found = messages(&[(0, FULL), (1, &["q", "k"]), (2, FULL)], json!({}));
    assert!(
        found.len() == 1 && found[0].ends_with(r#""layers.1.up.weight""#),
        "{found:?}"
    );
}

#[test]
fn a_lost_expert_is_one_finding() {
    let experts = ["experts.0.a", "experts.0.b", "experts.1.a", "experts.1.b"];
    let found = messages(
        &[(0, &experts), (1, &experts[2..]), (2, &experts)],
        json!({}),
    );
    assert_eq!(found, [r#""layers.1.experts" has no number 0, only 1"#]);
}

#[test]
fn layers_that_differ_by_design_raise_nothing() {
    let hybrid: &[(u64, &[&str])] = &[(0, FULL), (1, &["mamba", "up"]), (2, FULL)];
    let sequential: &[(u64, &[&str])] = &[(0, &["conv"]), (2, &["conv"]), (4, &["conv"])];
    let t5: &[(u64, &[&str])] = &[
        (0, &["q", "k", "relative_attention_bias"]),
        (1, &["q", "k"]),
    ];
    let alternating: &[(u64, &[&str])] = &[(0, &FULL[..2]), (1, FULL), (2, &FULL[..2]), (3, FULL)];
    let normed = ["conv", "conv.parametrizations"];
    let weight_normed: &[(u64, &[&str])] = &[(0, &normed), (3, &normed)];
    for layers in [hybrid, sequential, weight_normed, t5, alternating] {
        assert_eq!(messages(layers, json!({})), [""; 0]);
    }
}

#[test]
fn the_text_config_counts_the_layers_beside_a_tower_and_the_stacked_experts() {
    let tensor = |name: &str, shape: &[u64]| LogicalTensor::new(name, Dtype::Float32, shape);
    let tensors = [
        tensor("vision.layers.0.q.weight", &[2, 2]),
        tensor("vision.layers.0.k.weight", &[2, 2]),
        tensor("text.layers.0.q.weight", &[2, 2]),
        tensor("text.layers.0.mlp.experts.down_proj", &[4, 2, 2]),
    ];
    let count = |layers: u64, experts: u64| {
        let config = json!({"text_config": {"num_hidden_layers": layers, "num_experts": experts}});
        uneven_layers(&WeightTable::of(&tensors), config.as_object().unwrap()).len()
    };
    assert_eq!([count(1, 4), count(2, 4), count(1, 8)], [0, 1, 1]);
}
