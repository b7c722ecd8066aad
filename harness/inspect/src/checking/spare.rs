//! Stored tensors for which the model has no place: misnamed ones, spare ones, and those of another head.

use std::collections::{BTreeSet, HashMap, HashSet};

use reshardcheck_formats::model_view::{ModelView, UnaccountedReason};
use reshardcheck_models::ModelConfig;
use reshardcheck_models::name_guesses::{is_adapter, layer_number, number_in, unwrapped};
use reshardcheck_support::text::{counted, quoted};
use serde_json::Value;

use super::finding::{CheckCause, CheckFinding};
use super::loader::Loader;
use crate::wording::{name_patterns, number_ranges};

/// What a tensor keeps when a module on its path is renamed or moved: its numbers, its last two words and its shape.
#[derive(PartialEq, Eq, Hash)]
struct Likeness<'a> {
    numbers: Vec<u64>,
    ending: Vec<&'a str>,
    shape: &'a [u64],
}

impl<'a> Likeness<'a> {
    fn of(name: &'a str, shape: &'a [u64]) -> Self {
        Self {
            numbers: name.split('.').filter_map(number_in).collect(),
            ending: name.rsplit('.').take(2).collect(),
            shape,
        }
    }
}

/// Pairs missing tensors with unknown ones that look like them, and takes both out of the view's lists.
pub(super) fn misnamed(model: &ModelConfig, view: &mut ModelView) -> Option<CheckFinding> {
    let unknown: HashSet<&str> = spare_names(view).collect();
    let mut candidates: HashMap<Likeness, Vec<&str>> = HashMap::new();
    for tensor in view.checkpoint.tensors.iter().rev() {
        if unknown.contains(&*tensor.name) {
            let likeness = Likeness::of(&tensor.name, &tensor.shape);
            candidates.entry(likeness).or_default().push(&tensor.name);
        }
    }
    let missing: HashSet<&str> = view.missing.iter().map(String::as_str).collect();
    let mut expected = Vec::new();
    let mut stored = Vec::new();
    for weight in model
        .weights()
        .iter()
        .filter(|it| missing.contains(&*it.name))
    {
        let alike = candidates.get_mut(&Likeness::of(&weight.name, &weight.shape));
        if let Some(name) = alike.and_then(Vec::pop) {
            expected.push(weight.name.as_str());
            stored.push(name.to_owned());
        }
    }
    let message = format!(
        "the loader will not find {}, such as {}, which is stored as {}",
        counted(stored.len(), "tensor"),
        quoted(expected.first()?),
        quoted(stored.first()?)
    );
    let finding = CheckCause::MisnamedTensors
        .because(message)
        .of_tensors(&stored);
    let expected: HashSet<&str> = expected.into_iter().collect();
    let stored: HashSet<String> = stored.into_iter().collect();
    view.missing
        .retain(|name| !expected.contains(name.as_str()));
    view.unaccounted.retain(|it| !stored.contains(&it.name));
    Some(finding)
}

fn spare_names(view: &ModelView) -> impl Iterator<Item = &str> {
    let spare = view.unaccounted.iter().filter(|it| {
        matches!(
            it.reason,
            UnaccountedReason::NoRule(_) | UnaccountedReason::NotInConfig
        )
    });
    spare.map(|tensor| tensor.name.as_str())
}

/// A tensor that is dropped from inside the model's layers changes what they compute, so it is an error. One
/// outside them may belong to another head or tower, which healthy checkpoints carry along.
pub(super) fn spare_findings(
    model: &ModelConfig,
    view: &ModelView,
    loader: Loader,
) -> Vec<CheckFinding> {
    let mut layers: HashMap<&str, u64> = HashMap::new();
    for weight in model.weights() {
        if let Some((list, number)) = layer_of(&weight.name) {
            let count = layers.entry(list).or_default();
            *count = (*count).max(number + 1);
        }
    }
    let unnumbered = model
        .weights()
        .iter()
        .filter(|it| layer_of(&it.name).is_none());
    let modules: HashSet<&str> = unnumbered
        .filter_map(|it| it.name.strip_suffix("weight"))
        .collect();
    let is_bias_of_a_weight = |name: &str| {
        name.strip_suffix("bias")
            .is_some_and(|it| modules.contains(it))
    };
    let mut in_spare_layers = Vec::new();
    let mut spare_layers = BTreeSet::new();
    let mut inside = Vec::new();
    let mut outside = Vec::new();
    for tensor in &view.unaccounted {
        let name = unwrapped(&tensor.name);
        let place = layer_of(name.strip_prefix(&view.prefix).unwrap_or(&name));
        let place = place.and_then(|(list, number)| Some((number, count_of(list, &layers)?)));
        match (&tensor.reason, place) {
            (UnaccountedReason::OtherShape { .. }, _) => {}
            (_, Some((number, count))) if number >= count => {
                if number - count >= unlisted_prediction_layers(model) {
                    spare_layers.insert(number);
                    in_spare_layers.push(&tensor.name);
                }
            }
            (UnaccountedReason::NotInConfig, _) => inside.push(&tensor.name),
            // A trainer may have added modules, and has them when it loads.
            _ if loader == Loader::Trainer => {}
            (_, Some(_)) => inside.push(&tensor.name),
            (_, None) if is_adapter(&name) || is_bias_of_a_weight(&name) => {
                inside.push(&tensor.name)
            }
            (_, None) => outside.push(&tensor.name),
        }
    }
    let mut findings = Vec::new();
    if !in_spare_layers.is_empty() {
        let message = format!(
            "the config has fewer layers, so loaders drop the stored layer {}",
            number_ranges(spare_layers, ", ")
        );
        let finding = CheckCause::SpareLayers.because(message);
        findings.push(finding.of_tensors(&in_spare_layers));
    }
    for (cause, names) in [
        (CheckCause::SpareTensors, inside),
        (CheckCause::UnusedTensors, outside),
    ] {
        if !names.is_empty() {
            let count = counted(names.len(), "tensor");
            let message = format!(
                "the config has no place for {count}: {}",
                name_patterns(&names)
            );
            findings.push(cause.because(message).of_tensors(&names));
        }
    }
    findings
}

/// Returns the name of the outermost numbered list that a tensor is in, such as `model.layers.`, and its number.
fn layer_of(name: &str) -> Option<(&str, u64)> {
    let number = layer_number(name)?;
    let end = name.find(&format!(".{number}."))?;
    Some((&name[..=end], number))
}

/// Returns how many members the model has in a list, whose stored name may lack the base model's prefix.
fn count_of(list: &str, layers: &HashMap<&str, u64>) -> Option<u64> {
    let in_base_model = || {
        let mut lists = layers.iter();
        lists.find(|(own, _)| own.split_once('.').is_some_and(|(_, rest)| rest == list))
    };
    layers
        .get(list)
        .or_else(|| Some(in_base_model()?.1))
        .copied()
}

/// Models like DeepSeek's keep their prediction layers after the others, and transformers does not list them.
fn unlisted_prediction_layers(model: &ModelConfig) -> u64 {
    let fields = [
        "num_nextn_predict_layers",
        "num_mtp_layers",
        "mtp_num_hidden_layers",
    ];
    let text = model.json().get("text_config").and_then(Value::as_object);
    let text = text.unwrap_or(model.json());
    let declared = fields.iter().find_map(|it| text.get(*it)?.as_u64());
    declared
        .unwrap_or(0)
        .saturating_sub(model.prediction_layers())
}
