//! Recognising the calls that PyTorch pickles a tensor as.

use reshardcheck_core::{
    Detail, Dims, Dtype, Limits, PendingOperations, Refusal, View, element_count,
};
use reshardcheck_support::text::{one_line, shortened};

use super::archive::Archive;
use super::storage_class::storage_dtype;
use crate::pickle::{Global, Pickled};
use crate::stored::StoredTensor;

/// The most wrappers that a tensor may have. A parameter with attributes has three, so many more
/// mean a cycle.
const WRAPPERS: usize = 8;

/// What is left of a pickled tensor once the wrappers of parameters and attributes are taken off.
pub(super) enum Unwrapped<'p> {
    Dense(StoredTensor),
    /// A subclass that keeps its values in its state.
    Subclass {
        class: Global<'p>,
        /// The wrapper's arguments, which start with the class, the dtype and the whole shape.
        arguments: Pickled<'p>,
        state: Pickled<'p>,
    },
}

pub(super) fn malformed(what: &str) -> Refusal {
    Detail::ShardMalformed.because(format!("the pickled tensor has no valid {what}"))
}

pub(super) fn unsupported(what: &str) -> Refusal {
    let what = one_line(&shortened(what, 160));
    Detail::FormatUnsupported.because(format!("{what} is not supported"))
}

/// Whether the value is a tensor of any kind, readable or not.
pub(super) fn is_tensor(value: Pickled) -> bool {
    value.class().is_some_and(|class| {
        let is_torchs = matches!(
            class.module,
            "torch._utils" | "torch._tensor" | "torch.nested._internal.nested_tensor"
        );
        is_torchs && class.name.starts_with("_rebuild") || class.name == "ShardedTensor"
    })
}

/// Locates the elements of a tensor, which must be an ordinary one.
pub(crate) fn dense_tensor(value: Pickled, archive: &Archive) -> Result<StoredTensor, Refusal> {
    if !is_tensor(value) {
        let why = format!("it has a {} in place of a tensor", value.describe());
        return Err(Detail::ShardMalformed.because(why));
    }
    match unwrap_tensor(value, archive)? {
        Unwrapped::Dense(stored) => Ok(stored),
        Unwrapped::Subclass { class, .. } => Err(unsupported_subclass(class)),
    }
}

pub(super) fn unsupported_subclass(class: Global) -> Refusal {
    unsupported(&format!("the tensor subclass {}", class.describe()))
}

pub(super) fn unwrap_tensor<'p>(
    value: Pickled<'p>,
    archive: &Archive,
) -> Result<Unwrapped<'p>, Refusal> {
    let mut call = value.class().zip(value.arguments());
    for _ in 0..WRAPPERS {
        let (function, arguments) = call.ok_or_else(|| malformed("data"))?;
        let first = arguments.item(0);
        call = match function.name {
            "_rebuild_tensor" | "_rebuild_tensor_v2" => {
                return dense(arguments, None, archive).map(Unwrapped::Dense);
            }
            "_rebuild_tensor_v3" => {
                let dtype = dtype_of(arguments.item(6))?;
                return dense(arguments, Some(dtype), archive).map(Unwrapped::Dense);
            }
            "_rebuild_parameter" | "_rebuild_parameter_with_state" => {
                first.and_then(|data| data.class().zip(data.arguments()))
            }
            "_rebuild_from_type" | "_rebuild_from_type_v2" => {
                let class = arguments.item(1).and_then(Pickled::global);
                let class = class.ok_or_else(|| malformed("class"))?;
                if !is_ordinary_class(class) {
                    return Ok(Unwrapped::Subclass {
                        class,
                        arguments: arguments.item(2).ok_or_else(|| malformed("data"))?,
                        state: arguments.item(3).ok_or_else(|| malformed("state"))?,
                    });
                }
                first.and_then(Pickled::global).zip(arguments.item(2))
            }
            other => return Err(unsupported(&kind_saved_through(other))),
        };
    }
    Err(malformed("data"))
}

fn is_ordinary_class(class: Global) -> bool {
    class.is("torch", "Tensor")
        || class.module == "torch.nn.parameter" && matches!(class.name, "Parameter" | "Buffer")
}

fn kind_saved_through(function: &str) -> String {
    match function {
        "_rebuild_sparse_tensor" => "a sparse tensor".to_owned(),
        "_rebuild_qtensor" => "a quantized tensor".to_owned(),
        "_rebuild_nested_tensor" | "_rebuild_njt" => "a nested tensor".to_owned(),
        "_rebuild_meta_tensor_no_storage" => "a meta tensor, which has no values,".to_owned(),
        other => format!("a tensor saved through {other}"),
    }
}

