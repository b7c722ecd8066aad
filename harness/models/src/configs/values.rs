//! Says when two JSON values of a config mean the same.

use serde_json::{Map, Value};

pub(crate) type Object = Map<String, Value>;

/// A setting may have passed through a float32, as in GGUF's metadata.
const RELATIVE_TOLERANCE: f64 = f32::EPSILON as f64;

/// Each row holds the names that transformers has for one activation function.
const SAME_ACTIVATIONS: &[&[&str]] = &[
    &["silu", "swish"],
    &["gelu", "gelu_python"],
    &[
        "gelu_new",
        "gelu_fast",
        "gelu_accurate",
        "gelu_pytorch_tanh",
        "gelu_python_tanh",
    ],
];

/// The fields of a JSON object. Any other value has none.
pub(crate) fn object(value: Value) -> Object {
    match value {
        Value::Object(fields) => fields,
        _ => Object::new(),
    }
}

/// The value of a field that is present and not null.
pub(super) fn given<'a>(fields: &'a Object, name: &str) -> Option<&'a Value> {
    fields.get(name).filter(|value| !value.is_null())
}

/// Whether Python takes the value as false.
pub(crate) fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

/// Whether a model computes the same with either value.
pub(crate) fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Null, Value::Bool(false)) | (Value::Bool(false), Value::Null) => true,
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            let [a, b] = [a, b].map(|number| number.as_f64().unwrap_or(f64::NAN));
            (a - b).abs() <= RELATIVE_TOLERANCE * a.abs().max(b.abs())
        }
        (Value::String(a), Value::String(b)) => {
            let names_both = |names: &&[&str]| names.contains(&&**a) && names.contains(&&**b);
            a == b || SAME_ACTIVATIONS.iter().any(names_both)
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            let is_in_b = |(name, a)| b.get::<String>(name).is_some_and(|b| is_same(a, b));
            a.len() == b.len() && a.iter().all(is_in_b)
        }
        _ => a == b,
    }
}
