//! What a tensor and its regions must satisfy to go into a checkpoint.

use reshardcheck_core::{Detail, Dtype, Limits, LogicalTensor, Refusal, element_count};
use reshardcheck_support::text::ranges;

pub(crate) fn check_tensor(name: &str, dtype: Dtype, shape: &[u64]) -> Result<(), Refusal> {
    if name.is_empty() || name.len() > Limits::IDENTIFIER_BYTES {
        let why = format!("a name must have 1 to {} bytes", Limits::IDENTIFIER_BYTES);
        return Err(Detail::IdentifierInvalid.because(why));
    }
    if shape.len() > Limits::DIMENSIONS {
        let why = format!(
            "it has {} dimensions; the limit is {}",
            shape.len(),
            Limits::DIMENSIONS
        );
        return Err(Detail::MaxDimensions.because(why));
    }
    let fits = |size: &u64| i64::try_from(*size).is_ok();
    let bytes = element_count(shape).and_then(|count| count.checked_mul(dtype.width() as u64));
    if !bytes.as_ref().is_some_and(fits) || !shape.iter().all(fits) {
        return Err(Detail::IntegerOverflow.because(format!("shape {shape:?} is too large")));
    }
    Ok(())
}

pub(crate) fn check_agreement(
    known: &LogicalTensor,
    dtype: Dtype,
    shape: &[u64],
) -> Result<(), Refusal> {
    let detail = if known.dtype != dtype {
        Detail::PayloadDtypeMismatch
    } else if known.shape != shape {
        Detail::PayloadShapeMismatch
    } else {
        return Ok(());
    };
    let elsewhere = format!("{} {:?}", known.dtype, known.shape);
    Err(detail.because(format!(
        "it is {dtype} {shape:?} here, but {elsewhere} elsewhere"
    )))
}

pub(crate) fn check_region(shape: &[u64], offset: &[u64], extent: &[u64]) -> Result<(), Refusal> {
    if offset.len() != shape.len() || extent.len() != shape.len() {
        let why =
            format!("a box of shape {extent:?} at {offset:?} cannot be part of shape {shape:?}");
        return Err(Detail::DimensionMismatch.because(why));
    }
    if (0..shape.len()).any(|axis| offset[axis].saturating_add(extent[axis]) > shape[axis]) {
        let why = format!(
            "the box {} lies outside shape {shape:?}",
            ranges(offset, extent)
        );
        return Err(Detail::FragmentOutOfBounds.because(why));
    }
    Ok(())
}
