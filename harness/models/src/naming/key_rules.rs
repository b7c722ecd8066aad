//! All the rules by which a convention stores one model. Of several for a module, the first that applies is
//! written, and all are read.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::description::{
    Description, NameTable, RuleEntry, Variables, convention_names, standard_modules,
};
use crate::model::config::ModelConfig;
use crate::model::module::{Division, Module, Parameter};
use crate::naming::key_pattern::{KeyAddress, without_digits};
use crate::naming::rule::{KeyRule, Packing};
use crate::naming::spelling::{KeyPrefixes, Speller};
use crate::settings::gguf_pairs_rotary_rows;
use crate::{Convention, Variant};

#[derive(Clone, Debug, Default)]
pub struct KeyRules {
    pub(crate) rules: Vec<KeyRule>,
    /// The positions in `rules` of those that may have a key, by that key without its digits.
    index: HashMap<String, Vec<(usize, Parameter)>>,
    /// Whether the rotary pairs of a head are stored side by side.
    pub pairs_rotary_rows: bool,
}

impl KeyRules {
    pub fn of(config: &ModelConfig, convention: Convention) -> Self {
        Self::in_convention(config, convention, false)
    }

    /// The rules of Megatron's `HybridModel`, in which attention and the MLP each take a layer number.
    pub fn hybrid_megatron(config: &ModelConfig) -> Self {
        Self::in_convention(config, Convention::Megatron, true)
    }

    fn in_convention(config: &ModelConfig, convention: Convention, is_hybrid: bool) -> Self {
        let description = config.description();
        let speller = config.speller();
        let rules = match convention {
            Convention::Hf => config.saved_rules().to_vec(),
            _ => foreign_rules(description, &speller, convention, is_hybrid),
        };
        let pairs_rotary_rows = match convention {
            Convention::Torchtitan | Convention::Meta => description.pairs_rotary_rows,
            Convention::Gguf => gguf_pairs_rotary_rows(config.model_type()),
            _ => false,
        };
        Self::indexed(rules, pairs_rotary_rows)
    }

    /// Megatron's rules for the standard modules, which serve where there is no config.
    pub fn megatron() -> &'static Self {
        static RULES: LazyLock<KeyRules> = LazyLock::new(|| {
            let texts = ["", "language_model."];
            KeyRules::indexed(rules_for_any_model(Convention::Megatron, &texts), false)
        });
        &RULES
    }

    /// Meta's rules, which serve where there is no config.
    pub fn meta() -> Self {
        Self::indexed(rules_for_any_model(Convention::Meta, &[""]), true)
    }

    fn indexed(rules: Vec<KeyRule>, pairs_rotary_rows: bool) -> Self {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for (position, rule) in rules.iter().enumerate() {
            for parameter in Parameter::BOTH {
                if let Some(pattern) = rule.pattern(parameter) {
                    let rules_of_key = index.entry(pattern.without_digits()).or_default();
                    rules_of_key.push((position, parameter));
                }
            }
        }
        Self {
            rules,
            index,
            pairs_rotary_rows,
        }
    }

    /// The rules that have this key, in any variant.
    pub fn matching(&self, key: &str) -> impl Iterator<Item = (&KeyRule, KeyAddress)> {
        let candidates = self.index.get(&without_digits(key)).into_iter().flatten();
        candidates.filter_map(move |&(position, parameter)| {
            let rule = &self.rules[position];
            Some((rule, rule.pattern(parameter)?.address_of(key, parameter)?))
        })
    }
}

/// The convention's table, with the architecture's own settings and rules in place of its rules.
fn own_table(description: &Description, convention: Convention) -> NameTable {
    let shared = convention_names(convention);
    let mut table = NameTable {
        rules: Vec::new(),
        ..shared.clone()
    };
    table.extend(
        description
            .names
            .get(&convention)
            .cloned()
            .unwrap_or_default(),
    );
    table
}

/// The rules by which transformers saves and loads the model.
pub(crate) fn hf_rules(description: &Description, speller: &Speller) -> Vec<KeyRule> {
    let table = own_table(description, Convention::Hf);
    let saved = KeyPrefixes::of(&table);
    let mut rules = Vec::new();
    if let Some(in_memory) = &table.memory_prefixes {
        rules = speller.rules(&table.rules, &saved.with(in_memory));
        for rule in &mut rules {
            rule.variant = Some(Variant::Stacked);
        }
    }
    rules.extend(speller.rules(&table.rules, &saved));
    for other in &table.other_prefixes {
        rules.extend(speller.rules(&table.rules, &saved.with(other)));
    }
    copy_roles(&mut rules, &table);
    rules
}

