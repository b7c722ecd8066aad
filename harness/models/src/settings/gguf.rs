//! Reads the metadata of a GGUF file as a config, the way that llama.cpp reads it.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::overlay::Inexpressible;
use super::reading::SettledConfig;
use crate::configs::{Object, ROTARY, object};
use crate::model::config::ModelConfig;

/// The keys that llama.cpp requires of every architecture here, each with its field in a config.
const REQUIRED_KEYS: [(&str, &str); 6] = [
    ("block_count", "num_hidden_layers"),
    ("context_length", "max_position_embeddings"),
    ("embedding_length", "hidden_size"),
    ("feed_forward_length", "intermediate_size"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
];
const YARN_KEYS: [(&str, &str); 4] = [
    (
        "rope.scaling.original_context_length",
        "original_max_position_embeddings",
    ),
    ("rope.scaling.yarn_attn_factor", "attention_factor"),
    ("rope.scaling.yarn_beta_fast", "beta_fast"),
    ("rope.scaling.yarn_beta_slow", "beta_slow"),
];
const DEFAULT_ROTARY_BASE: f64 = 10_000.0;
/// Converters compute Llama 3's rotary factors in float32, and this is how far that moves them.
const FACTOR_TOLERANCE: f64 = 1e-4;
const TIE: &str = "tie_word_embeddings";

/// One entry of `data/gguf_architectures.toml`, which explains the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Architecture {
    name: String,
    model_type: String,
    #[serde(default)]
    pairs_rotary_rows: bool,
    #[serde(default)]
    keys: BTreeMap<String, String>,
    #[serde(default)]
    fixed: Object,
    #[serde(default)]
    unstated: Vec<String>,
}

static ARCHITECTURES: LazyLock<Vec<Architecture>> = LazyLock::new(|| {
    let text = include_str!("../../data/gguf_architectures.toml");
    let tables: BTreeMap<String, Vec<Architecture>> =
        toml::from_str(text).expect("the built-in table is valid");
    tables.into_values().flatten().collect()
});

/// Returns whether a GGUF file has the rotary rows of a model's queries and keys in pairs.
pub(crate) fn gguf_pairs_rotary_rows(model_type: &str) -> bool {
    ARCHITECTURES
        .iter()
        .any(|it| it.model_type == model_type && it.pairs_rotary_rows)
}

/// Everything in a GGUF file that says what its model computes.
#[derive(Clone, Debug, Default)]
pub struct GgufSettings {
    /// The value of each key. An array is an object that has its `length`.
    pub metadata: Map<String, Value>,
    /// The shape of each tensor, in values.
    pub shapes: BTreeMap<String, Vec<u64>>,
    /// The content of the tensor [`Self::ROTARY_FACTORS`], if the file has it.
    pub rotary_factors: Option<Vec<f32>>,
}

/// The reason why a GGUF file's metadata cannot be read as a config.
#[derive(Clone, Debug, thiserror::Error)]
pub enum GgufError {
    #[error(
        "the GGUF architecture {name:?} cannot be read as a model; those that can are {}",
        known_names()
    )]
    UnknownArchitecture { name: String },
    #[error("its GGUF metadata lacks {}, without which llama.cpp does not load it", .0.join(", "))]
    MissingKeys(Vec<String>),
}

fn known_names() -> String {
    let mut names: Vec<&str> = ARCHITECTURES.iter().map(|it| &*it.name).collect();
    names.dedup();
    names.join(", ")
}

impl GgufSettings {
    /// The tensor in which converters store the scaling of Llama 3's rotary frequencies.
    pub const ROTARY_FACTORS: &str = "rope_freqs.weight";

