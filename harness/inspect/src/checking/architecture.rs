//! Holds the tensors of a known architecture to the names and shapes that its config implies.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::LogicalTensor;
use reshardcheck_models::{ModelConfig, Size};
use reshardcheck_support::text::{counted, quoted};
use serde_json::Value;

use super::finding::{CheckCause, CheckFinding};
use super::implied::{ImpliedBase, ImpliedTensor, base_prefix};
use super::table::WeightTable;
use super::wording::{name_patterns, number_in, number_ranges};

const LANGUAGE_MODELS: &[&str] = &["forcausallm", "lmheadmodel"];
const OTHER_CLASSES: &[&str] = &[
    "model",
    "doubleheadsmodel",
    "forsequenceclassification",
    "fortokenclassification",
    "forquestionanswering",
];
const TASK_HEADS: &[&str] = &[
    "score.",
    "classifier.",
    "qa_outputs.",
    "v_head.",
    "value_head.",
];

/// Who will load the part, which decides how freely its names may differ from those that transformers saves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoadedBy {
    /// It takes no prefix but the base model's.
    FromPretrained,
    /// It saved the model inside wrappers, and will load it inside them.
    Trainer,
}

pub(super) struct KnownModel<'a> {
    pub(super) config: &'a ModelConfig,
    pub(super) weights: &'a WeightTable<'a>,
    pub(super) loader: LoadedBy,
}

impl KnownModel<'_> {
    /// `None` if the part is not that architecture's after all: a class of its own, or other names.
    pub(super) fn findings(&self) -> Option<Vec<CheckFinding>> {
        let classes = self.class_endings()?;
        let ImpliedBase {
            prefix,
            tensors: mut implied,
        } = ImpliedBase::matching(self.config, self.weights);
        let is_stored_layer =
            |it: &ImpliedTensor| it.layer.is_some() && self.weights.holds(&it.name);
        if self.loader == LoadedBy::Trainer && !implied.iter().any(is_stored_layer) {
            return None;
        }
        let wrapper = prefix.strip_suffix(&base_prefix(self.config));
        let mut findings = Vec::new();
        let stray = wrapper.unwrap_or(&prefix);
        if self.loader == LoadedBy::FromPretrained && !stray.is_empty() {
            let message = format!("the names have the prefix {}", quoted(stray));
            findings.push(CheckCause::PrefixedNames.because(message));
        }
        findings.extend(self.spare_layers(&implied));
        // A base model has no prefix, and no head.
        if let Some(wrapper) = wrapper {
            self.add_head(&mut implied, wrapper, &classes);
        }
        findings.extend(self.missing(&implied));
        findings.extend(self.misshapen(&implied));
        Some(findings)
    }

    /// What follows the family in each class that the config names. `None` if one is not of transformers.
    fn class_endings(&self) -> Option<Vec<&'static str>> {
        let family = self.config.model_type().replace('_', "");
        let classes = self
            .config
            .json()
            .get("architectures")
            .and_then(Value::as_array);
        let ending = |class: &Value| {
            let class = class.as_str()?.to_lowercase();
            // FSDP2 renames the class that it wraps.
            let ending = class.trim_start_matches("fsdp").strip_prefix(&family)?;
            LANGUAGE_MODELS
                .iter()
                .chain(OTHER_CLASSES)
                .copied()
                .find(|it| *it == ending)
        };
        classes.into_iter().flatten().map(ending).collect()
    }

    fn add_head(&self, implied: &mut Vec<ImpliedTensor>, wrapper: &str, classes: &[&str]) {
        let head = ImpliedTensor {
            name: format!("{wrapper}{}", self.config.head_name()),
            shape: vec![
                self.config.size(Size::Vocabulary),
                self.config.size(Size::Hidden),
            ],
            layer: None,
        };
        let is_stored = |task: &&str| {
            self.weights
                .endings(&format!("{wrapper}{task}"))
                .next()
                .is_some()
        };
        let is_needed = !self.config.is_tied()
            && classes.iter().all(|class| LANGUAGE_MODELS.contains(class))
            && !TASK_HEADS.iter().any(is_stored);
        if self.config.is_tied() && self.weights.holds(&head.name) {
            // Either of a tied pair may be the one that is saved.
            let embedding = format!("{wrapper}{}", self.config.embedding_name());
            implied.retain(|it| it.name != embedding || self.weights.holds(&embedding));
        }
        if is_needed || self.weights.holds(&head.name) {
            implied.push(head);
        }
    }

    fn missing(&self, implied: &[ImpliedTensor]) -> Vec<CheckFinding> {
        let (present, absent): (Vec<_>, Vec<_>) =
            implied.iter().partition(|it| self.weights.holds(&it.name));
        let begun: BTreeSet<Option<u64>> = present.iter().map(|it| it.layer).collect();
        let is_in_lost_layer =
            |it: &&ImpliedTensor| it.layer.is_some() && !begun.contains(&it.layer);
        let (in_lost_layers, others): (Vec<_>, Vec<_>) =
            absent.into_iter().partition(is_in_lost_layer);
        let mut findings = Vec::new();
        if !in_lost_layers.is_empty() {
            let message = format!(
                "the config has {}, but no tensor of layer {} is stored",
                counted(self.config.size(Size::Layers), "layer"),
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

    /// A packed weight has a shape of its quantiser's choosing.
    fn is_packed(&self, tensor: &LogicalTensor) -> bool {
        let has_parts = self
            .weights
            .endings(&format!("{}.", tensor.name))
            .next()
            .is_some();
        !tensor.shape.contains(&0) && (!tensor.dtype.is_float() || has_parts)
    }

    fn misshapen(&self, implied: &[ImpliedTensor]) -> Vec<CheckFinding> {
        let mut empty = Vec::new();
        let mut by_shapes: BTreeMap<[&[u64]; 2], Vec<&str>> = BTreeMap::new();
        for ImpliedTensor { name, shape, .. } in implied {
            match self.weights.get(name) {
                Some(found) if found.shape == *shape || self.is_packed(found) => {}
                Some(found) if found.shape.contains(&0) => empty.push(name),
                Some(found) => by_shapes
                    .entry([&found.shape, shape])
                    .or_default()
                    .push(name),
                None => {}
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
        for ([found, shape], names) in by_shapes {
            let cause = match found.len() == 1 && shape.len() > 1 {
                true => CheckCause::UngatheredTensors,
                false => CheckCause::ShapeMismatch,
            };
            let message = format!(
                "shape {found:?} where the config implies {shape:?}: {}",
                name_patterns(&names)
            );
            findings.push(cause.because(message).of_tensors(&names));
        }
        findings
    }

    /// DeepSeek keeps the layers of its multi-token prediction after the others.
    fn spare_layers(&self, implied: &[ImpliedTensor]) -> Option<CheckFinding> {
        let first = implied.iter().find(|it| it.layer == Some(0))?;
        let list = &first.name[..=first.name.rfind(".0.")?];
        let predicting = self
            .config
            .json()
            .get("num_nextn_predict_layers")
            .and_then(Value::as_u64);
        let declared = self.config.size(Size::Layers);
        let stored = self
            .weights
            .endings(list)
            .filter_map(|it| number_in(it.split('.').next()?));
        let spare: Vec<u64> = stored
            .filter(|&it| it >= declared.saturating_add(predicting.unwrap_or(0)))
            .collect();
        (!spare.is_empty()).then(|| {
            CheckCause::SpareLayers.because(format!(
                "the config has {}, so loaders drop the stored layer {}",
                counted(declared, "layer"),
                number_ranges(spare, ", ")
            ))
        })
    }
}
