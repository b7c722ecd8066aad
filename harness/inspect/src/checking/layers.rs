//! What can be said of a model whose architecture is unknown: its layers should look like each other.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::LogicalTensor;
use reshardcheck_support::text::{counted, quoted};
use serde_json::{Map, Value};

use super::finding::{CheckCause, CheckFinding};
use super::names;
use super::table::WeightTable;
use super::wording::{name_patterns, number_in, number_ranges};

/// Modules that by design only some layers have.
const OCCASIONAL: &[&str] = &[
    "relative_attention_bias",
    "rel_pos",
    "rel_attn",
    "downsampl",
    "upsampl",
    "shortcut",
    "skip",
    "pre_ln",
    "ln0",
];
/// Fields by which a config says that its layers differ.
const UNEVEN_LAYERS: &[&str] = &["num_kv_shared_layers", "block_configs", "cla_share_factor"];

const MOST_ABSENT: usize = 1024;

/// A layer's or an expert's tensors, by their names inside it.
type ListMember<'a> = BTreeMap<String, &'a LogicalTensor>;

/// The numbered children of one module.
#[derive(Default)]
struct NumberedList<'a> {
    members: BTreeMap<u64, ListMember<'a>>,
}

pub(super) fn empty_tensors(weights: &WeightTable) -> Option<CheckFinding> {
    let is_expected = |name: &str| names::is_buffer(name) || names::is_quantisation_data(name);
    let empty = weights
        .iter()
        .filter(|it| it.shape.contains(&0) && !is_expected(&it.name));
    let empty: Vec<&str> = empty.map(|tensor| &*tensor.name).collect();
    if empty.is_empty() {
        return None;
    }
    let count = counted(empty.len(), "empty tensor");
    let message = format!("{count}, with no elements: {}", name_patterns(&empty));
    Some(CheckCause::EmptyTensors.because(message).of_tensors(&empty))
}

pub(super) fn uneven_layers(
    weights: &WeightTable,
    config: &Map<String, Value>,
) -> Vec<CheckFinding> {
    if declares_uneven_layers(config) {
        return Vec::new();
    }
    let mut lists = numbered_lists(weights);
    lists.retain(|_, list| list.is_repetition());
    let is_layers = |path: &&str| names::is_layer_list(names::last_component(path));
    // With several stacks there is no telling which one the config counts.
    let is_one_stack = lists.keys().copied().filter(is_layers).count() == 1;
    let declared = |fields: &[&str]| fields.iter().find_map(|it| config.get(*it)?.as_u64());
    let mut findings = Vec::new();
    let mut lost = Vec::new();
    for (path, list) in &lists {
        let absent = list.absent(match names::last_component(path) {
            "experts" => declared(&["num_local_experts", "num_experts", "n_routed_experts"]),
            // ALBERT's shared layers and EfficientNet's blocks have other names, and other counts.
            "layers" | "layer" | "h" if is_one_stack => {
                declared(&["num_hidden_layers", "num_layers", "n_layer", "n_layers"])
            }
            _ => None,
        });
        if !absent.is_empty() {
            lost.extend(absent.iter().map(|number| format!("{path}.{number}.")));
            findings.push(CheckCause::NumberingGap.because(format!(
                "{} has no number {}, only {}",
                quoted(path),
                number_ranges(absent, ", "),
                number_ranges(list.members.keys().copied(), ", ")
            )));
        }
    }
    for (path, list) in &lists {
        let mut lacking = list.lacking(path);
        lacking.retain(|name| !lost.iter().any(|prefix| name.starts_with(prefix)));
        if !lacking.is_empty() {
            let message = format!(
                "absent here, though the others of {} have them: {}",
                quoted(path),
                name_patterns(&lacking)
            );
            findings.push(
                CheckCause::IncompleteLayer
                    .because(message)
                    .of_tensors(&lacking),
            );
        }
    }
    findings
}

fn declares_uneven_layers(config: &Map<String, Value>) -> bool {
    let nested = config.get("text_config").and_then(Value::as_object);
    let mut values = UNEVEN_LAYERS
        .iter()
        .filter_map(|it| config.get(*it).or_else(|| nested?.get(*it)));
    values.any(|value| !value.is_null() && *value != 0)
}

fn numbered_lists<'a>(weights: &WeightTable<'a>) -> BTreeMap<&'a str, NumberedList<'a>> {
    let mut lists: BTreeMap<&str, NumberedList> = BTreeMap::new();
    for tensor in weights.iter() {
        let name = &*tensor.name;
        if names::is_buffer(name) || names::is_quantisation_data(name) {
            continue;
        }
        for (dot, _) in name.match_indices('.') {
            let path = &name[..dot];
            let list = names::last_component(path);
            let Some((number, inner)) = name[dot + 1..].split_once('.') else {
                continue;
            };
            if let Some(number) = number_in(number)
                && (names::is_layer_list(list) || names::is_expert_list(list))
            {
                let member = lists.entry(path).or_default().members.entry(number);
                member.or_default().insert(unpacked(inner), tensor);
            }
        }
    }
    lists
}

/// The name that a weight has where it is not quantised.
fn unpacked(name: &str) -> String {
    let mut modules = names::PACKED_WEIGHTS
        .iter()
        .filter_map(|it| name.strip_suffix(it));
    modules
        .next()
        .map_or_else(|| name.to_owned(), |module| format!("{module}weight"))
}

