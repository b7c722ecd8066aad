//! A Hugging Face export in memory, each tensor filled with one value.

use std::collections::BTreeMap;

use reshardcheck_models::ModelConfig;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::TestFolder;

pub(super) struct Export {
    pub(super) config: Value,
    pub(super) tensors: BTreeMap<String, Filled>,
}

#[derive(Clone)]
pub(super) struct Filled {
    pub(super) shape: Vec<usize>,
    pub(super) value: f32,
}

impl Export {
    pub(super) fn llama() -> Self {
        Self::of(json!({
            "model_type": "llama",
            "architectures": ["LlamaForCausalLM"],
            "hidden_size": 8,
            "intermediate_size": 12,
            "num_attention_heads": 2,
            "num_hidden_layers": 3,
            "vocab_size": 10,
        }))
    }

    pub(super) fn of(config: Value) -> Self {
        let model = ModelConfig::parse(config.as_object().unwrap()).unwrap();
        let mut tensors = BTreeMap::new();
        for (weight, number) in model.weights().iter().zip(1u16..) {
            let shape = weight.shape.iter().map(|&len| len as usize).collect();
            let value = number.into();
            tensors.insert(weight.name.clone(), Filled { shape, value });
        }
        Self { config, tensors }
    }

    pub(super) fn tensor(&mut self, name: &str) -> &mut Filled {
        self.tensors.get_mut(name).unwrap()
    }

    pub(super) fn remove(&mut self, part_of_name: &str) {
        self.tensors.retain(|name, _| !name.contains(part_of_name));
    }

    pub(super) fn rename(&mut self, rename: impl Fn(&str) -> String) {
        let renamed = self
            .tensors
            .iter()
            .map(|(name, it)| (rename(name), it.clone()));
        self.tensors = renamed.collect();
    }

    pub(super) fn bytes_of(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<u8> {
        let data = |it: &Filled| it.value.to_le_bytes().repeat(it.shape.iter().product());
        let wanted = self.tensors.iter().filter(|(name, _)| is_wanted(name));
        let wanted: Vec<_> = wanted.map(|(name, it)| (name, it, data(it))).collect();
        let views = wanted.iter().map(|(name, it, bytes)| {
            (
                name,
                TensorView::new(safetensors::Dtype::F32, it.shape.clone(), bytes).unwrap(),
            )
        });
        safetensors::serialize(views, None).unwrap()
    }

    pub(super) fn save(&self, work: &TestFolder, folder: &str) {
        work.write(&format!("{folder}/config.json"), self.config.to_string());
        work.write(
            &format!("{folder}/model.safetensors"),
            self.bytes_of(|_| true),
        );
    }

    /// Each layer in a file of its own, the first with the rest.
    pub(super) fn save_sharded(&self, work: &TestFolder) {
        let file_of = |name: &str| {
            let layer: u8 = name
                .split('.')
                .nth(2)
                .and_then(|it| it.parse().ok())
                .unwrap_or(0);
            format!("model-0000{}-of-00003.safetensors", layer + 1)
        };
        let map: BTreeMap<_, _> = self.tensors.keys().map(|it| (it, file_of(it))).collect();
        for file in map.values() {
            work.write(
                &format!("m/{file}"),
                self.bytes_of(|name| file_of(name) == *file),
            );
        }
        work.write(
            "m/model.safetensors.index.json",
            json!({"weight_map": map}).to_string(),
        );
        work.write("m/config.json", self.config.to_string());
    }
}
