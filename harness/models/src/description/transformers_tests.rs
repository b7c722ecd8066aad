//! Holds every built-in description to transformers itself, in one Python process.

use std::process::Command;

use serde_json::{Map, Value, json};

use super::{Description, model_types};
use crate::{Arrangement, ModelConfig, Size, Sizes, arrange};

/// No two sizes are equal unless a model needs them to be.
fn sizes() -> Sizes {
    Sizes::from_fn(|size| match size {
        Size::Layers | Size::Heads | Size::Experts => 4,
        Size::Hidden => 48,
        Size::KvHeads | Size::SharedExperts => 2,
        Size::HeadDim => 16,
        Size::Intermediate => 40,
        Size::Vocabulary => 50,
        Size::Positions => 14,
        Size::ExpertWidth => 24,
        Size::DenseLayers => 1,
        Size::QueryRank => 20,
        Size::KvRank => 10,
        Size::RopeDim => 8,
        Size::ValueDim => 6,
    })
}

/// The plain config of an architecture, the same with each flag turned over, and its default one made small.
fn configs_of(model_type: &str) -> Vec<ModelConfig> {
    let description = Description::built_in(model_type).unwrap();
    let mut sizes = sizes();
    if description.dimensions.contains_key("kv_rank") {
        sizes[Size::KvHeads] = sizes[Size::Heads];
    }
    let with = |flags: Map<String, Value>| ModelConfig::new(model_type, &sizes, &flags).unwrap();
    let plain = with(Map::new());
    let mut flags = Map::new();
    for (name, dimension) in &description.dimensions {
        let is_set = plain.dimension(name) > 0;
        flags.extend(dimension.flag.clone().map(|flag| (flag, (!is_set).into())));
    }
    let mut configs: Vec<_> =
        (flags.into_iter().map(|flag| with(Map::from_iter([flag])))).collect();
    for (field, value) in [
        ("q_lora_rank", Value::Null),
        ("moe_latent_size", json!(8)),
        ("decoder_sparse_step", json!(2)),
        ("interleave_moe_layer_step", json!(2)),
        ("add_cross_attention", json!(true)),
    ] {
        if description.field_in(plain.defaults(), field).is_some() {
            configs.push(with(Map::from_iter([(field.to_owned(), value)])));
        }
    }
    let mut full_size = description.defaults.clone();
    full_size.insert("model_type".to_owned(), model_type.into());
    if model_type == "deepseek_v2" {
        // This class has no usable default for the field.
        full_size.insert("num_experts_per_tok".to_owned(), 2.into());
    }
    configs.push(
        ModelConfig::parse(&full_size)
            .unwrap()
            .resized(&sizes, 1)
            .unwrap(),
    );
    configs.push(plain);
    configs
}

fn tensors(config: &ModelConfig, arrangement: &str) -> Map<String, Value> {
    let files = arrange(config, &arrangement.parse::<Arrangement>().unwrap()).unwrap();
    let tensors = files[0].tensors.iter();
    (tensors.map(|it| (it.key.clone(), json!(it.shape)))).collect()
}

#[test]
#[ignore = "needs RESHARDCHECK_PYTHON, an interpreter with torch and transformers"]
fn transformers_has_the_tensors_and_defaults_of_every_description() {
    let mut claims = Vec::new();
    for config in model_types().into_iter().flat_map(configs_of) {
        let buffers = config.weights().iter().filter(|it| it.is_buffer());
        let parameters = config.named_parameters().into_iter().flatten();
        let parameters = parameters.map(|it| json!([it.name, config.has_weight_decay(&it.name)]));
        claims.push(json!({
            "parameters": parameters.collect::<Vec<_>>(),
            "config": config.json(),
            "class": config.description().class,
            "defaults": config.defaults(),
            "saved": tensors(&config, "hf"),
            "in_memory": tensors(&config, "hf:stacked"),
            "buffers": buffers.count(),
        }));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &claims).unwrap();
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/python/check_descriptions.py"
    );
    let python = std::env::var_os("RESHARDCHECK_PYTHON").expect("RESHARDCHECK_PYTHON is set");
    let mut command = Command::new(python);
    let status = command
        .arg(script)
        .arg(file.path())
        .env("HF_HUB_OFFLINE", "1")
        .status();
    assert!(status.unwrap().success());
}
