//! Pairs Megatron's arguments for positions with a config's rotary settings and context length.

use serde_json::{Value, json};

use super::arguments::Settings;
use super::overlay::{ConfigOrigin, Overlay};
use crate::configs::{Object, ROTARY, is_same, is_scaling_field, object};

pub(super) const CONTEXT_FIELDS: &[&str] = &["max_position_embeddings", "n_positions"];
const POSITIONS: &str = "position_embedding_type";
const INTERPOLATION: &str = "rotary_seq_len_interpolation_factor";

/// Each row has a field of YaRN, its argument under latent attention, and its argument otherwise.
#[rustfmt::skip]
const YARN: [[&str; 3]; 7] = [
    ["factor", "rotary_scaling_factor", "yarn_rotary_scaling_factor"],
    ["original_max_position_embeddings", "original_max_position_embeddings", "yarn_original_max_position_embeddings"],
    ["beta_fast", "beta_fast", "yarn_beta_fast"],
    ["beta_slow", "beta_slow", "yarn_beta_slow"],
    ["mscale", "mscale", "yarn_mscale"],
    ["mscale_all_dim", "mscale_all_dim", "yarn_mscale_all_dim"],
    ["truncate", "", "yarn_correction_range_round_to_int"],
];

pub(super) fn read(overlay: &mut Overlay) {
    let settings = overlay.settings;
    let kind = settings
        .word(POSITIONS)
        .filter(|_| !settings.is_set("multi_latent_attention"));
    read_context_length(overlay, kind == Some("learned_absolute"));
    match kind {
        Some("learned_absolute") => return,
        None | Some("rope" | "yarn") => {}
        Some("mrope") if overlay.family.is_none() => {}
        Some(_) => return overlay.refuse(POSITIONS),
    }
    if !overlay.has_field(ROTARY) {
        return;
    }
    let mut parameters = overlay
        .fields
        .remove(ROTARY)
        .map(object)
        .unwrap_or_default();
    if parameters.contains_key("full_attention") {
        read_bases_by_layer_type(overlay, &mut parameters);
    } else {
        read_parameters(overlay, &mut parameters);
    }
    overlay.fields.insert(ROTARY.to_owned(), parameters.into());
}

fn read_context_length(overlay: &mut Overlay, learns_positions: bool) {
    let settings = overlay.settings;
    let mut arguments = ["max_position_embeddings", "seq_length"].into_iter();
    let Some((length, argument)) = arguments.find_map(|name| Some((settings.count(name)?, name)))
    else {
        return;
    };
    // With rotary positions Megatron only bounds the sequences of one run by it. So a config may allow longer
    // ones, and a run's `seq_length` says nothing of the config.
    let own = overlay.count(CONTEXT_FIELDS);
    let is_run_length =
        overlay.origin == ConfigOrigin::Own && settings.count("seq_length") == Some(length);
    let is_free =
        argument == "seq_length" || own > Some(length) || own < Some(length) && is_run_length;
    if learns_positions || own == Some(length) || !is_free {
        overlay.state(CONTEXT_FIELDS, length, argument);
    } else {
        overlay.suggest(CONTEXT_FIELDS, length, argument);
    }
}

/// Megatron Bridge gives Gemma 3 a pair of bases: that of the layers with a window, and that of the others.
fn read_bases_by_layer_type(overlay: &mut Overlay, parameters: &mut Object) {
    let Some([local, global]) = overlay
        .settings
        .given("rotary_base")
        .and_then(Value::as_array)
        .map(Vec::as_slice)
    else {
        return;
    };
    for (layer_type, base) in [("sliding_attention", local), ("full_attention", global)] {
        if let Some(Value::Object(set)) = parameters.get_mut(layer_type) {
            set.insert("rope_theta".to_owned(), base.clone());
            overlay
                .stated
                .insert(format!("{ROTARY}.{layer_type}.rope_theta"), "rotary_base");
        }
    }
}

