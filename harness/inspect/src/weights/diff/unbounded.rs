//! Declines by name the kinds of quantisation for which no bound on a value's error can be stated.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_compare::is_castable;
use reshardcheck_compare::quantised::QuantisedTensor;
use reshardcheck_core::Dtype;
use reshardcheck_formats::model_view::{Quantisation, QuantisedWeight, quantisation_config};
use serde_json::Value;

use super::unjudged::{ByName, Unjudged};
use crate::weights::error::WeightsError;
use crate::weights::open::Weights;

/// The ends of the names under which quantisers store a weight's codes, in place of `weight`.
const CODE_NAMES: [&str; 4] = ["weight", "qweight", "weight_packed", "W_q"];

/// Fails if a weight that both sides have is quantised so that it cannot be compared with the other.
pub(super) fn refuse_unbounded(
    sides: [&Weights; 2],
    weights: &[BTreeMap<String, QuantisedWeight>; 2],
    unjudged: &Unjudged,
) -> Result<(), WeightsError> {
    let tensors = [&unjudged.a, &unjudged.b];
    for (own, other) in [(0, 1), (1, 0)] {
        let mut kinds = BTreeSet::new();
        let mut names = Vec::new();
        for (&name, values) in tensors[other] {
            if !is_castable(values.dtype()) || values.dtype().width() == 1 {
                continue;
            }
            let kind = match weights[own].get(name) {
                Some(weight) if tensors[own].contains_key(&*weight.codes) => {
                    unbounded_kind(weight, sides[own])
                }
                Some(_) => None,
                None => has_unknown_codes(tensors[own], name).then(|| method_of(sides[own])),
            };
            if let Some(kind) = kind {
                kinds.insert(kind);
                names.push(name);
            }
        }
        if let Some(example) = names.first() {
            return Err(WeightsError::UnboundedQuantisation {
                path: sides[own].path.clone(),
                kinds: Vec::from_iter(kinds).join(", "),
                weights: names.len(),
                example: (*example).to_owned(),
            });
        }
    }

    for (name, ours) in &weights[0] {
        let is_compared = tensors[0].contains_key(&*ours.codes);
        let theirs = weights[1]
            .get(name)
            .filter(|theirs| is_compared && tensors[1].contains_key(&*theirs.codes));
        if theirs.is_some_and(|theirs| {
            theirs.quantisation != ours.quantisation || theirs.scales != ours.scales
        }) {
            return Err(WeightsError::QuantisedInTwoWays { name: name.clone() });
        }
    }
    Ok(())
}

/// Names the type of a GGUF weight whose quantiser may move a value by more than one step.
fn unbounded_kind(weight: &QuantisedWeight, side: &Weights) -> Option<String> {
    let Quantisation::Ggml(stored) = weight.quantisation else {
        return None;
    };
    if !QuantisedTensor::can_decode(stored) {
        return Some(stored.to_string());
    }
    // llama.cpp rounds to these two in the same way with or without an importance matrix.
    let ignores_importance = matches!(stored.name, "Q8_0" | "MXFP4");
    (side.used_importance_matrix && !ignores_importance)
        .then(|| format!("{stored} with an importance matrix"))
}

/// Returns whether `tensors` have integer or packed codes for the weight `name`, and scales beside them.
fn has_unknown_codes(tensors: &ByName, name: &str) -> bool {
    let Some(module) = name.strip_suffix("weight") else {
        return false;
    };
    let in_module = || {
        tensors
            .range(module..)
            .take_while(|(other, _)| other.starts_with(module))
    };
    let has_codes = in_module().any(|(other, values)| {
        let is_code = values.dtype().is_integer() || values.dtype() == Dtype::Float4E2m1fnX2;
        is_code && CODE_NAMES.contains(&&other[module.len()..])
    });
    has_codes
        && in_module()
            .any(|(_, values)| values.dtype().is_float() && !values.name().ends_with(".bias"))
}

/// Names the method of quantisation as the checkpoint's config does.
fn method_of(side: &Weights) -> String {
    let settings = side
        .config
        .as_ref()
        .and_then(|found| quantisation_config(&found.config));
    let settings = settings.unwrap_or(&Value::Null);
    let details = ["format", "quant_algo"]
        .iter()
        .find_map(|field| settings[field].as_str());
    match (settings["quant_method"].as_str(), details) {
        (Some(method @ ("gptq" | "awq")), _) => method.to_uppercase(),
        (Some(method), Some(details)) => format!("{method} ({details})"),
        (Some(method), None) => method.to_owned(),
        (None, _) => "integer codes of an unnamed method".to_owned(),
    }
}
