//! Matches an adapter's keys with the weights of its base model.

use std::collections::{BTreeMap, HashSet};

use reshardcheck_models::name_guesses::{
    expert_number, is_embedding, is_head, is_task_head, layer_number,
};
use serde_json::{Map, Value};

use super::adapter::{Adapter, AdapterTensors};
use super::patterns::lies_in;
use super::problem::{ProblemKind, Problems};

/// An adapter has the names of the model in memory. Each pair is a part of such a name, and what transformers
/// saves in its place for some architectures.
const SAVED_SPELLINGS: [(&str, &str); 12] = [
    ("model.language_model.", "language_model.model."),
    ("model.language_model.", "model."),
    ("model.visual.", "visual."),
    ("model.vision_tower.", "vision_tower."),
    ("model.vision_tower.", "vision_tower.vision_model."),
    ("model.multi_modal_projector.", "multi_modal_projector."),
    ("lm_head.", "language_model.lm_head."),
    ("lm_head.", "embed_out."),
    ("model.layers.", "backbone.layers."),
    ("model.embeddings.", "backbone.embeddings."),
    (".mlp.gate.", ".block_sparse_moe.gate."),
    ("language_model.model.", "model.language_model."),
];
/// A model that is saved without its head's class lacks one of these at the start of every name.
const BODY_PREFIXES: [&str; 5] = ["model.", "transformer.", "gpt_neox.", "bert.", "roberta."];
/// These store their linear layers as [inputs, outputs]. PEFT goes by that, whatever `fan_in_fan_out` says.
const TRANSPOSING_TYPES: [&str; 4] = ["gpt2", "openai-gpt", "imagegpt", "decision_transformer"];

/// The names and shapes of a base model's weights.
pub(crate) struct BaseModel<'a> {
    shapes: BTreeMap<&'a str, &'a [u64]>,
    /// `None` without a config.
    transposes: Option<bool>,
    layers: Option<u64>,
    pub(crate) is_tied: bool,
}

impl<'a> BaseModel<'a> {
    pub(crate) fn new(
        shapes: impl Iterator<Item = (&'a str, &'a [u64])>,
        config: Option<&Map<String, Value>>,
    ) -> Self {
        let field = |name: &str| {
            let config = config?;
            config
                .get("text_config")
                .and_then(|text| text.get(name))
                .or(config.get(name))
        };
        Self {
            shapes: shapes.collect(),
            transposes: field("model_type")
                .and_then(Value::as_str)
                .map(|kind| TRANSPOSING_TYPES.contains(&kind)),
            layers: field("num_hidden_layers").and_then(Value::as_u64),
            is_tied: field("tie_word_embeddings") != Some(&Value::Bool(false)),
        }
    }

