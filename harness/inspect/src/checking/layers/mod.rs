//! Checks a model that has no description, by the rule that its layers should look like each other.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::LogicalTensor;
use reshardcheck_models::name_guesses;
use reshardcheck_support::text::{counted, quoted};
use serde_json::{Map, Value};

use super::finding::{CheckCause, CheckFinding};
use super::table::WeightTable;
use crate::wording::{name_patterns, number_ranges};

/// The fields by which a config says that its layers differ.
const UNEVEN_LAYERS: &[&str] = &["num_kv_shared_layers", "block_configs", "cla_share_factor"];

const LAYER_COUNTS: &[&str] = &["num_hidden_layers", "num_layers", "n_layer", "n_layers"];
const EXPERT_COUNTS: &[&str] = &[
    "num_local_experts",
    "num_experts",
    "n_routed_experts",
    "moe_num_experts",
];

const MOST_ABSENT: usize = 1024;

/// A layer's or an expert's tensors, by their names inside it.
type ListMember<'a> = BTreeMap<String, &'a LogicalTensor>;

/// The numbered children of one module.
#[derive(Default)]
struct NumberedList<'a> {
    members: BTreeMap<u64, ListMember<'a>>,
}

/// Returns findings for the tensors without elements. ZeRO-3 leaves a parameter that was not gathered with the
/// shape `[0]`, whereas a module that is empty by design keeps its other axes.
pub(super) fn empty_tensors(weights: &WeightTable) -> Vec<CheckFinding> {
    let is_expected =
        |name: &str| name_guesses::is_buffer(name) || name_guesses::is_quantisation_data(name);
    let (ungathered, others): (Vec<_>, Vec<_>) = weights
        .iter()
        .filter(|it| it.shape.contains(&0) && !is_expected(&it.name))
        .partition(|it| it.shape == [0] && it.name.ends_with(".weight"));
    let mut findings = Vec::new();
    for (cause, tensors) in [
        (CheckCause::UngatheredTensors, ungathered),
        (CheckCause::EmptyTensors, others),
    ] {
        let names: Vec<&str> = tensors.iter().map(|tensor| &*tensor.name).collect();
        if !names.is_empty() {
            let count = counted(names.len(), "empty tensor");
            let message = format!("{count}, with no elements: {}", name_patterns(&names));
            findings.push(cause.because(message).of_tensors(&names));
        }
    }
    findings
}