fn read_parameters(overlay: &mut Overlay, parameters: &mut Object) {
    let settings = overlay.settings;
    let mut stated = Object::new();
    let mut state = |fields: Object, argument| {
        for (name, value) in fields {
            overlay.stated.insert(format!("{ROTARY}.{name}"), argument);
            stated.insert(name, value);
        }
    };
    if let Some(base) = settings.number("rotary_base") {
        state(object(json!({"rope_theta": base})), "rotary_base");
    }
    let share = settings.number("rotary_percent");
    if let Some(share) = share {
        // The families that the settings describe in full rotate whole heads, whatever their config says.
        let share = if overlay.family.is_some() { 1.0 } else { share };
        state(
            object(json!({"partial_rotary_factor": share})),
            "rotary_percent",
        );
    }
    if let Some(section) = settings
        .given("mrope_section")
        .filter(|_| parameters.contains_key("mrope_section"))
    {
        state(object(json!({"mrope_section": section})), "mrope_section");
    }
    let scalings = scalings_of(settings);
    let says_unscaled = overlay.family.is_some()
        && ["use_rope_scaling", "rotary_scaling_factor"]
            .iter()
            .any(|name| settings.has(name));
    let unscaled = (object(json!({"rope_type": "default"})), "use_rope_scaling");
    if let Some((mut scaling, argument)) = scalings
        .first()
        .cloned()
        .or(says_unscaled.then_some(unscaled))
    {
        // Meta's code always scales by 8, but its own configs of Llama 3.2 1B and 3B say 32.
        let is_llama_3_2 =
            settings.is_meta && matches!(settings.count("hidden_size"), Some(2048 | 3072));
        let says_32 = parameters
            .get("factor")
            .is_some_and(|factor| is_same(factor, &32.into()));
        if is_llama_3_2
            && says_32
            && scaling.contains_key("factor")
            && !settings.has("rope_scaling_factor")
        {
            scaling.insert("factor".to_owned(), 32.0.into());
        }
        let earlier = parameters.iter().filter(|(name, _)| is_scaling_field(name));
        state(
            earlier
                .map(|(name, _)| (name.clone(), Value::Null))
                .collect(),
            argument,
        );
        state(
            YARN.map(|[field, ..]| (field.to_owned(), Value::Null))
                .into_iter()
                .collect(),
            argument,
        );
        state(scaling, argument);
    }
    parameters.extend(stated);
    parameters.retain(|_, value| !value.is_null());
    if share.is_some_and(|share| share < 1.0) {
        overlay.refuse("rotary_percent");
    }
    // A config has room for one way of scaling.
    for (_, argument) in scalings.iter().skip(1) {
        overlay.refuse(argument);
    }
    // Latent attention scales its softmax by YaRN's factor even when its positions are not scaled.
    let scales_softmax =
        settings.is_set("mscale_all_dim") && settings.number("rotary_scaling_factor") > Some(1.0);
    if settings.is_set("multi_latent_attention") && scalings.is_empty() && scales_softmax {
        overlay.refuse("mscale_all_dim");
    }
}

/// Each way in which Megatron scales the positions, with the argument that asks for it.
fn scalings_of(settings: &Settings) -> Vec<(Object, &'static str)> {
    if settings.is_set("multi_latent_attention") {
        let is_yarn = settings.word("rope_type").is_none_or(|kind| kind == "yarn");
        let yarn = yarn_of(settings, true).filter(|_| is_yarn);
        return Vec::from_iter(yarn.map(|yarn| (yarn, "rotary_scaling_factor")));
    }
    let mut scalings = Vec::new();
    if settings.word(POSITIONS) == Some("yarn") {
        scalings.extend(yarn_of(settings, false).map(|yarn| (yarn, POSITIONS)));
    }
    if settings.is_set("use_rope_scaling") {
        let llama3 = json!({
            "rope_type": "llama3",
            "factor": settings.number("rope_scaling_factor").unwrap_or(8.0),
            "low_freq_factor": 1.0,
            "high_freq_factor": settings.number("rope_high_freq_factor").unwrap_or(4.0),
            "original_max_position_embeddings": 8192,
        });
        scalings.push((object(llama3), "use_rope_scaling"));
    }
    if let Some(factor) = settings
        .number(INTERPOLATION)
        .filter(|factor| *factor != 1.0)
    {
        scalings.push((
            object(json!({"rope_type": "linear", "factor": factor})),
            INTERPOLATION,
        ));
    }
    scalings
}

