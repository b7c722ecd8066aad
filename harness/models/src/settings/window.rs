//! Pairs Megatron's `window_size` with a config's sliding window.

use serde_json::{Value, json};

use super::overlay::Overlay;
use crate::configs::{Object, is_unset, object};

const SIZE: &str = "window_size";
const SKIPPED: &str = "window_attn_skip_freq";
const SLIDING: &str = "sliding_attention";

pub(super) fn read(overlay: &mut Overlay) {
    let settings = overlay.settings;
    // Megatron counts the tokens before and after the present one, and a config counts the present one too.
    let window = match settings
        .args
        .get(SIZE)
        .map(|size| serde_json::from_value::<Option<[i64; 2]>>(size.clone()))
    {
        Some(Ok(None | Some([-1, 0]))) => None,
        Some(Ok(Some([before, 0]))) if before >= 0 => Some(before.saturating_add(1)),
        Some(_) => return overlay.refuse(SIZE),
        None => {
            // Releases without the argument had no window.
            overlay.suggest(&["sliding_window"], Value::Null, SIZE);
            overlay.suggest(&["use_sliding_window"], false, SIZE);
            return overlay.suggest(&["layer_types"], Value::Null, SIZE);
        }
    };
    if overlay.family.is_none() {
        if let Some(window) = window {
            overlay.state(&["sliding_window"], window, SIZE);
        }
        return;
    }
    overlay.state_unless_fixed(&["sliding_window"], json!(window), Value::Null, SIZE);
    overlay.state(&["use_sliding_window"], window.is_some(), SIZE);
    overlay.confirm(&["max_window_layers"], SKIPPED);
    if window.is_none()
        && let Some(own) = overlay.fields.get_mut("sliding_window")
    {
        *own = Value::Null;
        overlay.confirm(&["sliding_window"], SIZE);
    }
    let has_window = |layer: u64| match settings.given(SKIPPED) {
        Some(Value::Array(flags)) => flags
            .get(layer as usize)
            .is_some_and(|flag| !is_unset(flag)),
        Some(interval) => !(layer + 1).is_multiple_of(interval.as_u64().unwrap_or(0)),
        None => true,
    };
    let layers = 0..settings.layers().unwrap_or(0);
    let kind = |layer| {
        if window.is_some() && has_window(layer) {
            SLIDING
        } else {
            "full_attention"
        }
    };
    let types: Vec<&str> = layers.map(kind).collect();
    let is_uniform = window.is_none() || types.iter().all(|kind| *kind == SLIDING);
    let argument = if is_uniform { SIZE } else { SKIPPED };
    if !types.is_empty() && !overlay.state(&["layer_types"], types, argument) && !is_uniform {
        overlay.refuse(SKIPPED);
    }
}

pub(super) fn to_args(fields: &Object) -> Object {
    let Some(window) = fields.get("sliding_window").and_then(Value::as_u64) else {
        return object(json!({SIZE: null, SKIPPED: null}));
    };
    let types = fields.get("layer_types").and_then(Value::as_array);
    let flags: Option<Vec<u8>> =
        types.map(|types| types.iter().map(|kind| (kind == SLIDING).into()).collect());
    object(
        json!({SIZE: [window.saturating_sub(1), 0], SKIPPED: flags.filter(|flags| flags.contains(&0))}),
    )
}
