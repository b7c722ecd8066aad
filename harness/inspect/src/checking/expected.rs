//! Holds a part's tensors to the names and shapes that its config implies.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use reshardcheck_formats::model_view::{ModelView, UnaccountedReason};
use reshardcheck_models::name_guesses::{
    is_buffer, is_head, is_quantisation_data, is_task_head, may_be_absent,
};
use reshardcheck_models::{Convention, ModelConfig, Size};
use reshardcheck_support::text::{counted, quoted};
use serde_json::Value;

use super::finding::{CheckCause, CheckFinding};
use super::loader::Loader;
use super::outline::Outline;
use super::report::NotHeldReason;
use super::spare::{misnamed, spare_findings};
use crate::wording::{name_patterns, number_ranges};

/// The endings of transformers' classes that predict tokens, in lower case.
const LANGUAGE_MODELS: &[&str] = &["forcausallm", "lmheadmodel", "forconditionalgeneration"];
/// The endings of its other classes, which have the same base model.
const OTHER_CLASSES: &[&str] = &[
    "model",
    "doubleheadsmodel",
    "forsequenceclassification",
    "fortokenclassification",
    "forquestionanswering",
];

/// What the `architectures` of a config say of the model's head.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NamedClass {
    LanguageModel,
    WithoutLanguageHead,
    /// The class is not one of transformers, so it may have any tensors.
    Custom,
}

/// Returns what is wrong with the tensors of a part, or why they cannot be held to this model.
pub(super) fn held_to(
    model: &ModelConfig,
    outline: Outline,
    loader: Loader,
) -> Result<Vec<CheckFinding>, NotHeldReason> {
    let has_own_convention = outline.0.convention.is_some() || loader == Loader::Trainer;
    let is_base_model = lacks_base_prefix(model, &outline);
    let view = outline.view(model, (!has_own_convention).then_some(Convention::Hf));
    let mut view = view.map_err(NotHeldReason::View)?;
    let class = named_class(model);

    let has_task_head = view.unaccounted.iter().any(|it| is_task_head(&it.name));
    if model.listing().is_none()
        && (class != NamedClass::LanguageModel || is_base_model || has_task_head)
    {
        view.missing.retain(|name| !is_head(name));
    }
    view.missing.retain(|name| !may_be_absent(name));
    excuse_quantisers_tensors(model, &mut view);
    view.unaccounted.retain(|tensor| match tensor.reason {
        UnaccountedReason::OtherShape { .. } => true,
        UnaccountedReason::OtherDtype(_) => false,
        _ => !is_buffer(&tensor.name) && !is_task_head(&tensor.name),
    });

    // Where a framework or a class has names of its own, one that no rule knows may hold what seems missing.
    let mut unaccounted = view.unaccounted.iter();
    let unknown = unaccounted.find(|it| matches!(it.reason, UnaccountedReason::NoRule(_)));
    let has_own_names = view.convention != Convention::Hf
        || class == NamedClass::Custom
        || loader == Loader::Trainer && !has_any_layer(model, &view);
    if let Some(tensor) = unknown.filter(|_| has_own_names) {
        return Err(NotHeldReason::UnknownName(tensor.name.clone()));
    }

    let mut findings = Vec::new();
    if loader == Loader::FromPretrained {
        findings.extend(wrapped_names(model, &view));
    }
    findings.extend(misnamed(model, &mut view));
    findings.extend(missing(model, &view.missing));
    findings.extend(misshapen(&view));
    findings.extend(spare_findings(model, &view, loader));
    Ok(findings)
}

/// A listing was read from the very class that the config names, so only a family needs this guess.
fn named_class(model: &ModelConfig) -> NamedClass {
    let class = model
        .json()
        .get("architectures")
        .and_then(|it| it[0].as_str());
    let Some(class) = class.filter(|_| model.listing().is_none()) else {
        return NamedClass::LanguageModel;
    };
    let family = model
        .model_type()
        .trim_end_matches("_text")
        .replace('_', "");
    let class = class.to_lowercase().replace('_', "");
    // FSDP2 renames the class that it wraps.
    let ending = class.trim_start_matches("fsdp").strip_prefix(&family);
    match ending.map(|it| it.trim_start_matches("text")) {
        Some(ending) if LANGUAGE_MODELS.contains(&ending) => NamedClass::LanguageModel,
        Some(ending) if OTHER_CLASSES.contains(&ending) => NamedClass::WithoutLanguageHead,
        // A description of the user's own is of the class that the config names.
        _ if model.description().text().is_some() => NamedClass::LanguageModel,
        // Some families are served by another's class, as Mistral's was by Llama's.
        _ => NamedClass::Custom,
    }
}

/// Returns what a model with a head puts before its base model's names, such as `model.`.
fn base_prefix(model: &ModelConfig) -> String {
    let embedding = model.embedding_name();
    let first = embedding.split_inclusive('.').next();
    first.unwrap_or_default().to_owned()
}

/// Returns whether the embedding is stored as a base model saves it, which has no head.
fn lacks_base_prefix(model: &ModelConfig, outline: &Outline) -> bool {
    let embedding = model.embedding_name();
    let in_base_model = &embedding[base_prefix(model).len()..];
    let tensors = &outline.0.checkpoint.tensors;
    tensors.iter().any(|tensor| tensor.name == in_base_model)
}

fn has_any_layer(model: &ModelConfig, view: &ModelView) -> bool {
    let is_numbered = |name: &str| name.contains(".0.");
    let in_first_layer = model.weights().iter().filter(|it| is_numbered(&it.name));
    in_first_layer.count() > view.missing.iter().filter(|it| is_numbered(it)).count()
}