/// `None` if the factor is 1, which leaves the positions as they are.
fn yarn_of(settings: &Settings, is_latent: bool) -> Option<Object> {
    let mut yarn = object(json!({"rope_type": "yarn", "original_max_position_embeddings": 4096}));
    for [field, latent, other] in YARN {
        // The command line has one argument for both kinds of attention where their names differ only by `yarn_`.
        let value = if is_latent {
            None
        } else {
            settings.given(other)
        };
        let shared = settings
            .given(latent)
            .filter(|_| is_latent || field != "original_max_position_embeddings");
        yarn.extend(
            value
                .or(shared)
                .map(|value| (field.to_owned(), value.clone())),
        );
    }
    let factor = yarn
        .get("factor")?
        .as_f64()
        .filter(|factor| *factor != 1.0)?;
    let number = |name: &str| yarn.get(name).and_then(Value::as_f64);
    // transformers reads `mscale` only together with `mscale_all_dim`, and Megatron reads it always.
    if number("mscale_all_dim").unwrap_or(0.0) == 0.0 {
        let scale = number("mscale").filter(|scale| *scale != 1.0);
        yarn.extend(scale.map(|scale| {
            (
                "attention_factor".to_owned(),
                (0.1 * scale * factor.ln() + 1.0).into(),
            )
        }));
        yarn.remove("mscale");
        yarn.remove("mscale_all_dim");
    }
    Some(yarn)
}

/// Rewrites `rope_parameters` in the spelling that every release of transformers reads. Returns the name of the
/// base if that is missing.
pub(super) fn to_older_spelling(json: &mut Object) -> Option<String> {
    let mut parameters = json.remove(ROTARY).map(object).unwrap_or_default();
    let base = parameters.remove_entry("rope_theta");
    parameters.remove("partial_rotary_factor");
    if parameters
        .get("rope_type")
        .is_some_and(|kind| kind != "default")
    {
        json.insert("rope_scaling".to_owned(), parameters.into());
    }
    let missing = base.is_none().then(|| format!("{ROTARY}.rope_theta"));
    json.extend(base);
    missing
}

/// The arguments for the config's rotary settings. A scaling that Megatron does not have is left out.
pub(super) fn to_args(fields: &Object) -> Object {
    let mut args = Object::new();
    let Some(parameters) = fields.get(ROTARY) else {
        return args;
    };
    let parameters = parameters.get("full_attention").unwrap_or(parameters);
    let mut set = |name: &str, value: Option<&Value>| {
        args.extend(value.map(|it| (name.to_owned(), it.clone())))
    };
    // Megatron parses the base as an integer.
    let base = parameters["rope_theta"].as_f64();
    let base = base.map(|base| {
        if base.fract() == 0.0 {
            json!(base as u64)
        } else {
            json!(base)
        }
    });
    set("rotary_base", base.as_ref());
    set("rotary_percent", parameters.get("partial_rotary_factor"));
    set("mrope_section", parameters.get("mrope_section"));
    let is_latent = fields.contains_key("qk_rope_head_dim");
    let kind = parameters["rope_type"].as_str().unwrap_or_default();
    if matches!(kind, "default" | "llama3" | "linear" | "yarn") {
        set("use_rope_scaling", Some(&json!(kind == "llama3")));
    }
    match kind {
        "llama3" => set("rope_scaling_factor", parameters.get("factor")),
        "linear" => set(INTERPOLATION, parameters.get("factor")),
        "yarn" => {
            set(
                if is_latent { "rope_type" } else { POSITIONS },
                Some(&json!("yarn")),
            );
            for [field, latent, other] in YARN {
                let argument = if is_latent { latent } else { other };
                set(
                    argument,
                    parameters.get(field).filter(|_| !argument.is_empty()),
                );
            }
        }
        _ if is_latent => set("rope_type", Some(&json!("rope"))),
        _ => {}
    }
    args
}