/// Returns findings for lost layers and experts, and for the layers that lack what the others have.
pub(super) fn uneven_layers(
    weights: &WeightTable,
    config: &Map<String, Value>,
) -> Vec<CheckFinding> {
    if declares_uneven_layers(config) {
        return Vec::new();
    }
    let mut lists = numbered_lists(weights);
    lists.retain(|_, list| list.is_repetition());
    let counts = DeclaredCounts::of(config, lists.keys().copied());
    let mut findings = Vec::from_iter(short_expert_stacks(weights, counts.experts));
    let mut lost = Vec::new();
    for (path, list) in &lists {
        let absent = list.absent(counts.of_list(path));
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

/// The numbers of layers and experts that a config gives.
struct DeclaredCounts<'a> {
    text: &'a Map<String, Value>,
    experts: Option<u64>,
    /// The list that the config's number of layers is for. With several candidates there is no telling.
    main_list: Option<&'a str>,
}

impl<'a> DeclaredCounts<'a> {
    fn of(config: &'a Map<String, Value>, lists: impl Iterator<Item = &'a str>) -> Self {
        let nested = config.get("text_config").and_then(Value::as_object);
        let text = nested.unwrap_or(config);
        let mut stacks: Vec<&str> = lists.collect();
        stacks.retain(|path| name_guesses::is_layer_list(name_guesses::last_component(path)));
        if stacks.len() > 1 || nested.is_some() {
            stacks.retain(|path| !name_guesses::is_side_tower(path));
        }
        Self {
            text,
            experts: EXPERT_COUNTS.iter().find_map(|it| text.get(*it)?.as_u64()),
            main_list: stacks.first().copied().filter(|_| stacks.len() == 1),
        }
    }

    fn of_list(&self, path: &str) -> Option<u64> {
        let count = |field: &str| self.text.get(field)?.as_u64();
        match name_guesses::last_component(path) {
            "experts" if !name_guesses::is_side_tower(path) => self.experts,
            // ALBERT's shared layers and EfficientNet's blocks have other names, and other counts.
            "layers" | "layer" | "h" if self.main_list == Some(path) => {
                LAYER_COUNTS.iter().find_map(|field| count(field))
            }
            "layers" if path.ends_with("model.encoder.layers") => count("encoder_layers"),
            "layers" if path.ends_with("model.decoder.layers") => count("decoder_layers"),
            _ => None,
        }
    }
}

/// Returns a finding for the tensors that stack all experts of a layer, but have fewer than the config.
fn short_expert_stacks(weights: &WeightTable, declared: Option<u64>) -> Option<CheckFinding> {
    let declared = declared?;
    let is_short_stack = |tensor: &&LogicalTensor| {
        let name = &tensor.name;
        let is_in_layer =
            name_guesses::layer_number(name).is_some() && !name_guesses::is_side_tower(name);
        let is_stack = name.contains(".experts.") && name_guesses::expert_number(name).is_none();
        is_in_layer && is_stack && tensor.shape.len() == 3 && tensor.shape[0] < declared
    };
    let names: Vec<&str> = weights
        .iter()
        .filter(is_short_stack)
        .map(|it| &*it.name)
        .collect();
    if names.is_empty() {
        return None;
    }
    let experts = counted(declared, "expert");
    let message = format!(
        "the config has {experts}, but fewer are stacked in {}",
        name_patterns(&names)
    );
    Some(CheckCause::NumberingGap.because(message).of_tensors(&names))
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
        if name_guesses::is_buffer(name) || name_guesses::is_quantisation_data(name) {
            continue;
        }
        for (dot, _) in name.match_indices('.') {
            let path = &name[..dot];
            let list = name_guesses::last_component(path);
            let Some((number, inner)) = name[dot + 1..].split_once('.') else {
                continue;
            };
            if let Some(number) = name_guesses::number_in(number)
                && (name_guesses::is_layer_list(list) || name_guesses::is_expert_list(list))
            {
                let member = lists.entry(path).or_default().members.entry(number);
                let plain_name =
                    name_guesses::unpacked_name(inner).unwrap_or_else(|| inner.to_owned());
                member.or_default().insert(plain_name, tensor);
            }
        }
    }
    lists
}

/// Returns the module that a tensor belongs to. A parametrisation, such as weight norm, is none of its own.
fn module_of(name: &str) -> Option<&str> {
    let parametrised = name.split_once(".parametrizations.");
    Some(parametrised.or_else(|| name.rsplit_once('.'))?.0)
}

impl NumberedList<'_> {
    /// Returns whether the list repeats a block. A `Sequential` skips the numbers of its activations, but its
    /// members are single modules.
    fn is_repetition(&self) -> bool {
        let is_composite = |member: &&ListMember| {
            let modules = member.keys().filter_map(|name| module_of(name));
            modules.collect::<BTreeSet<_>>().len() >= 2
        };
        self.members.values().filter(is_composite).count() * 2 > self.members.len()
    }

    /// Returns the numbers below the highest, or below the count that the config declares, that have no member.
    fn absent(&self, declared: Option<u64>) -> Vec<u64> {
        let stored = self.members.keys().next_back().map_or(0, |last| last + 1);
        let end = stored.max(declared.unwrap_or(0));
        let absent = (0..end).filter(|number| !self.members.contains_key(number));
        absent.take(MOST_ABSENT).collect()
    }

    /// Returns the tensors lacked by members that have only some of what most have, and nothing of their own.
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

/// Returns the tensors that `model` has and `member` lacks. A member with other tensors or other shapes is of
/// another kind, and lacks nothing.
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
        let is_occasional = name_guesses::is_occasional_module(name);
        is_same_kind && !member.contains_key(*name) && !is_occasional && !is_first_norm
    })
}

#[cfg(test)]
mod tests;
