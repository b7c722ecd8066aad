//! Pairs Megatron's arguments for MLPs, experts and the router with the fields of a config.

use serde_json::{Value, json};

use super::arguments::Settings;
use super::overlay::Overlay;
use crate::configs::{Object, is_unset, object};
use crate::model::config::ModelConfig;
use crate::model::size::Size;

const DENSE_WIDTH: &str = "ffn_hidden_size";
const EXPERT_WIDTH: &str = "moe_ffn_hidden_size";
const SHARED_WIDTH: &str = "moe_shared_expert_intermediate_size";
const SHARED_WIDTH_FIELDS: &[&str] = &["shared_expert_intermediate_size", SHARED_WIDTH];
const FREQUENCY: &str = "moe_layer_freq";
const SCORE: &str = "moe_router_score_function";
const PRE_SOFTMAX: &str = "moe_router_pre_softmax";
const GROUPS: &str = "moe_router_num_groups";
const CHOSEN_GROUPS: &str = "moe_router_group_topk";

pub(super) fn read(overlay: &mut Overlay) {
    let settings = overlay.settings;
    overlay.suggest(
        &["num_nextn_predict_layers"],
        settings.count("mtp_num_layers").unwrap_or(0),
        "mtp_num_layers",
    );
    if !settings.is_set("num_experts") {
        if let Some(width) = settings.count(DENSE_WIDTH) {
            overlay.state(&["intermediate_size", "n_inner"], width, DENSE_WIDTH);
        }
        return;
    }
    let sparse = sparse_layers(settings);
    read_widths(
        overlay,
        sparse
            .as_ref()
            .is_some_and(|sparse| sparse.contains(&false)),
    );
    match sparse {
        Some(sparse) => read_sparse_layers(overlay, &sparse),
        None if settings.has(FREQUENCY) => overlay.refuse(FREQUENCY),
        None => {}
    }
    read_router(overlay);
}

/// For each layer, whether it has experts.
fn sparse_layers(settings: &Settings) -> Option<Vec<bool>> {
    let layers = 0..settings.layers()?;
    if let Some(letters) = settings.hybrid_letters() {
        return Some(
            letters
                .chunks(2)
                .map(|layer| layer.contains(&'E'))
                .collect(),
        );
    }
    match settings.args.get(FREQUENCY)? {
        Value::Array(flags) => Some(flags.iter().map(|flag| !is_unset(flag)).collect()),
        interval => {
            let interval = interval.as_u64()?;
            Some(layers.map(|layer| layer.is_multiple_of(interval)).collect())
        }
    }
}

fn read_widths(overlay: &mut Overlay, has_dense_layers: bool) {
    let settings = overlay.settings;
    let argument = if settings.given(EXPERT_WIDTH).is_some() {
        EXPERT_WIDTH
    } else {
        DENSE_WIDTH
    };
    let Some(expert_width) = settings.count(argument) else {
        return;
    };
    if !overlay.state(&["moe_intermediate_size"], expert_width, argument) {
        overlay.state(&["intermediate_size"], expert_width, argument);
    } else if let Some(width) = settings.count(DENSE_WIDTH) {
        if has_dense_layers {
            overlay.state(&["intermediate_size"], width, DENSE_WIDTH);
        } else {
            // No layer has this width, so the config may give any.
            overlay.suggest(&["intermediate_size"], width, DENSE_WIDTH);
            overlay.confirm(&["intermediate_size"], DENSE_WIDTH);
        }
    }
    if !settings.has(SHARED_WIDTH) {
        return;
    }
    let shared = settings.count(SHARED_WIDTH).unwrap_or(0);
    if !overlay.state(SHARED_WIDTH_FIELDS, shared, SHARED_WIDTH) {
        match shared
            .checked_div(expert_width)
            .filter(|_| shared.is_multiple_of(expert_width))
        {
            Some(count) => drop(overlay.state(&["n_shared_experts"], count, SHARED_WIDTH)),
            None => overlay.refuse_with(SHARED_WIDTH, true),
        }
    }
}