    /// The base's name for a tensor of the model in memory.
    pub(crate) fn saved_name(&self, name: &str, adapter: &Adapter) -> Option<&'a str> {
        let find = |name: &str| self.shapes.get_key_value(name).map(|(saved, _)| *saved);
        let respelled = || {
            let spellings = SAVED_SPELLINGS
                .iter()
                .filter(|(old, _)| name.starts_with(old) || old.starts_with('.'));
            spellings
                .into_iter()
                .find_map(|(old, new)| find(&name.replacen(old, new, 1)))
        };
        let with_other_body = || {
            BODY_PREFIXES.iter().find_map(|prefix| {
                let has_prefix = self
                    .shapes
                    .range(*prefix..)
                    .next()
                    .is_some_and(|(saved, _)| saved.starts_with(prefix));
                match has_prefix {
                    true => {
                        find(&format!("{prefix}{name}")).filter(|_| adapter.config.may_lack_head())
                    }
                    false => find(name.strip_prefix(prefix)?),
                }
            })
        };
        find(name).or_else(respelled).or_else(with_other_body)
    }

    /// Whether the weight of a module is stored as [inputs, outputs].
    pub(crate) fn is_transposed(
        &self,
        weight: &str,
        tensors: &AdapterTensors,
        adapter: &Adapter,
    ) -> bool {
        let transposes = self
            .transposes
            .unwrap_or_else(|| adapter.config.has_option("fan_in_fan_out"));
        tensors.is_embedding || transposes && !is_head(weight) && !is_task_head(weight)
    }

    pub(super) fn has_module(&self, ending: &str) -> bool {
        self.shapes.keys().any(|name| lies_in(name, ending))
    }

    /// A head that is not stored has the shape of the embedding, to which it is tied.
    fn shape_of(&self, name: &str, adapter: &Adapter) -> Option<&'a [u64]> {
        let embedding = || {
            self.shapes
                .keys()
                .copied()
                .find(|saved| is_head(name) && is_embedding(saved))
        };
        Some(self.shapes[self.saved_name(name, adapter).or_else(embedding)?])
    }

    pub(super) fn add_problems(&self, adapter: &Adapter, problems: &mut Problems) {
        for (name, tensor) in &adapter.replacements {
            match self.shape_of(name, adapter) {
                // A task's head is new, or has other labels than the base's.
                _ if is_task_head(name) || tensor.elements() == 0 => {}
                None => drop(problems.add(ProblemKind::NotInBase, tensor.name())),
                Some(shape) if shape == tensor.shape() => {}
                Some(shape) => {
                    let is_resized = (is_embedding(name) || is_head(name))
                        && shape.get(1..) == tensor.shape().get(1..);
                    let kind = if is_resized {
                        ProblemKind::Resized
                    } else {
                        ProblemKind::OtherShapeThanBase
                    };
                    problems.add_misshapen(kind, tensor.name(), tensor.shape(), shape);
                }
            }
        }
        for (module, tensors) in adapter
            .modules
            .iter()
            .filter(|(module, _)| !adapter.is_of_parameter(module))
        {
            let weight = format!("{module}.weight");
            let replaced = adapter
                .replacements
                .get(&weight)
                .map(|tensor| tensor.shape());
            let Some(shape) = replaced.or_else(|| self.shape_of(&weight, adapter)) else {
                if !is_task_head(&weight)
                    && !self.has_module(&format!("{module}.qweight"))
                    && !self.has_module(&format!("{module}.weight_packed"))
                {
                    problems.add(ProblemKind::NotInBase, module);
                }
                continue;
            };
            let made = tensors.weight_shape(self.is_transposed(&weight, tensors, adapter));
            // bitsandbytes packs a matrix into one column.
            let is_packed = matches!(shape, [_, 1]);
            if let Some(made) = made.filter(|made| made != shape && !is_packed) {
                problems.add_misshapen(ProblemKind::OtherShapeThanBase, module, &made, shape);
            }
            if tensors.bias.is_some()
                && self
                    .saved_name(&format!("{module}.bias"), adapter)
                    .is_none()
            {
                problems.add(ProblemKind::NotInBase, &format!("{module}.lora_B.bias"));
            }
        }
        if !adapter.has_ignored_keys() {
            self.add_unadapted_targets(adapter, problems);
        }
    }

    fn add_unadapted_targets(&self, adapter: &Adapter, problems: &mut Problems) {
        let weights: Vec<String> = adapter
            .modules
            .keys()
            .map(|module| format!("{module}.weight"))
            .collect();
        let adapted: HashSet<&str> = weights
            .iter()
            .filter_map(|name| self.saved_name(name, adapter))
            .collect();
        // A pattern, a path or an exclusion is written for the names in memory, and says nothing of others.
        let has_same_names = weights
            .iter()
            .all(|name| adapted.contains(&**name) || is_head(name));
        if !has_same_names && adapter.config.has_option("exclude_modules") {
            return;
        }
        for (&name, shape) in &self.shapes {
            let Some(module) = name.strip_suffix(".weight").filter(|_| shape.len() > 1) else {
                continue;
            };
            // In memory, experts are one stacked parameter and prediction layers are absent.
            let is_prediction = lies_in(name, "mtp")
                || self.layers.is_some()
                    && name.starts_with("model.layers.")
                    && layer_number(name) >= self.layers;
            let is_module =
                expert_number(name).is_none() && !is_prediction && !adapter.is_of_parameter(module);
            let may_be_absent = is_head(name) && adapter.config.may_lack_head();
            let is_known = has_same_names || !adapter.config.target_names().is_empty();
            if is_module
                && is_known
                && !may_be_absent
                && !adapted.contains(name)
                && adapter.config.targets(module) == Some(true)
            {
                problems.add(ProblemKind::TargetWithoutMatrices, module);
            }
        }
    }
}