/// A parametrisation, such as weight norm, is no module of its own.
fn module_of(name: &str) -> Option<&str> {
    let parametrised = name.split_once(".parametrizations.");
    Some(parametrised.or_else(|| name.rsplit_once('.'))?.0)
}

impl NumberedList<'_> {
    /// A `Sequential` skips the numbers of its activations, but its members are single modules.
    fn is_repetition(&self) -> bool {
        let is_composite = |member: &&ListMember| {
            let modules = member.keys().filter_map(|name| module_of(name));
            modules.collect::<BTreeSet<_>>().len() >= 2
        };
        self.members.values().filter(is_composite).count() * 2 > self.members.len()
    }

    /// The numbers below the highest, or below the count that the config declares, that have no member.
    fn absent(&self, declared: Option<u64>) -> Vec<u64> {
        let stored = self.members.keys().next_back().map_or(0, |last| last + 1);
        let end = stored.max(declared.unwrap_or(0));
        let absent = (0..end).filter(|number| !self.members.contains_key(number));
        absent.take(MOST_ABSENT).collect()
    }

    /// The tensors lacked by members that have only some of what most have, and nothing of their own.
    fn lacking(&self, path: &str) -> Vec<String> {
        let mut kinds: BTreeMap<Vec<&String>, Vec<u64>> = BTreeMap::new();
        for (&number, member) in &self.members {
            kinds
                .entry(member.keys().collect())
                .or_default()
                .push(number);
        }
        let Some((_, usual)) = kinds
            .iter()
            .max_by_key(|(names, it)| (it.len(), names.len()))
        else {
            return Vec::new();
        };
        let model = &self.members[&usual[0]];
        let rare = kinds
            .values()
            .filter(|it| it.len() < usual.len() || it.len() == 1);
        let mut lacking = Vec::new();
        for &number in rare.flatten() {
            let inner = lacked_by(&self.members[&number], model, number);
            lacking.extend(inner.map(|name| format!("{path}.{number}.{name}")));
        }
        lacking
    }
}

/// Nothing, if the member is of another kind than the model: it has other tensors, or other shapes.
fn lacked_by<'a>(
    member: &'a ListMember,
    model: &'a ListMember,
    number: u64,
) -> impl Iterator<Item = &'a String> {
    let is_as_in_model = |(name, tensor): (&String, &&LogicalTensor)| {
        let other = model.get(name);
        other.is_some_and(|other| other.shape == tensor.shape || other.dtype != tensor.dtype)
    };
    let is_same_kind = member.iter().all(is_as_in_model);
    model.keys().filter(move |name| {
        // ModernBERT's first layer leaves this to the embedding's norm.
        let is_first_norm = number == 0 && name.starts_with("attn_norm.");
        let is_occasional = OCCASIONAL.iter().any(|module| name.contains(module));
        is_same_kind && !member.contains_key(*name) && !is_occasional && !is_first_norm
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checking::table::tensors_named;

    /// Each layer is a number and its modules.
    fn messages(layers: &[(u64, &[&str])], config: Value) -> Vec<String> {
        let mut names = Vec::new();
        for (number, modules) in layers {
            names.extend(
                modules
                    .iter()
                    .map(|it| format!("layers.{number}.{it}.weight")),
            );
        }
        let tensors = tensors_named(&names);
        let findings = uneven_layers(&WeightTable::of(&tensors), config.as_object().unwrap());
        findings
            .into_iter()
            .map(|finding| finding.message)
            .collect()
    }

    const FULL: &[&str] = &["q", "k", "up"];

    #[test]
    fn lost_layers_are_found_between_others_and_by_the_config() {
        let found = messages(&[(0, FULL), (2, FULL)], json!({"num_hidden_layers": 5}));
        assert_eq!(found, [r#""layers" has no number 1, 3-4, only 0, 2"#]);
    }

    #[test]
    fn a_layer_that_lacks_what_the_others_have_is_found() {
        let found = messages(&[(0, FULL), (1, &["q", "k"]), (2, FULL)], json!({}));
        assert!(
            found.len() == 1 && found[0].ends_with(r#""layers.1.up.weight""#),
            "{found:?}"
        );
    }

    #[test]
    fn a_lost_expert_is_one_finding() {
        let experts = ["experts.0.a", "experts.0.b", "experts.1.a", "experts.1.b"];
        let found = messages(
            &[(0, &experts), (1, &experts[2..]), (2, &experts)],
            json!({}),
        );
        assert_eq!(found, [r#""layers.1.experts" has no number 0, only 1"#]);
    }

    #[test]
    fn layers_that_differ_by_design_raise_nothing() {
        let hybrid: &[(u64, &[&str])] = &[(0, FULL), (1, &["mamba", "up"]), (2, FULL)];
        let sequential: &[(u64, &[&str])] = &[(0, &["conv"]), (2, &["conv"]), (4, &["conv"])];
        let t5: &[(u64, &[&str])] = &[
            (0, &["q", "k", "relative_attention_bias"]),
            (1, &["q", "k"]),
        ];
        let alternating: &[(u64, &[&str])] =
            &[(0, &FULL[..2]), (1, FULL), (2, &FULL[..2]), (3, FULL)];
        let normed = ["conv", "conv.parametrizations"];
        let weight_normed: &[(u64, &[&str])] = &[(0, &normed), (3, &normed)];
        for layers in [hybrid, sequential, weight_normed, t5, alternating] {
            assert_eq!(messages(layers, json!({})), [""; 0]);
        }
    }
}