fn read_sparse_layers(overlay: &mut Overlay, sparse: &[bool]) {
    let layers = (0u64..).zip(sparse);
    let dense: Vec<u64> = layers
        .clone()
        .filter(|(_, is_sparse)| !**is_sparse)
        .map(|(layer, _)| layer)
        .collect();
    if overlay.has_field("mlp_only_layers") {
        let step = overlay.count(&["decoder_sparse_step"]);
        let listed = overlay
            .fields
            .get("mlp_only_layers")
            .and_then(Value::as_array);
        let agrees = step.zip(listed).is_some_and(|(step, listed)| {
            let has_experts =
                |layer: u64| (layer + 1).is_multiple_of(step) && !listed.contains(&layer.into());
            layers
                .clone()
                .all(|(layer, is_sparse)| has_experts(layer) == *is_sparse)
        });
        if agrees {
            overlay.confirm(&["mlp_only_layers", "decoder_sparse_step"], FREQUENCY);
        } else {
            overlay.state(&["mlp_only_layers"], dense, FREQUENCY);
            overlay.state(&["decoder_sparse_step"], 1, FREQUENCY);
        }
        return;
    }
    let field = &["first_k_dense_replace"];
    let leading = sparse.iter().take_while(|is_sparse| !**is_sparse).count();
    if leading < dense.len() {
        overlay.refuse_with(FREQUENCY, true);
    } else if leading == sparse.len() && overlay.count(field) >= Some(leading as u64) {
        overlay.confirm(field, FREQUENCY);
    } else if !overlay.state(field, leading, FREQUENCY) && leading > 0 {
        overlay.refuse_with(FREQUENCY, true);
    }
}

fn read_router(overlay: &mut Overlay) {
    let settings = overlay.settings;
    let chosen = settings.count("moe_router_topk");
    // A softmax after the choice sums to one. Megatron normalises sigmoids whenever it chooses several experts.
    let normalises = match settings.word(SCORE) {
        Some("sigmoid") => chosen.map(|chosen| (chosen > 1, SCORE)),
        None | Some("softmax") if settings.has(PRE_SOFTMAX) => {
            Some((!settings.is_set(PRE_SOFTMAX), PRE_SOFTMAX))
        }
        _ => None,
    };
    if let Some((normalises, argument)) = normalises {
        overlay.state_unless_fixed(
            &["norm_topk_prob"],
            normalises.into(),
            true.into(),
            argument,
        );
    }
    let (groups, chosen_groups) = match settings.count(GROUPS).zip(settings.count(CHOSEN_GROUPS)) {
        Some((groups, chosen_groups)) if (1..groups).contains(&chosen_groups) => {
            (groups, chosen_groups)
        }
        _ => (1, 1),
    };
    if !settings.has(CHOSEN_GROUPS) {
        // Releases without the argument had no groups.
        overlay.suggest(&["n_group"], 1, GROUPS);
        return overlay.suggest(&["topk_group"], 1, CHOSEN_GROUPS);
    }
    overlay.state_unless_fixed(&["n_group"], groups.into(), 1.into(), GROUPS);
    overlay.state(&["topk_group"], chosen_groups, CHOSEN_GROUPS);
    // transformers scores a group by its best two experts, and Megatron by as many as it takes from each group.
    if groups > 1 && chosen.is_some_and(|chosen| chosen / chosen_groups != 2) {
        overlay.refuse(CHOSEN_GROUPS);
    }
}

pub(super) fn to_args(config: &ModelConfig, fields: &Object) -> Object {
    let unless_zero = |count: u64| (count > 0).then_some(count);
    let count = |name: &str| fields.get(name)?.as_u64();
    let layers = 0..config.size(Size::Layers);
    let pattern: Vec<u8> = layers.map(|layer| config.is_sparse(layer).into()).collect();
    let is_mixed = config.size(Size::Experts) > 0 && pattern.contains(&0);
    let shared = SHARED_WIDTH_FIELDS.iter().find_map(|name| count(name));
    let shared =
        shared.unwrap_or(config.size(Size::SharedExperts) * config.size(Size::ExpertWidth));
    // The routers that choose among groups score with a sigmoid, but for that of DeepSeek-V2.
    let uses_sigmoid = fields.contains_key("n_group") && config.model_type() != "deepseek_v2"
        || fields.contains_key("intermediate_size_mlp");
    let groups = count("n_group").filter(|groups| *groups > 1);
    object(json!({
        "num_experts": unless_zero(config.size(Size::Experts)),
        EXPERT_WIDTH: unless_zero(config.size(Size::ExpertWidth)),
        FREQUENCY: if is_mixed { json!(pattern) } else { json!(1) },
        SHARED_WIDTH: unless_zero(shared),
        "moe_router_topk": count("num_experts_per_tok").unwrap_or(2),
        "moe_router_topk_scaling_factor": fields.get("routed_scaling_factor"),
        SCORE: if uses_sigmoid { "sigmoid" } else { "softmax" },
        PRE_SOFTMAX: fields.get("norm_topk_prob").is_some_and(is_unset),
        GROUPS: groups,
        CHOSEN_GROUPS: groups.and(count("topk_group")),
    }))
}
