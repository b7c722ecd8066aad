//! Compares the configs of two sides that were read as models.

use std::collections::BTreeSet;

use reshardcheck_models::ModelConfig;
use reshardcheck_models::configs::{
    ConfigComparison, ConfigDifference, FieldValue, StandardConfig, compare_configs,
};

use crate::weights::contents::{Contents, OwnConfig};
use crate::weights::error::WeightsError;

/// `None` if a side has no config or settings of its own.
pub(super) fn compare(
    sides: [&Contents; 2],
    allows_cast: bool,
) -> Result<Option<ConfigComparison>, WeightsError> {
    let [Some(a), Some(b)] = sides.map(|side| side.model.as_ref()?.config.as_ref()) else {
        return Ok(None);
    };
    let passed_over: Vec<String> = a.unstated.iter().chain(&b.unstated).cloned().collect();
    let [standard_a, standard_b] = [standard(a)?, standard(b)?];
    let mut comparison = compare_configs(&standard_a, &standard_b, &passed_over);
    // Quantising is a cast, and the tensors show whether it was done as the config says.
    let is_quantised = |side: &OwnConfig| {
        side.fields
            .get("quantization_config")
            .is_some_and(|it| !it.is_null())
    };
    if allows_cast && is_quantised(a) != is_quantised(b) {
        let is_other = |field: &str| !field.contains("quantization_config");
        comparison
            .different
            .retain(|difference| is_other(&difference.field));
        comparison.not_compared.retain(|field| is_other(field));
    }
    comparison.different.extend(inexpressible_differences(a, b));
    Ok(Some(comparison))
}

fn standard(side: &OwnConfig) -> Result<StandardConfig, WeightsError> {
    match &side.defaults {
        Some(defaults) => Ok(StandardConfig::new(&side.fields, defaults)),
        None => Ok(ModelConfig::parse(&side.fields)?.standard()),
    }
}

/// A setting that no config can hold is a difference, unless the other side has the same.
fn inexpressible_differences(a: &OwnConfig, b: &OwnConfig) -> Vec<ConfigDifference> {
    let arguments: BTreeSet<&String> = a
        .inexpressible
        .keys()
        .chain(b.inexpressible.keys())
        .collect();
    let value_in = |side: &OwnConfig, argument: &String| FieldValue {
        value: side
            .inexpressible
            .get(argument)
            .cloned()
            .unwrap_or_default(),
        is_default: false,
    };
    arguments
        .into_iter()
        .filter(|argument| a.inexpressible.get(*argument) != b.inexpressible.get(*argument))
        .map(|argument| ConfigDifference {
            field: argument.clone(),
            a: value_in(a, argument),
            b: value_in(b, argument),
        })
        .collect()
}
