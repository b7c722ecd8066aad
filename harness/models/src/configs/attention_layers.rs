//! Works out `layer_types` and `sliding_window` from the several ways in which configs give them.

use serde_json::Value;

use super::values::{Object, given, is_unset};

const LAYER_TYPES: &str = "layer_types";
const WINDOW: &str = "sliding_window";
const WINDOW_SWITCH: &str = "use_sliding_window";
const FULL: &str = "full_attention";
const SLIDING: &str = "sliding_attention";
/// A config with more layers is refused elsewhere, so no list is made for it.
const MOST_LAYERS: u64 = 1 << 14;

/// Each of these fields says that every Nth layer has full attention, and the others the given type.
const INTERVALS: [(&str, &str); 3] = [
    ("sliding_window_pattern", SLIDING),
    ("_sliding_window_pattern", SLIDING),
    ("full_attention_interval", "linear_attention"),
];

/// `fields` has its defaults already, but for `layer_types`.
pub(super) fn settle_attention_layers(fields: &mut Object, defaults: &Object) {
    spell_out_intervals(fields);
    if fields.get(WINDOW_SWITCH).is_some_and(is_unset) {
        fields.insert(WINDOW.to_owned(), Value::Null);
    }
    if given(fields, LAYER_TYPES).is_none() {
        fields.remove(LAYER_TYPES);
        if let Some(types) = implied_layer_types(fields, defaults) {
            fields.insert(LAYER_TYPES.to_owned(), types.into());
        }
    }
    rename_older_layer_types(fields);
    if let Some(Value::Array(types)) = fields.get(LAYER_TYPES) {
        let is_all_full = types.iter().all(|kind| kind == FULL);
        for (interval, _) in INTERVALS {
            fields.remove(interval);
        }
        // A class without `layer_types` applies its window whatever that list says.
        if is_all_full && defaults.contains_key(LAYER_TYPES) {
            fields.insert(WINDOW.to_owned(), Value::Null);
        } else if is_all_full && !defaults.is_empty() {
            fields.remove(LAYER_TYPES);
        }
    }
    if fields.get(WINDOW).is_some_and(Value::is_null) {
        fields.remove("max_window_layers");
        if let Some(switch) = fields.get_mut(WINDOW_SWITCH) {
            *switch = false.into();
        }
    }
}

/// Llama 4 and SmolLM3 have lists of layers that follow from an interval when they are left out.
fn spell_out_intervals(fields: &mut Object) {
    let Some(layers) = layer_count(fields) else {
        return;
    };
    let is_nth = |layer: u64, interval| (layer + 1).is_multiple_of(interval);
    if let Some(interval) = fields
        .remove("no_rope_layer_interval")
        .and_then(|it| it.as_u64())
        && fields.get("no_rope_layers").is_none_or(is_unset)
    {
        let flags = (0..layers).map(|layer| u8::from(!is_nth(layer, interval)));
        fields.insert("no_rope_layers".to_owned(), flags.collect());
    }
    if let Some(interval) = fields
        .get("interleave_moe_layer_step")
        .and_then(Value::as_u64)
        && given(fields, "moe_layers").is_none()
    {
        let sparse = (0..layers).filter(|layer| is_nth(*layer, interval));
        fields.insert("moe_layers".to_owned(), sparse.collect());
    }
}

fn layer_count(fields: &Object) -> Option<u64> {
    let layers = fields.get("num_hidden_layers")?.as_u64();
    layers.filter(|layers| *layers <= MOST_LAYERS)
}

fn implied_layer_types(fields: &Object, defaults: &Object) -> Option<Vec<Value>> {
    let count = |name: &str| fields.get(name)?.as_u64();
    let layers = 0..layer_count(fields)?;
    let default = defaults.get(LAYER_TYPES)?;
    if let Some(Value::Array(flags)) = fields.get("no_rope_layers")
        && fields.contains_key("attention_chunk_size")
    {
        let has_chunks = given(fields, "attention_chunk_size").is_some();
        let kind = |flag| {
            if is_unset(flag) || !has_chunks {
                FULL
            } else {
                "chunked_attention"
            }
        };
        return Some(flags.iter().map(|flag| kind(flag).into()).collect());
    }
    for (name, other) in INTERVALS {
        if let Some(interval) = count(name) {
            let kind = |layer: u64| {
                if (layer + 1).is_multiple_of(interval) {
                    FULL
                } else {
                    other
                }
            };
            return Some(layers.map(|layer| kind(layer).into()).collect());
        }
    }
    if let Some(first_sliding) = count("max_window_layers") {
        let has_window = given(fields, WINDOW).is_some();
        let kind = |layer| {
            if has_window && layer >= first_sliding {
                SLIDING
            } else {
                FULL
            }
        };
        return Some(layers.map(|layer| kind(layer).into()).collect());
    }
    let period = shortest_period(default.as_array()?)?;
    Some(
        period
            .iter()
            .cycle()
            .zip(layers)
            .map(|(kind, _)| kind.clone())
            .collect(),
    )
}

/// The shortest start of the list that gives the whole list when it is repeated.
fn shortest_period(types: &[Value]) -> Option<&[Value]> {
    let length =
        (1..=types.len()).find(|&length| types[length..] == types[..types.len() - length])?;
    Some(&types[..length])
}

/// Nemotron-H's older configs have a letter for each layer, and other hybrids have older words.
fn rename_older_layer_types(fields: &mut Object) {
    for (letters, list) in [
        ("hybrid_override_pattern", "layers_block_type"),
        ("mtp_hybrid_override_pattern", "mtp_layers_block_type"),
    ] {
        let Some(Value::String(pattern)) = fields.remove(letters) else {
            continue;
        };
        let kind = |letter| match letter {
            'M' => "linear_attention".to_owned(),
            '*' => FULL.to_owned(),
            'E' => "moe".to_owned(),
            '-' => "mlp".to_owned(),
            other => other.to_string(),
        };
        fields.insert(list.to_owned(), pattern.chars().map(kind).collect());
    }
    for list in [LAYER_TYPES, "layers_block_type", "mtp_layers_block_type"] {
        let types = fields.get_mut(list).and_then(Value::as_array_mut);
        for kind in types.into_iter().flatten() {
            match kind.as_str() {
                Some("mamba") => *kind = "linear_attention".into(),
                Some("attention") => *kind = FULL.into(),
                _ => {}
            }
        }
    }
}
