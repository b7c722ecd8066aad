//! The built-in descriptions, and users' descriptions with and without mistakes.

use serde_json::{Map, json};

use super::*;
use crate::configs::object;
use crate::{Arrangement, ModelConfig, Size, Sizes, arrange};

const OWN_MODEL: &str = r#"
model_type = "mine"
extends = ["llama"]

[dimensions]
bottleneck = { field = "bottleneck_size" }

[modules]
bottleneck = { per = "layer", shape = ["2 * bottleneck", "hidden"], bias = true }

[names.hf]
rules = [{ key = "bottleneck", holds = ["bottleneck"] }]
"#;

fn own_config(text: &str) -> Result<ModelConfig, ModelError> {
    let json = object(json!({
        "model_type": "mine", "num_hidden_layers": 2, "hidden_size": 4, "num_attention_heads": 2,
        "intermediate_size": 6, "vocab_size": 5, "bottleneck_size": 3,
    }));
    ModelConfig::described(&json, Description::parse(text, "mine.toml")?)
}

#[test]
fn every_convention_of_every_architecture_has_a_place_for_each_weight() {
    let sizes = (Sizes::from_fn(|_| 4).with(Size::Hidden, 16)).with(Size::DenseLayers, 1);
    for model_type in model_types() {
        let config = ModelConfig::new(model_type, &sizes, &Map::new()).unwrap();
        assert_eq!(config.model_type(), model_type);
        for &convention in config.conventions() {
            let files = arrange(&config, &Arrangement::whole(convention));
            let files = files.unwrap_or_else(|error| panic!("{model_type}: {error}"));
            let mut elements = vec![0; config.weights().len()];
            let tensors = files.iter().flat_map(|file| &file.tensors);
            for block in tensors.flat_map(|tensor| &tensor.blocks) {
                elements[block.weight] += block.region.extent.iter().product::<u64>();
            }
            for (weight, placed) in config.weights().iter().zip(elements) {
                let expected: u64 = weight.shape.iter().product();
                assert_eq!(
                    placed, expected,
                    "{model_type} {convention} {}",
                    weight.name
                );
            }
        }
    }
}

#[test]
fn a_description_adds_a_module_to_the_architecture_that_it_extends() {
    let config = own_config(OWN_MODEL).unwrap();
    let shape_of = |name: &str| {
        let weight = config.weights().iter().find(|it| it.name == name);
        weight.unwrap().shape.clone()
    };
    assert_eq!(shape_of("model.layers.1.bottleneck.weight"), [6, 4]);
    assert_eq!(shape_of("model.layers.1.bottleneck.bias"), [6]);
    assert_eq!(shape_of("model.layers.1.mlp.up_proj.weight"), [6, 4]);
    assert_eq!(config.description().text(), Some(OWN_MODEL));
}

#[test]
fn a_convention_refuses_a_module_whose_role_it_does_not_know() {
    let megatron = Arrangement::whole(Convention::Megatron);
    let error = arrange(&own_config(OWN_MODEL).unwrap(), &megatron).unwrap_err();
    let message = "megatron has no place for \"model.layers.0.bottleneck.weight\"";
    assert_eq!(error.to_string(), message);
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    for (right, wrong, line, cause) in [
        ("[\"llama\"]", "[\"lama\"]", 3, "no built-in architecture"),
        ("{ field", "{ feild", 6, "unknown field"),
        ("2 * bottleneck", "2 * botleneck", 9, "no dimension"),
        ("2 * bottleneck", "2 * (", 9, "no formula"),
        (
            "holds = [\"bottleneck",
            "holds = [\"neck",
            12,
            "no module's role",
        ),
        (
            "field = \"bottleneck_size\"",
            "value = \"bottleneck\"",
            6,
            "itself",
        ),
        ("[modules]", "[modules", 8, ""),
    ] {
        let error = own_config(&OWN_MODEL.replace(right, wrong)).unwrap_err();
        let message = error.to_string();
        let start = format!("mine.toml, line {line}: ");
        assert!(
            message.starts_with(&start) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn absurd_sizes_are_refused_before_anything_is_listed() {
    for (field, value, cause) in [
        ("num_hidden_layers", json!(1 << 20), "the number of layers"),
        (
            "vision_config.depth",
            json!(1 << 20),
            "the number of vision.",
        ),
        ("num_experts", json!(1 << 20), "layers times experts"),
        (
            "linear_num_key_heads",
            json!(1 << 20),
            "the heads of linear_attention",
        ),
        ("hidden_size", json!(-1), "a whole number"),
    ] {
        let flags = Map::from_iter([(field.to_owned(), value)]);
        let error = ModelConfig::new("qwen3_5_moe", &Sizes::from_fn(|_| 4), &flags).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