    /// Writes the config that the metadata describes. `like` is a config that the file may have been
    /// converted from. It only chooses among configs that the format cannot tell apart, such as those
    /// of Llama and Mistral.
    pub fn as_config(&self, like: Option<&ModelConfig>) -> Result<SettledConfig, GgufError> {
        let architecture = self.architecture(like)?;
        let mut json = architecture.fixed.clone();
        json.insert(
            "model_type".to_owned(),
            architecture.model_type.clone().into(),
        );

        let mut missing = Vec::new();
        let own_keys = architecture
            .keys
            .iter()
            .map(|(key, field)| (&**key, &**field));
        for (key, field) in REQUIRED_KEYS.into_iter().chain(own_keys) {
            match self.get(key) {
                Some(value) => drop(json.insert(field.to_owned(), value.clone())),
                None if json.contains_key(field) => {}
                None => missing.push(format!("{}.{key}", architecture.name)),
            }
        }
        if !missing.is_empty() {
            return Err(GgufError::MissingKeys(missing));
        }

        let heads = self.count("attention.head_count").unwrap_or(0);
        let usual_head = self
            .count("embedding_length")
            .and_then(|hidden| hidden.checked_div(heads));
        let head_dim = self
            .count("attention.key_length")
            .or(usual_head)
            .unwrap_or(0);
        let has = |name: &str| self.shapes.contains_key(name);
        json.extend(object(json!({
            "num_key_value_heads": self.count("attention.head_count_kv").unwrap_or(heads),
            "head_dim": head_dim,
            "vocab_size": self.vocabulary(),
            TIE: !has("output.weight"),
        })));
        for (field, tensor) in [
            ("attention_bias", "blk.0.attn_output.bias"),
            ("mlp_bias", "blk.0.ffn_down.bias"),
        ] {
            if has(tensor) {
                json.insert(field.to_owned(), true.into());
            }
        }

        let mut inexpressible = Vec::new();
        let mut refuse = |argument, value| {
            inexpressible.push(Inexpressible {
                argument,
                value,
                changes_tensors: false,
            })
        };
        if let Some(width) = self
            .count("attention.value_length")
            .filter(|&width| width != head_dim)
        {
            refuse("attention.value_length", width.into());
        }
        let mut rotary = self.rotary_parameters(head_dim);
        if let Some(factors) = &self.rotary_factors {
            match llama3_scaling(factors, &rotary, head_dim, like) {
                Some(scaling) => rotary.extend(scaling),
                None => refuse(Self::ROTARY_FACTORS, json!(factors)),
            }
        }
        json.insert(ROTARY.to_owned(), rotary.into());

        let mut unstated = architecture.unstated.clone();
        // Some converters write a tied head out. Comparing the tensors shows whether it is a copy.
        if has("output.weight") && like.is_some_and(ModelConfig::is_tied) {
            unstated.push(TIE.to_owned());
        }
        Ok(SettledConfig {
            json,
            contradictions: Vec::new(),
            inexpressible,
            unstated,
        })
    }

    /// Returns whether an importance matrix guided the quantiser, which then clips values at will.
    pub fn used_importance_matrix(&self) -> bool {
        self.metadata
            .keys()
            .any(|key| key.starts_with("quantize.imatrix."))
    }

    fn name(&self) -> Option<&str> {
        self.metadata.get("general.architecture")?.as_str()
    }

