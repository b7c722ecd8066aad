//! Recognising the calls that PyTorch pickles a tensor as.

use reshardcheck_format::{Detail, Dtype, Lazy, Limits, Refusal, View, element_count};
use reshardcheck_support::text::{one_line, shortened};

use super::Archive;
use crate::pickle::Value;
use crate::stored::Stored;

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

/// A parameter with attributes takes three wrappers; more is a cycle.
const WRAPPERS: usize = 8;

fn malformed(what: &str) -> Refusal {
    Detail::ShardMalformed.because(format!("the pickled tensor has no valid {what}"))
}

fn unsupported(what: &str) -> Refusal {
    Detail::FormatUnsupported.because(format!(
        "{} is not supported",
        one_line(&shortened(what, 160))
    ))
}

/// Where a pickled tensor's elements are, or `None` if the value is no tensor.
pub(crate) fn tensor_of(value: Value, archive: &Archive) -> Result<Option<Stored>, Refusal> {
    let (Some(mut function), Some(mut arguments)) = (value.class(), value.arguments()) else {
        return Ok(None);
    };
    if function.1 == "ShardedTensor" {
        return Err(unsupported("a ShardedTensor, which is one rank's part,"));
    }
    if !matches!(
        function.0,
        "torch._utils" | "torch._tensor" | "torch.nested._internal.nested_tensor"
    ) || !function.1.starts_with("_rebuild")
    {
        return Ok(None);
    }
    for _ in 0..WRAPPERS {
        let first = arguments.item(0);
        let inner = match function.1 {
            "_rebuild_tensor" | "_rebuild_tensor_v2" => {
                return dense(arguments, None, archive).map(Some);
            }
            "_rebuild_tensor_v3" => {
                let dtype = dtype_of(arguments.item(6).ok_or_else(|| malformed("dtype"))?)?;
                return dense(arguments, Some(dtype), archive).map(Some);
            }
            "_rebuild_parameter" | "_rebuild_parameter_with_state" => {
                first.and_then(|data| data.class().zip(data.arguments()))
            }
            "_rebuild_from_type" | "_rebuild_from_type_v2" => {
                match arguments
                    .item(1)
                    .and_then(Value::global)
                    .ok_or_else(|| malformed("class"))?
                {
                    ("torch", "Tensor") | ("torch.nn.parameter", "Parameter" | "Buffer") => {}
                    (module, name) => {
                        return Err(unsupported(&format!("the tensor subclass {module}.{name}")));
                    }
                }
                first.and_then(Value::global).zip(arguments.item(2))
            }
            "_rebuild_sparse_tensor" => return Err(unsupported("a sparse tensor")),
            "_rebuild_qtensor" => return Err(unsupported("a quantized tensor")),
            "_rebuild_nested_tensor" | "_rebuild_njt" => {
                return Err(unsupported("a nested tensor"));
            }
            "_rebuild_meta_tensor_no_storage" => {
                return Err(unsupported("a meta tensor, which has no values,"));
            }
            other => return Err(unsupported(&format!("a tensor saved through {other}"))),
        };
        (function, arguments) = inner.ok_or_else(|| malformed("data"))?;
    }
    Err(malformed("data"))
}

/// The dtype that a constant such as `torch.float32` names.
pub(crate) fn dtype_of(value: Value) -> Result<Dtype, Refusal> {
    let Some(("torch", name)) = value.global() else {
        return Err(malformed("dtype"));
    };
    Dtype::from_name(name).ok_or_else(|| unsupported(&format!("the dtype {name}")))
}

