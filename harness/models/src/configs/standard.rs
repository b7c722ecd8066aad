//! Puts a config into one standard form, in which two configs of the same model are alike.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::attention_layers::settle_attention_layers;
use super::relevance::{Relevance, relevance, remove_generation_fields};
use super::rotary::{OLDER_FIELDS, ROTARY, complete_rotary, take_rotary};
use super::values::{Object, given, object};
use crate::model::config::ModelConfig;

pub(crate) const TEXT_CONFIG: &str = "text_config";
const TIE: &str = "tie_word_embeddings";
const MODEL_TYPE: &str = "model_type";

/// Each row has a name that transformers accepts, and the fields that it stands for in a class that lacks it.
#[rustfmt::skip]
const ALIASES: &[(&str, &[&str])] = &[
    ("hidden_size", &["n_embd", "d_model"]),
    ("num_attention_heads", &["n_head", "n_heads", "num_heads"]),
    ("num_hidden_layers", &["n_layer", "n_layers", "num_layers", "depth"]),
    ("max_position_embeddings", &["n_positions"]),
    ("num_experts", &["num_local_experts"]),
    ("num_local_experts", &["num_experts", "n_routed_experts"]),
    ("num_nextn_predict_layers", &["num_mtp_layers"]),
    ("num_mtp_layers", &["num_nextn_predict_layers"]),
    ("layer_types", &["layers_block_type"]),
    ("image_token_id", &["image_token_index"]),
    ("video_token_id", &["video_token_index"]),
    ("boi_token_id", &["boi_token_index"]),
    ("eoi_token_id", &["eoi_token_index"]),
    ("mamba_n_groups", &["n_groups"]),
    ("mamba_d_conv", &["conv_kernel"]),
    ("mamba_expand", &["expand"]),
    ("mamba_dt_min", &["time_step_min"]),
    ("mamba_dt_max", &["time_step_max"]),
    ("mamba_dt_limit", &["time_step_limit"]),
    ("mamba_dt_init_floor", &["time_step_floor"]),
    ("mamba_conv_bias", &["use_conv_bias"]),
    ("mamba_chunk_size", &["chunk_size"]),
];

/// A config as transformers reads it: older spellings are replaced, what is left out is filled in, and fields
/// that others make void are removed.
#[derive(Clone, Debug, Default)]
pub struct StandardConfig {
    pub(crate) fields: Object,
    /// The config as it was written.
    pub(crate) written: Object,
    pub(crate) defaults: Object,
}

impl ModelConfig {
    /// The config in the form in which it is compared.
    pub fn standard(&self) -> StandardConfig {
        StandardConfig::new(self.json(), self.defaults())
    }
}

impl StandardConfig {
    /// `defaults` holds what the config's class gives each field that is left out, nested for sub-configs.
    /// A default that is worked out from other fields, as Llama's `head_dim` is, must be null in it. Its
    /// `layer_types` is repeated to the number of layers. With no defaults, a field that is left out is unknown.
    pub fn new(json: &Map<String, Value>, defaults: &Map<String, Value>) -> Self {
        Self {
            fields: standardise(json.clone(), defaults),
            written: json.clone(),
            defaults: defaults.clone(),
        }
    }

    /// Another config of the same class.
    pub fn with_json(&self, json: &Map<String, Value>) -> Self {
        Self::new(json, &self.defaults)
    }

    /// The fields of the language model: the `text_config` if there is one, and else the whole.
    pub fn text_fields(&self) -> &Map<String, Value> {
        let text = self.fields.get(TEXT_CONFIG).and_then(Value::as_object);
        text.unwrap_or(&self.fields)
    }

    /// Every value by its path, such as `text_config.rope_parameters.rope_theta`.
    pub(super) fn by_path(&self) -> BTreeMap<String, (&Value, Relevance)> {
        let mut values = BTreeMap::new();
        add_by_path(&self.fields, "", &mut values);
        values
    }

    /// The paths of the fields that bear on what the model computes.
    pub(crate) fn significant_paths(&self) -> impl Iterator<Item = String> {
        let values = self.by_path().into_iter();
        values.filter_map(|(path, (_, kind))| (kind == Relevance::Computation).then_some(path))
    }
}

fn add_by_path<'a>(
    fields: &'a Object,
    prefix: &str,
    values: &mut BTreeMap<String, (&'a Value, Relevance)>,
) {
    for (name, value) in fields {
        let path = format!("{prefix}{name}");
        match (value, relevance(name, fields)) {
            (_, Relevance::Bookkeeping) => {}
            (Value::Object(inner), Relevance::Computation) if !inner.contains_key("__float__") => {
                add_by_path(inner, &format!("{path}."), values);
            }
            (_, kind) => drop(values.insert(path, (value, kind))),
        }
    }
}

fn standardise(mut fields: Object, defaults: &Object) -> Object {
    remove_generation_fields(&mut fields, defaults);
    gather_text_config(&mut fields, defaults);
    rename_aliases(&mut fields, defaults);
    let mut defaults = defaults.clone();
    let rotary = take_rotary(&mut fields);
    let default_rotary = take_rotary(&mut defaults);
    for (name, default) in &defaults {
        if name != "layer_types" && !fields.contains_key(name) {
            let is_sub_config = name.ends_with("_config") && default.is_object();
            let value = if is_sub_config {
                json!({})
            } else {
                default.clone()
            };
            fields.insert(name.clone(), value);
        }
    }
    standardise_sub_configs(&mut fields, &defaults);
    if !rotary.is_empty() || !default_rotary.is_empty() {
        let parameters = complete_rotary(rotary, default_rotary, &fields);
        fields.insert(ROTARY.to_owned(), parameters.into());
    }
    // Servers and the cache apply a window to any decoder whose config has one.
    if defaults.contains_key("num_key_value_heads") {
        fields.entry("sliding_window").or_insert(Value::Null);
    }
    settle_attention_layers(&mut fields, &defaults);
    derive_sizes(&mut fields, &defaults);
    fields
}

