//! Spells out the rules of a table of names: each under every prefix that the table gives it.

use std::collections::BTreeMap;

use crate::description::{ModuleEntry, NameTable, RuleEntry, Variables};
use crate::model::module::{Division, Module, Scope};
use crate::naming::key_pattern::{KeyPattern, Numbering};
use crate::naming::rule::KeyRule;

/// In Megatron's `HybridModel`, the keys that begin so are in the second block of their layer.
const SECOND_BLOCK: [&str; 2] = ["mlp.", "pre_mlp_layernorm"];

/// The model that a table is spelled out for.
pub(crate) struct Speller<'a> {
    pub(crate) modules: &'a BTreeMap<String, ModuleEntry>,
    pub(crate) variables: &'a Variables,
    pub(crate) layers: u64,
    pub(crate) prediction_layers: u64,
}

/// The prefixes that one set of keys has.
pub(crate) struct KeyPrefixes<'a> {
    /// The text for each `{name}`.
    pub(crate) named: BTreeMap<String, String>,
    pub(crate) of_layers: &'a [String],
}

impl<'a> KeyPrefixes<'a> {
    pub(crate) fn of(table: &'a NameTable) -> Self {
        Self {
            named: table.prefixes.clone(),
            of_layers: table.layer_prefixes.as_deref().unwrap_or_default(),
        }
    }

    /// The same prefixes, with some of the named ones changed.
    pub(crate) fn with(&self, changes: &BTreeMap<String, String>) -> Self {
        let mut named = self.named.clone();
        named.extend(changes.clone());
        Self { named, ..*self }
    }
}

impl Speller<'_> {
    /// The rules under the first prefix of the layers come first, so that they are the ones written.
    pub(crate) fn rules(&self, entries: &[RuleEntry], prefixes: &KeyPrefixes) -> Vec<KeyRule> {
        let has_prediction_prefix =
            (prefixes.of_layers.iter()).any(|prefix| prefix.contains("{prediction}"));
        let mut rules = Vec::new();
        for position in 0..prefixes.of_layers.len().max(1) {
            let layer_prefix = prefixes.of_layers.get(position).map_or("", String::as_str);
            for entry in entries {
                let module = &self.modules[&entry.holds[0]];
                let prefix = match module.scope().has_layer_prefix() {
                    true => layer_prefix,
                    false if position == 0 => "",
                    false => continue,
                };
                let mut rule = self.rule(entry, prefix, &prefixes.named);
                // A key with the layer's own number serves the prediction layers too, unless they have another.
                let serves_prediction = match rule.scope {
                    Scope::PredictionLayer => true,
                    _ => !has_prediction_prefix && prefix.contains("{layer}"),
                };
                let keys = [&mut rule.weight_key].into_iter();
                for key in keys.chain(&mut rule.bias_key) {
                    self.number(key, entry, serves_prediction);
                }
                rules.push(rule);
            }
        }
        rules
    }

    fn rule(&self, entry: &RuleEntry, prefix: &str, named: &BTreeMap<String, String>) -> KeyRule {
        let module = &self.modules[&entry.holds[0]];
        let pattern = |key: &str| {
            let mut text = format!("{prefix}{key}");
            for (name, prefix) in named {
                text = text.replace(&format!("{{{name}}}"), prefix);
            }
            let numbering = Numbering::counting(0..u64::MAX);
            KeyPattern { text, numbering }
        };
        let with_parameter = |parameter: &str| match entry.key.contains("{parameter}") {
            true => pattern(&entry.key.replace("{parameter}", parameter)),
            false => pattern(&format!("{}.{parameter}", entry.key)),
        };
        let (weight_key, bias_key) = match entry.bare {
            true => (pattern(&entry.key), entry.bias_key.as_deref().map(pattern)),
            false => (with_parameter("weight"), Some(with_parameter("bias"))),
        };
        let module_axes = module.shape.as_ref().map_or(1, Vec::len);
        // A convention has rules for modules that the model lacks, whose dimensions are then unknown.
        let groups = entry.groups.as_ref();
        let groups = groups.and_then(|groups| groups.count(self.variables).ok());
        KeyRule {
            weight_key,
            bias_key,
            modules: (entry.holds.iter().map(|role| Module::with_role(role))).collect(),
            scope: module.scope(),
            is_numbered: module.count.is_some()
                || !matches!(module.scope(), Scope::Start | Scope::End),
            module_axes,
            packing: entry.packing,
            groups: groups.unwrap_or(1).max(1),
            is_transposed: entry.transposed && module_axes == 2,
            is_reshaped: entry.reshaped,
            division: entry.split.or(module.split).unwrap_or(Division::Copied),
            variant: entry.variant,
            beside: entry.beside.as_deref().map(Module::with_role),
            is_norm: entry.norm,
            has_rotary_halves: entry.rotary_halves,
            has_bias_on_first_rank: entry.bias_on_first_rank,
        }
    }

    /// Turns the placeholders of a decoder's key into `{layer}` and a numbering.
    fn number(&self, key: &mut KeyPattern, entry: &RuleEntry, serves_prediction: bool) {
        let scope = self.modules[&entry.holds[0]].scope();
        if matches!(scope, Scope::Start | Scope::End) {
            return;
        }
        let all_layers = self.layers.saturating_add(self.prediction_layers);
        let is_second = SECOND_BLOCK.iter().any(|it| entry.key.starts_with(it));
        let block = u64::from(is_second);
        key.numbering = if key.text.contains("{prediction}") {
            Numbering::counting(self.layers..all_layers)
        } else if key.text.contains("{block}") {
            Numbering {
                layers: 0..self.layers,
                first: block,
                step: 2,
            }
        } else if serves_prediction {
            Numbering::counting(0..all_layers)
        } else {
            Numbering::counting(0..self.layers)
        };
        key.text = (key.text.replace("{prediction}", "{layer}"))
            .replace("{block}", "{layer}")
            .replace("{block_in_layer}", &block.to_string());
    }
}