/// A `torch.Size`, or a tuple or list of integers that are not negative.
pub(crate) fn sizes_of(value: Option<Value>, what: &str) -> Result<Vec<u64>, Refusal> {
    let invalid = || Detail::ShardMalformed.because(format!("its {what} is not a list of sizes"));
    let value = value.ok_or_else(invalid)?;
    let sequence = if value.class() == Some(("torch", "Size")) {
        value.argument(0)
    } else {
        Some(value)
    };
    let items = sequence.and_then(Value::items).ok_or_else(invalid)?;
    if items.len() > Limits::DIMENSIONS {
        let why = format!(
            "its {what} has {} dimensions; the limit is {}",
            items.len(),
            Limits::DIMENSIONS
        );
        return Err(Detail::MaxDimensions.because(why));
    }
    items.map(|item| item.count().ok_or_else(invalid)).collect()
}

fn storage_dtype(class: Option<Value>) -> Result<Dtype, Refusal> {
    match class
        .and_then(Value::global)
        .ok_or_else(|| malformed("storage"))?
        .1
    {
        "UntypedStorage" => Ok(Dtype::Uint8),
        "ComplexDoubleStorage" => Err(unsupported("the dtype complex128")),
        name => {
            let known = STORAGE_CLASSES.iter().find(|(class, _)| *class == name);
            known
                .map(|&(_, dtype)| dtype)
                .ok_or_else(|| unsupported(&format!("the storage class {name}")))
        }
    }
}

/// The arguments: storage, offset, size, stride, two that do not bear on values, perhaps a dtype, flags.
fn dense(arguments: Value, own_dtype: Option<Dtype>, archive: &Archive) -> Result<Stored, Refusal> {
    let id = arguments
        .item(0)
        .and_then(Value::persistent_id)
        .ok_or_else(|| malformed("storage"))?;
    let storage_dtype = storage_dtype(id.item(1))?;
    let key = id
        .item(2)
        .and_then(Value::text)
        .ok_or_else(|| malformed("storage"))?;
    let declared = id
        .item(4)
        .and_then(Value::count)
        .ok_or_else(|| malformed("storage"))?;
    let (start, len) = archive.storage(key)?;
    if declared.checked_mul(storage_dtype.width() as u64) != Some(len) {
        let why = format!(
            "its storage has {len} bytes, which is not {declared} elements of {storage_dtype}"
        );
        return Err(Detail::PayloadShapeMismatch.because(why));
    }
    let dtype = own_dtype.unwrap_or(storage_dtype);
    let width = dtype.width() as u64;
    let shape = sizes_of(arguments.item(2), "shape")?;
    let view = View {
        offset: arguments
            .item(1)
            .and_then(Value::count)
            .ok_or_else(|| malformed("offset"))?,
        payload_shape: vec![len / width],
        strides: sizes_of(arguments.item(3), "stride")?,
    };
    let elements = element_count(&shape).filter(|_| view.strides.len() == shape.len());
    let elements = elements.ok_or_else(|| malformed("shape"))?;
    if !view.fits(&shape) {
        return Err(Detail::ViewOutOfBounds.because(format!(
            "shape {shape:?} with strides {:?} at offset {} does not fit its storage of {} elements",
            view.strides,
            view.offset,
            len / width
        )));
    }
    let lazy = lazy_flags(arguments.item(if own_dtype.is_some() { 7 } else { 6 }))?;
    let start = if elements == 0 {
        start
    } else {
        start + view.offset * width
    };
    Ok(Stored {
        start,
        dtype,
        shape,
        strides: view.strides,
        lazy,
    })
}

fn lazy_flags(metadata: Option<Value>) -> Result<Lazy, Refusal> {
    let mut lazy = Lazy::default();
    let Some(metadata) = metadata.filter(|value| !value.is_none()) else {
        return Ok(lazy);
    };
    for (key, value) in metadata
        .entries()
        .filter(|flags| flags.len() <= 8)
        .ok_or_else(|| malformed("flags"))?
    {
        let flag = match key.text() {
            Some("neg") => &mut lazy.negate,
            Some("conj") => &mut lazy.conjugate,
            other => {
                return Err(unsupported(&format!(
                    "the tensor flag {}",
                    other.unwrap_or("?")
                )));
            }
        };
        *flag = value.bool().ok_or_else(|| malformed("flags"))?;
    }
    Ok(lazy)
}
