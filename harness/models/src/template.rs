//! Makes the config of a model of given sizes.

use serde_json::{Map, Value, json};

use crate::config::ModelConfig;
use crate::error::ModelError;
use crate::fields::{architecture_named, write_sizes};
use crate::size::{Size, Sizes};

/// Positions, where the model has no weight for them.
const CONTEXT: u64 = 64;

pub(crate) fn object(value: Value) -> Map<String, Value> {
    match value {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

impl ModelConfig {
    /// A config that frameworks accept, with `flags` such as `tie_word_embeddings` added to it.
    pub fn new(
        model_type: &str,
        sizes: &Sizes,
        flags: &Map<String, Value>,
    ) -> Result<Self, ModelError> {
        let architecture = architecture_named(model_type)?;
        let mut json = object(json!({
            "architectures": [architecture.class],
            "model_type": model_type,
            "tie_word_embeddings": architecture.is_tied,
            "bos_token_id": 1,
            "eos_token_id": 2,
            "pad_token_id": null,
        }));
        let extra = serde_json::from_str(architecture.extra_config);
        json.extend(object(extra.expect("the table holds JSON")));
        if !architecture
            .fields()
            .any(|field| field.size == Size::Positions)
        {
            json.insert("max_position_embeddings".to_owned(), CONTEXT.into());
        }
        for biases in architecture.biases {
            json.extend(
                biases
                    .flag
                    .map(|flag| (flag.to_owned(), biases.by_default.into())),
            );
        }
        if architecture
            .fields()
            .any(|field| field.size == Size::Experts)
        {
            json.insert(
                "num_experts_per_tok".to_owned(),
                sizes[Size::Experts].min(2).into(),
            );
        }
        write_sizes(architecture, sizes, &mut json);
        json.extend(flags.clone());
        Self::parse(&json)
    }

    /// The same config at other sizes, with what depends on them kept in range.
    pub fn resized(&self, sizes: &Sizes) -> Result<Self, ModelError> {
        let mut json = self.json().clone();
        write_sizes(self.architecture, sizes, &mut json);
        // The case's weights are plain floats, and have no prediction layers.
        for field in ["quantization_config", "auto_map", "rope_scaling"] {
            json.remove(field);
        }
        let layers = sizes[Size::Layers];
        for (field, most) in [
            ("num_nextn_predict_layers", 0),
            ("max_window_layers", layers),
            ("num_experts_per_tok", sizes[Size::Experts]),
            ("n_group", 1),
            ("topk_group", 1),
            ("bos_token_id", 1),
            ("eos_token_id", 2),
            ("pad_token_id", 0),
        ] {
            if let Some(value) = json.get_mut(field).filter(|value| !value.is_null()) {
                *value = value.as_u64().map_or(most, |old| old.min(most)).into();
            }
        }
        if let Some(Value::Array(kinds)) = json.get_mut("layer_types") {
            *kinds = kinds
                .iter()
                .cycle()
                .take(layers as usize)
                .cloned()
                .collect();
        }
        if let Some(Value::Array(dense)) = json.get_mut("mlp_only_layers") {
            dense.retain(|layer| layer.as_u64() < Some(layers));
        }
        if sizes[Size::RopeDim] > 0 {
            let query_width = sizes[Size::HeadDim] + sizes[Size::RopeDim];
            for (field, derived) in [
                ("head_dim", sizes[Size::RopeDim]),
                ("qk_head_dim", query_width),
            ] {
                json.entry(field)
                    .and_modify(|value| *value = derived.into());
            }
        }
        Self::parse(&json)
    }
}