    fn architecture(&self, like: Option<&ModelConfig>) -> Result<&'static Architecture, GgufError> {
        let name = self
            .name()
            .ok_or_else(|| GgufError::MissingKeys(vec!["general.architecture".to_owned()]))?;
        let has_experts = self.count("expert_count") > Some(0);
        let named = ARCHITECTURES.iter().filter(|it| it.name == name);
        let best = named.min_by_key(|it| {
            let is_like = like.is_some_and(|config| config.model_type() == it.model_type);
            (
                it.keys.contains_key("expert_count") != has_experts,
                !is_like,
            )
        });
        let is_model = self
            .metadata
            .get("general.type")
            .is_none_or(|kind| kind == "model");
        best.filter(|_| is_model)
            .ok_or_else(|| GgufError::UnknownArchitecture {
                name: if is_model {
                    name.to_owned()
                } else {
                    format!(
                        "{name} {}",
                        self.metadata["general.type"].as_str().unwrap_or_default()
                    )
                },
            })
    }

    /// Returns the value of a key that starts with the architecture's name.
    fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.get(&format!("{}.{key}", self.name()?))
    }

    fn count(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64()
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_f64()
    }

    /// Returns the number of tokens, for each of which the embedding must have a row.
    fn vocabulary(&self) -> Option<u64> {
        let tokens = self
            .metadata
            .get("tokenizer.ggml.tokens")
            .and_then(|tokens| tokens["length"].as_u64());
        let rows = || self.shapes.get("token_embd.weight")?.first().copied();
        tokens.or(self.count("vocab_size")).or_else(rows)
    }

    fn rotary_parameters(&self, head_dim: u64) -> Object {
        let base = self.number("rope.freq_base").unwrap_or(DEFAULT_ROTARY_BASE);
        let mut parameters = object(json!({"rope_type": "default", "rope_theta": base}));
        if let Some(rotated) = self
            .count("rope.dimension_count")
            .filter(|&count| count != head_dim)
        {
            parameters.insert(
                "partial_rotary_factor".to_owned(),
                (rotated as f64 / head_dim as f64).into(),
            );
        }
        let kind = self
            .get("rope.scaling.type")
            .and_then(Value::as_str)
            .unwrap_or("linear");
        let factor = self
            .number("rope.scaling.factor")
            .or(self.number("rope.scale_linear"));
        let Some(factor) = factor.filter(|&factor| kind != "none" && factor != 0.0) else {
            return parameters;
        };
        parameters.extend(object(json!({"rope_type": kind, "factor": factor})));
        if kind == "yarn" {
            for (key, field) in YARN_KEYS {
                parameters.extend(self.get(key).map(|value| (field.to_owned(), value.clone())));
            }
        }
        parameters
    }
}

/// Returns the fields of Llama 3's scaling that give these `factors`, if any do. Several can give the
/// same factors, so those of `like` are tried first.
fn llama3_scaling(
    factors: &[f32],
    rotary: &Object,
    head_dim: u64,
    like: Option<&ModelConfig>,
) -> Option<Object> {
    if rotary["rope_type"] != "default" || 2 * factors.len() as u64 != head_dim {
        return None;
    }
    if factors.iter().all(|&factor| factor == 1.0) && like.is_none() {
        return Some(Object::new());
    }
    let largest = factors.iter().copied().fold(1.0, f32::max);
    let mut candidates = Vec::new();
    if let Some(mut own) = like
        .and_then(|config| config.standard().text_fields().get(ROTARY).cloned())
        .map(object)
    {
        own.retain(|name, _| name != "rope_theta" && name != "partial_rotary_factor");
        candidates.push(own.clone());
        own.insert("factor".to_owned(), largest.into());
        candidates.push(own);
    }
    candidates.push(object(json!({
        "rope_type": "llama3", "factor": largest, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    })));

    let base = rotary["rope_theta"].as_f64()?;
    candidates.into_iter().find(|scaling| {
        (0u32..).zip(factors).all(|(pair, &found)| {
            let wavelength = TAU * base.powf(f64::from(2 * pair) / head_dim as f64);
            let expected = frequency_divisor(scaling, wavelength);
            expected.is_some_and(|expected| {
                (f64::from(found) - expected).abs() <= FACTOR_TOLERANCE * expected
            })
        })
    })
}

/// Returns the number by which `scaling` divides a frequency of this wavelength.
fn frequency_divisor(scaling: &Object, wavelength: f64) -> Option<f64> {
    let number = |name: &str| scaling.get(name)?.as_f64();
    match scaling.get("rope_type")?.as_str()? {
        "default" => Some(1.0),
        "llama3" => {
            let [low, high] = [number("low_freq_factor")?, number("high_freq_factor")?];
            let turns = number("original_max_position_embeddings")? / wavelength;
            let unscaled_share = ((turns - low) / (high - low)).clamp(0.0, 1.0);
            Some(1.0 / ((1.0 - unscaled_share) / number("factor")? + unscaled_share))
        }
        _ => None,
    }
}