/// The architecture's own rules come first, then the Hugging Face names that it keeps, then the convention's.
fn foreign_rules(
    description: &Description,
    speller: &Speller,
    convention: Convention,
    is_hybrid: bool,
) -> Vec<KeyRule> {
    let table = own_table(description, convention);
    let saved = own_table(description, Convention::Hf);
    let saved_prefixes = KeyPrefixes::of(&saved);
    let mut prefixes = saved_prefixes.with(&table.prefixes);
    let layer_prefixes = match is_hybrid {
        true => &table.hybrid_layer_prefixes,
        false => &table.layer_prefixes,
    };
    if let Some(layer_prefixes) = layer_prefixes {
        prefixes.of_layers = layer_prefixes;
    }
    let mut entries = table.rules.clone();
    entries.extend(kept_entries(&saved, &table));
    let mut rules = speller.rules(&entries, &prefixes);
    copy_roles(&mut rules, &table);
    rules.extend(speller.rules(&convention_names(convention).rules, &prefixes));
    for other in &table.other_prefixes {
        rules.extend(speller.rules(&entries, &prefixes.with(other)));
    }
    renamed(rules, &table.renames)
}

/// The Hugging Face rules that a convention keeps. It holds every matrix as [out, in].
fn kept_entries(saved: &NameTable, table: &NameTable) -> Vec<RuleEntry> {
    // An own rule with a condition leaves its modules their plain names where it does not apply.
    let certain = || table.rules.iter().filter(|rule| rule.beside.is_none());
    let has_own_rule = |role: &String| certain().any(|rule| rule.holds.contains(role));
    let mut kept = saved.rules.clone();
    kept.retain(|entry| {
        let role = &entry.holds[0];
        entry.variant.is_none() && is_among(role, &table.keeps_hf_names) && !has_own_rule(role)
    });
    for entry in &mut kept {
        entry.transposed = false;
    }
    kept
}

fn is_among(role: &str, beginnings: &Option<Vec<String>>) -> bool {
    beginnings.iter().flatten().any(|it| role.starts_with(it))
}

fn copy_roles(rules: &mut [KeyRule], table: &NameTable) {
    for rule in rules {
        if is_among(rule.modules[0].role(), &table.copied_roles) {
            rule.division = Division::Copied;
        }
    }
}

/// The rules under the names that the framework saves today, and after them under the plain ones.
fn renamed(plain_rules: Vec<KeyRule>, renames: &[[String; 2]]) -> Vec<KeyRule> {
    let mut rules = Vec::new();
    let mut of_other_releases = Vec::new();
    for mut plain in plain_rules {
        let mut saved = plain.clone();
        for key in [&mut saved.weight_key]
            .into_iter()
            .chain(&mut saved.bias_key)
        {
            for [old, new] in renames {
                key.text = key.text.replace(old, new);
            }
        }
        if saved.weight_key != plain.weight_key {
            // Before a model went through vLLM's Transformers backend, its loader ungrouped q, k and v.
            if plain.packing == Packing::Grouped && plain.modules.contains(&Module::QUERY) {
                plain.packing = Packing::Joined;
                plain.groups = 1;
            }
            of_other_releases.push(plain);
        }
        rules.push(saved);
    }
    rules.extend(of_other_releases);
    rules
}

/// A convention's rules for a model of any size, whose language model has one of these prefixes.
fn rules_for_any_model(convention: Convention, text_prefixes: &[&str]) -> Vec<KeyRule> {
    let table = convention_names(convention);
    let speller = Speller {
        modules: standard_modules(),
        variables: &Variables::default(),
        layers: u32::MAX.into(),
        prediction_layers: u32::MAX.into(),
    };
    let mut prefixes = KeyPrefixes::of(table);
    let mut rules = Vec::new();
    for &prefix in text_prefixes {
        prefixes.named.insert("text".to_owned(), prefix.to_owned());
        rules.extend(speller.rules(&table.rules, &prefixes));
    }
    rules
}
