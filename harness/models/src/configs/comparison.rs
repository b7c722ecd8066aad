//! Says whether two configs describe the same model.

use std::collections::BTreeSet;
use std::fmt;

use reshardcheck_support::text::shortened;
use serde::Serialize;
use serde_json::Value;

use super::relevance::Relevance;
use super::rotary::ROTARY;
use super::standard::{DERIVED_SIZES, StandardConfig};
use super::values::{Object, is_same, is_unset};

#[derive(Clone, Debug, Default, Serialize)]
pub struct ConfigComparison {
    /// The differences that change what the model computes, or may.
    pub different: Vec<ConfigDifference>,
    /// The differences that leave the logits as they are, such as a dropout rate or a token's number.
    pub harmless: Vec<ConfigDifference>,
    /// The fields that were passed over, and those that one side gives and whose default is unknown.
    pub not_compared: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ConfigDifference {
    /// The field's path in transformers' present spelling, such as `rope_parameters.rope_theta`.
    pub field: String,
    pub a: FieldValue,
    pub b: FieldValue,
}

/// What one side has for a field. It prints as the value, with a remark if that is a default.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FieldValue {
    pub value: Value,
    /// Whether the config does not name the field, so that `value` is its default.
    pub is_default: bool,
}

/// Compares two configs. `passed_over` names fields that are not to be compared, by their paths. A path such
/// as `rope_parameters` covers all the fields in it.
pub fn compare_configs(
    a: &StandardConfig,
    b: &StandardConfig,
    passed_over: &[String],
) -> ConfigComparison {
    let [values_a, values_b] = [a, b].map(StandardConfig::by_path);
    let passed_over: BTreeSet<&str> = passed_over.iter().map(String::as_str).collect();
    let [names_a, names_b] = [a, b].map(|side| names_in(&side.written));
    let mut comparison = ConfigComparison::default();
    for path in values_a
        .keys()
        .chain(values_b.keys())
        .collect::<BTreeSet<_>>()
    {
        let found = [values_a.get(path), values_b.get(path)];
        let is_significant = found
            .iter()
            .flatten()
            .any(|(_, kind)| *kind == Relevance::Computation);
        let [value_a, value_b] = found.map(|entry| entry.map_or(&Value::Null, |(value, _)| *value));
        let mut enclosing = path.match_indices('.').map(|(end, _)| &path[..end]);
        if passed_over.contains(&**path) || enclosing.any(|outer| passed_over.contains(outer)) {
            comparison
                .not_compared
                .extend(is_significant.then(|| path.clone()));
            continue;
        }
        if is_same(value_a, value_b) {
            continue;
        }
        if found.contains(&None) && !is_off_when_absent(path, a, b) {
            if is_significant && !(is_unset(value_a) && is_unset(value_b)) {
                comparison.not_compared.insert(path.clone());
            }
            continue;
        }
        let name = path.rsplit('.').next().unwrap_or(path);
        let side = |value: &Value, names: &BTreeSet<&str>| FieldValue {
            value: value.clone(),
            is_default: !spellings_of(name).iter().any(|name| names.contains(name)),
        };
        let difference = ConfigDifference {
            field: path.clone(),
            a: side(value_a, &names_a),
            b: side(value_b, &names_b),
        };
        let defaults = [difference.a.is_default, difference.b.is_default];
        if !is_significant {
            comparison
                .harmless
                .extend((defaults == [false; 2]).then_some(difference));
        } else if !(defaults == [true; 2] && DERIVED_SIZES.contains(&name) && has_one_class(a, b)) {
            // A size that both sides derive differs only because its sources do, and those are named.
            comparison.different.push(difference);
        }
    }
    comparison
}

fn has_one_class(a: &StandardConfig, b: &StandardConfig) -> bool {
    a.fields.get("model_type") == b.fields.get("model_type")
}

/// Whether leaving the field out switches something off, whatever the class's defaults are.
fn is_off_when_absent(path: &str, a: &StandardConfig, b: &StandardConfig) -> bool {
    let knows_defaults = !a.defaults.is_empty() && !b.defaults.is_empty();
    let is_rotary = path.split('.').any(|part| part == ROTARY);
    // A class without rotary embeddings does not read the settings that one side has.
    let has_rotary = |side: &StandardConfig| side.text_fields().contains_key(ROTARY);
    let is_rotary = is_rotary && has_rotary(a) && has_rotary(b);
    matches!(path, "model_type" | "quantization_config.quant_method")
        || is_rotary && (knows_defaults || !path.ends_with("rope_theta"))
}

/// The names of all fields that have a value, at any depth.
fn names_in(fields: &Object) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for (name, value) in fields {
        if !(value.is_null() && DERIVED_SIZES.contains(&&**name)) {
            names.insert(&**name);
        }
        names.extend(value.as_object().map(names_in).unwrap_or_default());
    }
    names
}

fn spellings_of(name: &str) -> Vec<&str> {
    match name {
        "rope_type" => vec![name, "type"],
        "rope_theta" => vec![name, "rotary_emb_base"],
        "partial_rotary_factor" => vec![name, "rotary_pct"],
        "num_experts" | "num_local_experts" => vec!["num_experts", "num_local_experts"],
        _ => vec![name],
    }
}

impl fmt::Display for FieldValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Null => formatter.write_str("none"),
            value => {
                let remark = if self.is_default { " (by default)" } else { "" };
                write!(formatter, "{}{remark}", shortened(&value.to_string(), 200))
            }
        }
    }
}
