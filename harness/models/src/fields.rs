//! Reads sizes and flags from the JSON of a config, and writes sizes back.

use reshardcheck_support::text::shortened;
use serde_json::{Map, Value};

use crate::architecture::Architecture;
use crate::architectures::ALL;
use crate::error::ModelError;
use crate::size::{Size, Sizes};

/// No size of a real model comes near, and below it products of sizes cannot overflow.
const LARGEST_SIZE: u64 = 1 << 24;

pub(crate) fn architecture_named(model_type: &str) -> Result<&'static Architecture, ModelError> {
    let found = ALL.iter().find(|known| known.model_type == model_type);
    found.ok_or_else(|| ModelError::UnknownModelType {
        model_type: model_type.to_owned(),
        supported: model_types(),
    })
}

/// The `model_type` of every architecture.
pub fn model_types() -> Vec<&'static str> {
    ALL.iter().map(|known| known.model_type).collect()
}

pub(crate) fn architecture_of(
    json: &Map<String, Value>,
) -> Result<&'static Architecture, ModelError> {
    match present(json, "model_type") {
        Some(Value::String(model_type)) => architecture_named(model_type),
        Some(other) => Err(bad_field("model_type", other, "a string")),
        None => Err(ModelError::NoModelType {
            supported: model_types(),
        }),
    }
}

fn present<'a>(json: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    json.get(name).filter(|value| !value.is_null())
}

fn bad_field(field: &'static str, value: &Value, expected: &'static str) -> ModelError {
    ModelError::BadField {
        field,
        value: shortened(&value.to_string(), 40),
        expected,
    }
}

pub(crate) fn flag(
    json: &Map<String, Value>,
    name: &'static str,
    default: bool,
) -> Result<bool, ModelError> {
    match present(json, name) {
        Some(value) => (value.as_bool()).ok_or_else(|| bad_field(name, value, "true or false")),
        None => Ok(default),
    }
}

fn count(
    json: &Map<String, Value>,
    name: &'static str,
    may_be_zero: bool,
) -> Result<Option<u64>, ModelError> {
    let Some(value) = present(json, name) else {
        return Ok(None);
    };
    match value.as_u64() {
        Some(0) if !may_be_zero => Err(bad_field(name, value, "1 or more")),
        Some(count) if count <= LARGEST_SIZE => Ok(Some(count)),
        Some(count) => Err(ModelError::TooLarge {
            what: name,
            count,
            limit: LARGEST_SIZE,
        }),
        None => Err(bad_field(name, value, "a whole number")),
    }
}

pub(crate) fn read_sizes(
    architecture: &Architecture,
    json: &Map<String, Value>,
) -> Result<Sizes, ModelError> {
    let mut sizes = Sizes::default();
    for field in architecture.fields() {
        let may_be_zero = matches!(
            field.size,
            Size::SharedExperts | Size::DenseLayers | Size::QueryRank
        );
        let mut found = None;
        for name in field.names {
            found = found.or(count(json, name, may_be_zero)?);
        }
        let Some(value) = found.or(field.default.map(|default| default(&sizes))) else {
            let required = architecture
                .fields()
                .filter(|field| field.default.is_none());
            return Err(ModelError::MissingField {
                model_type: architecture.model_type,
                field: field.names[0],
                needed: required.map(|field| field.names[0]).collect(),
            });
        };
        sizes[field.size] = value;
    }
    Ok(sizes)
}

/// For each layer, whether it has experts.
pub(crate) fn sparse_layers(
    json: &Map<String, Value>,
    sizes: &Sizes,
) -> Result<Vec<bool>, ModelError> {
    let step = count(json, "decoder_sparse_step", false)?.unwrap_or(1);
    let is_sparse = |layer: u64| {
        sizes[Size::Experts] > 0
            && layer >= sizes[Size::DenseLayers]
            && (layer + 1).is_multiple_of(step)
    };
    let mut sparse: Vec<bool> = (0..sizes[Size::Layers]).map(is_sparse).collect();
    if let Some(value) = present(json, "mlp_only_layers") {
        let dense: Vec<usize> = serde_json::from_value(value.clone())
            .map_err(|_| bad_field("mlp_only_layers", value, "a list of layer numbers"))?;
        for layer in dense {
            if let Some(is_sparse) = sparse.get_mut(layer) {
                *is_sparse = false;
            }
        }
    }
    Ok(sparse)
}

/// Puts the sizes into a config, under the spellings that it has, or else under the first.
pub(crate) fn write_sizes(
    architecture: &Architecture,
    sizes: &Sizes,
    json: &mut Map<String, Value>,
) {
    for field in architecture.fields() {
        let value = match sizes[field.size] {
            0 if field.size == Size::QueryRank => Value::Null,
            count => count.into(),
        };
        let is_spelled = field.names.iter().any(|name| json.contains_key(*name));
        for (position, &name) in field.names.iter().enumerate() {
            if json.contains_key(name) || position == 0 && !is_spelled {
                json.insert(name.to_owned(), value.clone());
            }
        }
    }
}