/// Older vision-language configs have the language model's fields at the top, in place of `text_config` or
/// besides it.
fn gather_text_config(fields: &mut Object, defaults: &Object) {
    let Some(Value::Object(text_defaults)) = defaults.get(TEXT_CONFIG) else {
        return;
    };
    let names = text_defaults.keys().map(String::as_str);
    let mut at_top = Object::new();
    for name in names.chain(OLDER_FIELDS).chain([ROTARY]) {
        if !defaults.contains_key(name) && name != MODEL_TYPE && name != TIE {
            at_top.extend(fields.remove_entry(name));
        }
    }
    if given(fields, TEXT_CONFIG).is_none() {
        fields.insert(TEXT_CONFIG.to_owned(), at_top.into());
    }
    if let Some(tie) = fields[TEXT_CONFIG].get(TIE).cloned() {
        fields.entry(TIE).or_insert(tie);
    }
}

fn rename_aliases(fields: &mut Object, defaults: &Object) {
    for (alias, names) in ALIASES {
        let own_name = names.iter().find(|name| defaults.contains_key(**name));
        if let Some(name) = own_name
            && !defaults.contains_key(*alias)
            && let Some(value) = fields.remove(*alias).filter(|value| !value.is_null())
        {
            fields.insert((*name).to_owned(), value);
        }
    }
}

fn standardise_sub_configs(fields: &mut Object, defaults: &Object) {
    let outer_type = fields
        .get(MODEL_TYPE)
        .and_then(Value::as_str)
        .map(str::to_owned);
    let outer_tie = fields.get(TIE).cloned();
    for (name, value) in fields.iter_mut() {
        let (Value::Object(inner), true) = (value, name.ends_with("_config")) else {
            continue;
        };
        // Releases differ in whether a part is called `qwen2_5_vl` or `qwen2_5_vl_vision`.
        let is_own_part = |config: &Object| {
            let inner_type = config.get(MODEL_TYPE).and_then(Value::as_str);
            inner_type
                .zip(outer_type.as_ref())
                .is_some_and(|(inner, outer)| inner.starts_with(outer))
        };
        let mut inner_defaults = defaults.get(name).cloned().map(object).unwrap_or_default();
        let types = inner.get(MODEL_TYPE).zip(inner_defaults.get(MODEL_TYPE));
        if types.is_some_and(|(own, usual)| own != usual) && !is_own_part(inner) {
            inner_defaults.clear();
        }
        // The outer config decides the tie, so the inner flag counts only where it asks for more.
        let adds_tie = inner.get(TIE) == Some(&true.into()) && outer_tie == Some(false.into());
        *inner = standardise(std::mem::take(inner), &inner_defaults);
        if is_own_part(inner) {
            inner.remove(MODEL_TYPE);
        }
        if outer_tie.is_some() && !(adds_tie && name == TEXT_CONFIG) {
            inner.remove(TIE);
        }
    }
}

/// The fields that [`derive_sizes`] works out from others when they are left out.
pub(super) const DERIVED_SIZES: [&str; 3] = ["num_key_value_heads", "head_dim", "n_inner"];

fn derive_sizes(fields: &mut Object, defaults: &Object) {
    let count = |name: &str| fields.get(name)?.as_u64();
    let heads = count("num_attention_heads");
    let head_width = count("hidden_size").and_then(|hidden| hidden.checked_div(heads?));
    let mlp_width = count("n_embd").and_then(|hidden| hidden.checked_mul(4));
    let chooses_every_group = fields.contains_key("n_group")
        && count("n_group").is_none_or(|groups| groups == 1 || Some(groups) == count("topk_group"));
    let layers = count("num_hidden_layers");
    for (name, size) in DERIVED_SIZES
        .into_iter()
        .zip([heads, head_width, mlp_width])
    {
        let is_derived = match fields.get(name) {
            Some(value) => value.is_null(),
            // Attention reads a `head_dim` even if the class does not declare one.
            None => name == "head_dim" && defaults.contains_key("num_key_value_heads"),
        };
        if let (true, Some(size)) = (is_derived, size) {
            fields.insert(name.to_owned(), size.into());
        }
    }
    // Latent attention overwrites these two with sums of its own sizes.
    if fields.contains_key("qk_rope_head_dim") {
        fields.remove("head_dim");
        fields.remove("qk_head_dim");
    }
    // A hybrid counts its layers in their list.
    if given(fields, "layers_block_type").is_some() && !defaults.contains_key("num_hidden_layers") {
        fields.remove("num_hidden_layers");
    }
    if chooses_every_group {
        fields.extend(object(json!({"n_group": 1, "topk_group": 1})));
    }
    if let Some(dense) = fields.get_mut("mlp_only_layers") {
        let numbers = dense
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_u64);
        let mut numbers: Vec<u64> = numbers
            .filter(|layer| layers.is_none_or(|all| *layer < all))
            .collect();
        numbers.sort_unstable();
        numbers.dedup();
        *dense = numbers.into();
    }
}
