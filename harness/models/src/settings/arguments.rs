//! A checkpoint's own settings, under the usual names of Megatron's arguments.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::table::other_spellings;
use crate::configs::{Object, is_unset};

/// A model with more layers is refused elsewhere, so no list of its layers is made.
const MOST_LAYERS: u64 = 1 << 14;

/// Megatron's `args` or `run_config.yaml`, or Meta's `params.json`.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(super) args: Object,
    /// The source's own name of each argument that it spells otherwise.
    pub(super) spellings: HashMap<&'static str, &'static str>,
    pub(super) is_meta: bool,
}

impl Settings {
    /// `None` if the arguments say nothing of the model, as when they hold only the parallel sizes.
    pub fn of_megatron(args: &Map<String, Value>) -> Option<Self> {
        args.get("hidden_size")
            .or(args.get("num_attention_heads"))?
            .as_u64()?;
        let mut settings = Self {
            args: args.clone(),
            spellings: HashMap::new(),
            is_meta: false,
        };
        for (usual, other) in other_spellings() {
            if settings.given(usual).is_none()
                && let Some(value) = args.get(other)
            {
                settings.add(usual, other, value.clone());
            }
        }
        let untie = "untie_embeddings_and_output_weights";
        let share = "share_embeddings_and_output_weights";
        if let (None, Some(Value::Bool(is_shared))) = (args.get(untie), args.get(share)) {
            settings.add(untie, share, Value::Bool(!is_shared));
        }
        Some(settings)
    }

    /// What messages call the settings.
    pub fn name(&self) -> &'static str {
        if self.is_meta {
            "params.json"
        } else {
            "Megatron's args"
        }
    }

    pub(super) fn add(&mut self, usual: &'static str, spelling: &'static str, value: Value) {
        self.args.insert(usual.to_owned(), value);
        self.spellings.insert(usual, spelling);
    }

    pub(super) fn spelling(&self, argument: &'static str) -> &'static str {
        self.spellings.get(argument).copied().unwrap_or(argument)
    }

    pub(super) fn has(&self, argument: &str) -> bool {
        self.args.contains_key(argument)
    }

    /// The value of an argument that is present and not `None`.
    pub(super) fn given(&self, argument: &str) -> Option<&Value> {
        self.args.get(argument).filter(|value| !value.is_null())
    }

    pub(super) fn is_set(&self, argument: &str) -> bool {
        self.args
            .get(argument)
            .is_some_and(|value| !is_unset(value))
    }

    pub(super) fn count(&self, argument: &str) -> Option<u64> {
        self.args.get(argument)?.as_u64()
    }

    pub(super) fn number(&self, argument: &str) -> Option<f64> {
        self.args.get(argument)?.as_f64()
    }

    pub(super) fn word(&self, argument: &str) -> Option<&str> {
        self.args.get(argument)?.as_str()
    }

    pub(super) fn is_gated(&self) -> bool {
        ["swiglu", "quick_geglu", "gated_linear_unit"]
            .iter()
            .any(|flag| self.is_set(flag))
    }

    /// A `HybridModel` has a letter for each mixer and each MLP. `|` ends a stage, and `/` starts the
    /// prediction layers.
    pub(super) fn hybrid_letters(&self) -> Option<Vec<char>> {
        let main = self.word("hybrid_override_pattern")?.split('/').next()?;
        Some(main.chars().filter(|letter| *letter != '|').collect())
    }

    /// The number of layers, where a mixer and its MLP count as one.
    pub(super) fn layers(&self) -> Option<u64> {
        let Some(letters) = self.hybrid_letters() else {
            let layers = self
                .count("num_layers")
                .filter(|layers| *layers <= MOST_LAYERS);
            return layers.filter(|_| !self.is_set("is_hybrid_model"));
        };
        let is_layer =
            |pair: &[char]| matches!(pair, [mixer, '-' | 'E'] if !matches!(mixer, '-' | 'E'));
        letters
            .chunks(2)
            .all(is_layer)
            .then_some(letters.len() as u64 / 2)
    }
}
