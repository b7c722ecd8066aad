//! Pairs Megatron's flags for the MLP's activation with its name in a config.

use serde_json::json;

use super::arguments::Settings;
use super::overlay::Overlay;
use crate::configs::{Object, is_same, object};

const FIELDS: &[&str] = &[
    "hidden_activation",
    "hidden_act",
    "activation_function",
    "mlp_hidden_act",
];
const TANH_GELU: &str = "gelu_new";

pub(super) fn read(overlay: &mut Overlay) {
    let settings = overlay.settings;
    let Some((name, argument)) = activation_of(settings) else {
        return;
    };
    // No flag gives Gemma's gated GELU, and gpt-oss's config says `silu` for a function of its own.
    let is_reliable = name == "relu2" || name == "silu" && !settings.is_set("apply_layernorm_1p");
    if overlay.family.is_none() && !is_reliable {
        return;
    }
    match name {
        "" => overlay.refuse(argument),
        _ => drop(overlay.state(FIELDS, name, argument)),
    }
}

/// Returns transformers' name for the activation, which is empty if it has none, and the argument that chose it.
fn activation_of(settings: &Settings) -> Option<(&'static str, &'static str)> {
    // Megatron's fused kernel computes the approximation with tanh.
    let fusion = ["bias_gelu_fusion", "bias_activation_fusion"]
        .into_iter()
        .find(|flag| settings.has(flag));
    let gelu =
        match fusion.filter(|flag| settings.is_set(flag) && settings.is_set("add_bias_linear")) {
            Some(flag) => (TANH_GELU, flag),
            None => ("gelu", "swiglu"),
        };
    let flags = [
        ("relu2", "squared_relu"),
        ("quick_gelu", "quick_geglu"),
        ("silu", "swiglu"),
        (TANH_GELU, "openai_gelu"),
    ];
    if let Some(chosen) = flags.into_iter().find(|(_, flag)| settings.is_set(flag)) {
        return Some(chosen);
    }
    let Some(function) = settings.word("activation_func") else {
        return settings.has("swiglu").then_some(gelu);
    };
    let name = match function.rsplit(['.', ' ']).next()? {
        "silu" => "silu",
        "relu" => "relu",
        "gelu" => gelu.0,
        "fast_gelu" | "openai_gelu" => TANH_GELU,
        "quick_gelu" => "quick_gelu",
        "squared_relu" => "relu2",
        _ => "",
    };
    Some((name, "activation_func"))
}

pub(super) fn to_args(fields: &Object, is_gated: bool) -> Object {
    let activation = FIELDS.iter().find_map(|name| fields.get(*name));
    let is = |name: &str| activation.is_some_and(|own| is_same(own, &name.into()));
    let is_quick = is_gated && (is("quick_gelu") || fields.contains_key("swiglu_limit"));
    let mut args = object(json!({
        "swiglu": is_gated && !is_quick && (is("silu") || activation.is_none()),
        "squared_relu": is("relu2"),
        "quick_geglu": is_quick,
        "openai_gelu": is(TANH_GELU),
        "bias_gelu_fusion": is(TANH_GELU),
    }));
    if is_gated && args["swiglu"] == false {
        args.insert("gated_linear_unit".to_owned(), true.into());
    }
    args
}
