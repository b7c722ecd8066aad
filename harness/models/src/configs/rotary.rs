//! Gathers every spelling of the rotary settings into `rope_parameters`, as transformers 5 does.

use serde_json::{Value, json};

use super::values::{Object, given, is_unset, object};

pub(crate) const ROTARY: &str = "rope_parameters";
const BASE: &str = "rope_theta";
const SHARE: &str = "partial_rotary_factor";
const KIND: &str = "rope_type";
const ORIGINAL_LENGTH: &str = "original_max_position_embeddings";

/// The fields in which older configs have rotary settings.
pub(super) const OLDER_FIELDS: [&str; 6] = [
    "rope_scaling",
    BASE,
    "rotary_emb_base",
    SHARE,
    "rotary_pct",
    "rope_local_base_freq",
];

/// Whether a field of `rope_parameters` says how positions are scaled.
pub(crate) fn is_scaling_field(name: &str) -> bool {
    name != BASE && name != SHARE && !name.starts_with("mrope")
}

/// Takes the rotary settings out of `fields`, and returns them in the standard spelling.
pub(super) fn take_rotary(fields: &mut Object) -> Object {
    let mut take = |name: &str| fields.remove(name).filter(|value| !value.is_null());
    let mut parameters = take(ROTARY).map(object).unwrap_or_default();
    let [scaling, base, older_base, share, older_share, local_base] = OLDER_FIELDS.map(take);
    let scaling = scaling.map(object).unwrap_or_default();
    if !scaling.is_empty() {
        match parameters.get_mut("full_attention") {
            Some(Value::Object(global)) => global.extend(scaling),
            _ => parameters = scaling,
        }
    }
    let outer = [(BASE, base.or(older_base)), (SHARE, share.or(older_share))];
    for (name, value) in outer {
        let Some(value) = value else { continue };
        for set in sets_of(&mut parameters) {
            set.entry(name).or_insert(value.clone());
        }
    }
    match local_base {
        Some(base) if !is_by_layer_type(&parameters) => {
            object(json!({"full_attention": parameters, "sliding_attention": {BASE: base}}))
        }
        _ => parameters,
    }
}

/// Fills in what `parameters` leave out. `config` is the rest of the config, with its defaults.
pub(super) fn complete_rotary(mut parameters: Object, defaults: Object, config: &Object) -> Object {
    if !is_by_layer_type(&parameters) && !is_by_layer_type(&defaults) {
        return complete_set(parameters, defaults, config);
    }
    // In the older spelling, the settings are those of the layers with full attention.
    if !is_by_layer_type(&parameters) {
        parameters = object(json!({"full_attention": parameters}));
    }
    let mut layer_types: Vec<String> = parameters.keys().cloned().collect();
    if is_by_layer_type(&defaults) {
        layer_types.extend(defaults.keys().cloned());
    }
    let complete = |layer_type: String| {
        let set_in = |sets: &Object| sets.get(&layer_type).cloned().map(object);
        let own = set_in(&parameters).unwrap_or_default();
        let set = complete_set(own, set_in(&defaults).unwrap_or_default(), config);
        (layer_type, set.into())
    };
    layer_types.into_iter().map(complete).collect()
}

/// Whether there is one set of parameters for each type of layer, as in Gemma 3.
fn is_by_layer_type(parameters: &Object) -> bool {
    let is_set = |value: &Value| value.is_object() && value.get("__float__").is_none();
    parameters.values().any(is_set)
}

fn sets_of(parameters: &mut Object) -> Vec<&mut Object> {
    if is_by_layer_type(parameters) {
        return parameters
            .values_mut()
            .filter_map(Value::as_object_mut)
            .collect();
    }
    vec![parameters]
}

fn complete_set(mut set: Object, defaults: Object, config: &Object) -> Object {
    set.retain(|_, value| !value.is_null());
    if let Some(kind) = set.remove("type") {
        set.entry(KIND).or_insert(kind);
    }
    let default_kind = defaults.get(KIND).cloned();
    // A class's own scaling, such as the YaRN of gpt-oss, holds only if the config names none.
    let names_scaling = set.keys().any(|name| is_scaling_field(name));
    for (name, value) in defaults {
        let is_replaced = names_scaling && is_scaling_field(&name);
        if !value.is_null() && !is_replaced {
            set.entry(name).or_insert(value);
        }
    }
    set.entry(SHARE).or_insert(1.0.into());
    let kind = match set.get(KIND).and_then(Value::as_str) {
        None | Some("default" | "mrope") if default_kind == Some("axial".into()) => "axial",
        None | Some("mrope") => "default",
        Some("su") => "longrope",
        Some("yarn") if set.contains_key("long_factor") => "longrope",
        Some(kind) => kind,
    }
    .to_owned();
    if kind == "default" {
        set.retain(|name, _| !is_scaling_field(name));
    }
    if matches!(&*kind, "llama3" | "yarn" | "longrope") {
        let length = given(config, ORIGINAL_LENGTH)
            .or(set.get(ORIGINAL_LENGTH))
            .or(config.get("max_position_embeddings"));
        set.extend(
            length
                .cloned()
                .map(|length| (ORIGINAL_LENGTH.to_owned(), length)),
        );
    }
    if kind == "yarn" {
        complete_yarn(&mut set);
    }
    set.insert(KIND.to_owned(), kind.into());
    set
}

fn complete_yarn(set: &mut Object) {
    for (name, default) in object(json!({"beta_fast": 32, "beta_slow": 1, "truncate": true})) {
        set.entry(name).or_insert(default);
    }
    // transformers reads `mscale` only together with `mscale_all_dim`.
    if set.get("mscale_all_dim").is_none_or(is_unset) {
        set.remove("mscale");
        set.remove("mscale_all_dim");
    }
}