/// Returns the dtype that a constant such as `torch.float32` names.
pub(crate) fn dtype_of(value: Option<Pickled>) -> Result<Dtype, Refusal> {
    let constant = value
        .and_then(Pickled::global)
        .filter(|it| it.module == "torch");
    let name = constant.ok_or_else(|| malformed("dtype"))?.name;
    Dtype::from_name(name).ok_or_else(|| unsupported(&format!("the dtype {name}")))
}

/// Reads a `torch.Size`, or a tuple or list of integers that are not negative.
pub(crate) fn sizes_of(value: Option<Pickled>, what: &str) -> Result<Dims, Refusal> {
    let invalid = || Detail::ShardMalformed.because(format!("its {what} is not a list of sizes"));
    let value = value.ok_or_else(invalid)?;
    let items = value
        .argument(0)
        .unwrap_or(value)
        .items()
        .ok_or_else(invalid)?;
    if items.len() > Limits::DIMENSIONS {
        let limit = Limits::DIMENSIONS;
        let why = format!(
            "its {what} has {} dimensions; the limit is {limit}",
            items.len()
        );
        return Err(Detail::MaxDimensions.because(why));
    }
    items.map(|item| item.count().ok_or_else(invalid)).collect()
}

/// Reads a storage as a vector. Its id has a word, the class, the key, the device and the length.
pub(super) fn storage_of(value: Pickled, archive: &Archive) -> Result<StoredTensor, Refusal> {
    let invalid = || malformed("storage");
    let id = value.persistent_id().ok_or_else(invalid)?;
    let dtype = storage_dtype(id.item(1).and_then(Pickled::global).ok_or_else(invalid)?)?;
    let key = id.item(2).and_then(Pickled::text).ok_or_else(invalid)?;
    let declared = id.item(4).and_then(Pickled::count).ok_or_else(invalid)?;
    let bytes = archive.storage(key)?;
    let len = bytes.end - bytes.start;
    if declared.checked_mul(dtype.width() as u64) != Some(len) {
        let why =
            format!("its storage has {len} bytes, which is not {declared} elements of {dtype}");
        return Err(Detail::PayloadShapeMismatch.because(why));
    }
    Ok(StoredTensor::row_major(bytes.start, dtype, vec![declared]))
}

/// Reads an ordinary tensor. The arguments are the storage, offset, size and stride, two that do
/// not bear on values, perhaps a dtype, and flags.
fn dense(
    arguments: Pickled,
    own_dtype: Option<Dtype>,
    archive: &Archive,
) -> Result<StoredTensor, Refusal> {
    let storage = storage_of(
        arguments.item(0).ok_or_else(|| malformed("storage"))?,
        archive,
    )?;
    let dtype = own_dtype.unwrap_or(storage.dtype);
    let width = dtype.width() as u64;
    let capacity = storage.elements() * storage.dtype.width() as u64 / width;
    let offset = arguments.item(1).and_then(Pickled::count);
    let offset = offset.ok_or_else(|| malformed("offset"))?;
    let shape = sizes_of(arguments.item(2), "shape")?.into_vec();
    let strides = sizes_of(arguments.item(3), "stride")?;
    let elements = element_count(&shape).filter(|_| strides.len() == shape.len());
    let elements = elements.ok_or_else(|| malformed("shape"))?;
    let view = View {
        offset,
        payload_shape: vec![capacity],
        strides: strides.to_vec(),
    };
    if !view.fits(&shape) {
        return Err(Detail::ViewOutOfBounds.because(format!(
            "shape {shape:?} with strides {strides:?} at offset {offset} does not fit its storage \
             of {capacity} elements"
        )));
    }
    Ok(StoredTensor {
        start: storage.start + if elements == 0 { 0 } else { offset * width },
        dtype,
        shape,
        strides,
        lazy: lazy_flags(arguments.item(if own_dtype.is_some() { 7 } else { 6 }))?,
    })
}

fn lazy_flags(metadata: Option<Pickled>) -> Result<PendingOperations, Refusal> {
    let mut lazy = PendingOperations::default();
    let Some(metadata) = metadata.filter(|value| !value.is_none()) else {
        return Ok(lazy);
    };
    let flags = metadata.entries().filter(|flags| flags.len() <= 8);
    for (key, value) in flags.ok_or_else(|| malformed("flags"))? {
        let flag = match key.text().unwrap_or("?") {
            "neg" => &mut lazy.negate,
            "conj" => &mut lazy.conjugate,
            other => return Err(unsupported(&format!("the tensor flag {other}"))),
        };
        *flag = value.bool().ok_or_else(|| malformed("flags"))?;
    }
    Ok(lazy)
}