/// Removes the scales and the like from the unaccounted tensors. If the config names a quantiser, any other
/// unknown tensor of a module whose weight is missing is taken for that weight in the quantiser's form.
fn excuse_quantisers_tensors(model: &ModelConfig, view: &mut ModelView) {
    let is_unknown = |reason: &UnaccountedReason| matches!(reason, UnaccountedReason::NoRule(_));
    view.unaccounted
        .retain(|it| !is_unknown(&it.reason) || !is_quantisation_data(&it.name));
    if !is_quantised(model.json()) {
        return;
    }
    let module_of = |name: &str| name.rsplit_once('.').map(|(module, _)| module.to_owned());
    let weights = view.missing.iter().filter(|it| it.ends_with(".weight"));
    let lacking: HashSet<String> = weights.filter_map(|it| module_of(it)).collect();
    let mut replaced = HashSet::new();
    view.unaccounted.retain(|tensor| {
        let module = module_of(&tensor.name).filter(|it| lacking.contains(it));
        let is_other_form = module.is_some() && is_unknown(&tensor.reason);
        replaced.extend(module.filter(|_| is_other_form).map(|it| it + ".weight"));
        // Some quantisers give every linear layer a bias of zeros.
        !is_other_form && !tensor.name.ends_with(".bias")
    });
    view.missing.retain(|name| !replaced.contains(name));
}

/// Returns whether a config names a quantiser, as transformers or MLX does.
pub(super) fn is_quantised(config: &serde_json::Map<String, Value>) -> bool {
    let mut fields = ["quantization_config", "quantization"].into_iter();
    fields.any(|field| config.get(field).is_some_and(Value::is_object))
}

/// transformers takes one more of the base model's prefix off a name, but no other prefix.
fn wrapped_names(model: &ModelConfig, view: &ModelView) -> Option<CheckFinding> {
    let example = view.wrapped.as_ref()?;
    let message = if view.prefix.is_empty() {
        format!("a wrapper is in names such as {}", quoted(example))
    } else if view.prefix != base_prefix(model) {
        format!("the names have the prefix {}", quoted(&view.prefix))
    } else {
        return None;
    };
    Some(CheckCause::PrefixedNames.because(message))
}

/// Returns one finding for the layers that are lost whole, and one for the other missing tensors.
fn missing(model: &ModelConfig, names: &[String]) -> Vec<CheckFinding> {
    let names: HashSet<&str> = names.iter().map(String::as_str).collect();
    let weights = model.weights().iter();
    let (absent, present): (Vec<_>, Vec<_>) = weights.partition(|it| names.contains(&*it.name));
    let begun: BTreeSet<Option<u64>> = present.iter().map(|it| it.layer).collect();
    let (in_lost_layers, others): (Vec<_>, Vec<_>) = absent
        .into_iter()
        .partition(|it| it.layer.is_some() && !begun.contains(&it.layer));
    let mut findings = Vec::new();
    if !in_lost_layers.is_empty() {
        let message = format!(
            "the config has {}, but no tensor of layer {} is stored",
            counted(model.size(Size::Layers), "layer"),
            number_ranges(in_lost_layers.iter().filter_map(|it| it.layer), ", ")
        );
        let names: Vec<&str> = in_lost_layers.iter().map(|it| &*it.name).collect();
        findings.push(
            CheckCause::MissingTensors
                .because(message)
                .of_tensors(&names),
        );
    }
    if !others.is_empty() {
        let names: Vec<&str> = others.iter().map(|it| &*it.name).collect();
        let count = counted(names.len(), "missing tensor");
        let message = format!("{count} that the config implies: {}", name_patterns(&names));
        findings.push(
            CheckCause::MissingTensors
                .because(message)
                .of_tensors(&names),
        );
    }
    findings
}

/// Returns one finding for the empty tensors, and one for each pair of a stored and an implied shape.
fn misshapen(view: &ModelView) -> Vec<CheckFinding> {
    let whole = view.misshapen.iter();
    let whole = whole.map(|it| (&it.name, &it.shape, &it.expected));
    let fused = view.unaccounted.iter().filter_map(|it| match &it.reason {
        UnaccountedReason::OtherShape { shape, expected } => Some((&it.name, shape, expected)),
        _ => None,
    });
    let mut empty = Vec::new();
    let mut by_shapes: BTreeMap<[&[u64]; 2], Vec<&str>> = BTreeMap::new();
    for (name, shape, expected) in whole.chain(fused) {
        // A critic that Megatron trains keeps its value head, of one row, in the language head's place.
        let is_value_head =
            view.convention == Convention::Megatron && is_head(name) && shape.first() == Some(&1);
        if shape.contains(&0) {
            empty.push(name);
        } else if !is_value_head {
            by_shapes.entry([shape, expected]).or_default().push(name);
        }
    }
    let mut findings = Vec::new();
    if !empty.is_empty() {
        let count = counted(empty.len(), "empty tensor");
        let message = format!("{count}, with no elements: {}", name_patterns(&empty));
        findings.push(
            CheckCause::UngatheredTensors
                .because(message)
                .of_tensors(&empty),
        );
    }
    for ([found, expected], names) in by_shapes {
        let cause = if found.len() == 1 && expected.len() > 1 {
            CheckCause::UngatheredTensors
        } else {
            CheckCause::ShapeMismatch
        };
        let message = format!(
            "shape {found:?} where the config implies {expected:?}: {}",
            name_patterns(&names)
        );
        findings.push(cause.because(message).of_tensors(&names));
    }
    findings
}
