//! Parses single fields: names, dtypes, integers and shapes.

use reshardcheck_core::{Detail, Dtype, Limits, Refusal};

use super::object::{Json, JsonList};
use crate::Schema;

/// The limit on the length of a list in a record. No list needs to be longer, and each item costs
/// far more memory than its text.
const MAX_LIST: usize = 1 << 16;

/// Splits a list of limited length. A value that is not a list is refused with `detail`.
pub(super) fn short_list<'a>(
    value: Json<'a>,
    field: &str,
    detail: Detail,
) -> Result<Vec<Json<'a>>, Refusal> {
    match value.list(MAX_LIST) {
        None => Err(detail.because(format!("{field} is {value}, not a list"))),
        Some(JsonList { len, .. }) if len > MAX_LIST => {
            let why = format!("{field} has {len} items, and the limit is {MAX_LIST}");
            Err(Detail::ResourceManifestBomb.because(why))
        }
        Some(list) => Ok(list.items),
    }
}

pub(super) fn identifier(value: Json, field: &str) -> Result<String, Refusal> {
    let why = match value.string() {
        None => format!("{field} is {value}, not a string of Unicode characters"),
        Some(name) if name.is_empty() => format!("{field} is empty"),
        Some(name) if name.len() > Limits::IDENTIFIER_BYTES => {
            format!(
                "{field} has {} bytes, and the limit is {}",
                name.len(),
                Limits::IDENTIFIER_BYTES
            )
        }
        Some(name) => return Ok(name.into_owned()),
    };
    Err(Detail::IdentifierInvalid.because(why))
}

pub(super) fn optional_identifier(value: Json, field: &str) -> Result<Option<String>, Refusal> {
    value
        .non_null()
        .map(|value| identifier(value, field))
        .transpose()
}

pub(super) fn dtype(value: Json, schema: Schema) -> Result<Dtype, Refusal> {
    let name = value.string().unwrap_or_default();
    let why = match Dtype::from_name(&name) {
        Some(dtype) if dtype.is_extended() && schema == Schema::Base => {
            format!("dtype {dtype} needs the extended schema, \"reshardcheck.case\"")
        }
        Some(dtype) => return Ok(dtype),
        None if name == "complex128" => {
            "dtype complex128 cannot be stored in safetensors".to_owned()
        }
        None => {
            let known: Vec<_> = Dtype::ALL.iter().map(|dtype| dtype.name()).collect();
            format!("dtype {value} is not one of {}", known.join(", "))
        }
    };
    Err(Detail::DtypeUnsupported.because(why))
}

/// Parses an integer from 0 to `i64::MAX`.
pub(super) fn count(value: Json, field: &str) -> Result<u64, Refusal> {
    let digits = value.text.strip_prefix('-').unwrap_or(value.text);
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Detail::IntegerTypeInvalid
            .because(format!("{field} has {value}, which is not an integer")));
    }
    if digits.len() < value.text.len() && digits != "0" {
        return Err(
            Detail::NegativeInteger.because(format!("{field} has {value}, which is negative"))
        );
    }
    let parsed = digits.parse::<i64>().map(i64::unsigned_abs);
    parsed.map_err(|_| {
        Detail::IntegerOverflow.because(format!("{field} has {value}, which is past 2^63 - 1"))
    })
}

/// Parses a list with one count for each axis. `axes` is the length of the global shape, if that is
/// known.
pub(super) fn per_axis(value: Json, field: &str, axes: Option<usize>) -> Result<Vec<u64>, Refusal> {
    let limit = Limits::DIMENSIONS;
    let Some(JsonList { items, len }) = value.list(limit) else {
        return Err(Detail::DimensionMismatch
            .because(format!("{field} is {value}, not a list of integers")));
    };
    if len > limit {
        return Err(Detail::MaxDimensions
            .because(format!("{field} has {len} axes, and the limit is {limit}")));
    }
    if let Some(axes) = axes.filter(|&axes| axes != len) {
        return Err(Detail::DimensionMismatch.because(format!(
            "{field} has {len} axes but global_shape has {axes}"
        )));
    }
    let mut counts = Vec::with_capacity(len);
    for item in items {
        counts.push(count(item, field)?);
    }
    Ok(counts)
}
