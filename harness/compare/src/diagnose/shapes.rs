//! Explains a tensor that has the wrong shape from its bytes.

use reshardcheck_core::Region;
use reshardcheck_support::SystemError;

use super::cause::Cause;
use super::elements::bit_patterns;
use super::fills::{FillValues, Filler};
use super::orders::is_transposed;
use super::tensor_part::TensorPart;
use crate::TensorValues;
use crate::read::geometry::split_range;

/// Returns how `actual` relates to `expected`, which has the same dtype and another shape.
pub(super) fn explain(
    expected: &TensorValues,
    actual: &TensorValues,
    fills: FillValues,
) -> Result<Option<Cause>, SystemError> {
    if expected.elements() == 0 || actual.elements() == 0 {
        return Ok(None);
    }
    if expected.has_bytes_of(actual, &|_| ())? {
        return Ok(Some(Cause::OnlyShape));
    }
    if is_transposed(expected, actual)? {
        return Ok(Some(Cause::Transposed));
    }
    if holds_padding(actual, fills)? {
        return Ok(Some(Cause::PaddingKeptAsData));
    }
    let copies = actual.elements() / expected.elements();
    if copies > 1
        && actual.elements().is_multiple_of(expected.elements())
        && repeats(expected, actual, copies)?
    {
        return Ok(Some(Cause::Repeated(copies)));
    }
    if let Some(extra_part) = extra_part(expected, actual)? {
        return Ok(Some(Cause::ExtraPart(extra_part)));
    }
    if let Some(missing_part) = extra_part(actual, expected)? {
        return Ok(Some(Cause::MissingPart(missing_part)));
    }
    let is_prefix = actual.elements() < expected.elements() && repeats(actual, expected, 1)?;
    Ok(is_prefix.then_some(Cause::OnlyFirst(actual.elements())))
}

fn holds_padding(actual: &TensorValues, fills: FillValues) -> Result<bool, SystemError> {
    let width = actual.dtype().width();
    let mut is_found = false;
    // A one-byte element equals a padding value by chance too often.
    if width > 1 && !fills.padding.is_empty() {
        let is_padding = |bits| fills.fill_of(bits) == Some(Filler::SourcePadding);
        actual
            .scan(|_, bytes| is_found |= bit_patterns(bytes, width).into_iter().any(is_padding))?;
    }
    Ok(is_found)
}

/// Returns whether `long` starts with `copies` copies of `short`.
fn repeats(short: &TensorValues, long: &TensorValues, copies: u64) -> Result<bool, SystemError> {
    for start in (0..copies).map(|copy| copy * short.elements()) {
        for block in split_range(0..short.elements(), short.block_len()) {
            if long.to_vec(start + block.start..start + block.end)? != short.to_vec(block)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// If `large` is `small` with more elements at the end of one axis, returns the extra part.
fn extra_part(
    small: &TensorValues,
    large: &TensorValues,
) -> Result<Option<TensorPart>, SystemError> {
    if small.shape().len() != large.shape().len() {
        return Ok(None);
    }
    let axes = 0..small.shape().len();
    let differing: Vec<usize> = axes
        .filter(|&axis| small.shape()[axis] != large.shape()[axis])
        .collect();
    let [axis] = differing[..] else {
        return Ok(None);
    };
    let len = small.shape()[axis];
    if len > large.shape()[axis] || !large.cropped(&Region::whole(small.shape())).equals(small)? {
        return Ok(None);
    }
    let mut rest = Region::whole(large.shape());
    rest.offset[axis] = len;
    rest.extent[axis] -= len;
    Ok(Some(TensorPart::of_region(&rest, large.shape())))
}
