//! The classes that PyTorch names a storage's dtype by.

use reshardcheck_core::{Detail, Dtype, Refusal};
use reshardcheck_support::text::{one_line, shortened};

use crate::pickle::Global;

/// The dtypes that have a storage class. The others are saved as untyped storage with the dtype beside it.
pub(super) const STORAGE_CLASSES: &[(&str, Dtype)] = &[
    ("BoolStorage", Dtype::Bool),
    ("ByteStorage", Dtype::Uint8),
    ("CharStorage", Dtype::Int8),
    ("ShortStorage", Dtype::Int16),
    ("IntStorage", Dtype::Int32),
    ("LongStorage", Dtype::Int64),
    ("HalfStorage", Dtype::Float16),
    ("BFloat16Storage", Dtype::Bfloat16),
    ("FloatStorage", Dtype::Float32),
    ("DoubleStorage", Dtype::Float64),
    ("ComplexFloatStorage", Dtype::Complex64),
];

pub(super) fn storage_dtype(class: Global) -> Result<Dtype, Refusal> {
    let known = STORAGE_CLASSES.iter().find(|(name, _)| *name == class.name);
    let what = match (class.name, known) {
        (_, Some(&(_, dtype))) => return Ok(dtype),
        ("UntypedStorage", _) => return Ok(Dtype::Uint8),
        ("ComplexDoubleStorage", _) => "the dtype complex128".to_owned(),
        (name, _) => format!("the storage class {}", one_line(&shortened(name, 140))),
    };
    Err(Detail::FormatUnsupported.because(format!("{what} is not supported")))
}
