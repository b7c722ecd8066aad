//! NumPy arrays, whose bytes are in the pickle itself.

use reshardcheck_core::{Dtype, Refusal};

use super::tensor::{malformed, sizes_of, unsupported};
use crate::pickle::Pickled;
use crate::stored::StoredTensor;

const DTYPE_CODES: &[(&str, Dtype)] = &[
    ("b1", Dtype::Bool),
    ("u1", Dtype::Uint8),
    ("u2", Dtype::Uint16),
    ("u4", Dtype::Uint32),
    ("u8", Dtype::Uint64),
    ("i1", Dtype::Int8),
    ("i2", Dtype::Int16),
    ("i4", Dtype::Int32),
    ("i8", Dtype::Int64),
    ("f2", Dtype::Float16),
    ("f4", Dtype::Float32),
    ("f8", Dtype::Float64),
    ("c8", Dtype::Complex64),
];

pub(crate) struct NumpyArray {
    /// Where the elements are, relative to `bytes`.
    pub(crate) layout: StoredTensor,
    pub(crate) bytes: Vec<u8>,
}

/// The fields of an array, which protocol 5 passes as arguments and the others as state.
struct ArrayFields<'p> {
    data: Pickled<'p>,
    dtype: Pickled<'p>,
    shape: Pickled<'p>,
    is_column_major: bool,
}

fn fields_of(value: Pickled<'_>) -> Option<ArrayFields<'_>> {
    let class = value
        .class()
        .filter(|class| class.module.starts_with("numpy."))?;
    match class.name {
        "_reconstruct" => {
            let state = value.state()?;
            Some(ArrayFields {
                shape: state.item(1)?,
                dtype: state.item(2)?,
                is_column_major: state.item(3)?.bool()?,
                data: state.item(4)?,
            })
        }
        "_frombuffer" => Some(ArrayFields {
            data: value.argument(0)?,
            dtype: value.argument(1)?,
            shape: value.argument(2)?,
            is_column_major: value.argument(3)?.text()? == "F",
        }),
        _ => None,
    }
}

/// Whether the value is an array of numbers. One of strings, dates or objects is a plain value.
pub(super) fn is_array(value: Pickled) -> bool {
    let code = fields_of(value).and_then(|fields| fields.dtype.argument(0)?.text());
    code.is_some_and(|code| code.starts_with(['b', 'u', 'i', 'f', 'c']))
}

pub(super) fn array_of(value: Pickled) -> Result<NumpyArray, Refusal> {
    let fields = fields_of(value).ok_or_else(|| malformed("array"))?;
    let code = fields
        .dtype
        .argument(0)
        .and_then(Pickled::text)
        .unwrap_or("?");
    let Some(&(_, dtype)) = DTYPE_CODES.iter().find(|(known, _)| *known == code) else {
        return Err(unsupported(&format!("a NumPy array of dtype {code}")));
    };
    if fields.dtype.state().and_then(|state| state.item(1)?.text()) == Some(">") {
        return Err(unsupported("a big-endian NumPy array"));
    }
    if value.argument(4).is_some() {
        return Err(unsupported("a NumPy array with permuted axes"));
    }
    let mut shape = sizes_of(Some(fields.shape), "shape")?.into_vec();
    if fields.is_column_major {
        shape.reverse();
    }
    let mut layout = StoredTensor::row_major(0, dtype, shape);
    if fields.is_column_major {
        layout.shape.reverse();
        layout.strides.reverse();
    }
    let bytes = fields
        .data
        .bytes()
        .ok_or_else(|| malformed("data"))?
        .into_owned();
    if layout.elements().checked_mul(dtype.width() as u64) != Some(bytes.len() as u64) {
        return Err(malformed("shape"));
    }
    Ok(NumpyArray { layout, bytes })
}
