//! What the bytes of a tensor show when it has the wrong shape.

use reshardcheck_core::Region;
use reshardcheck_support::SystemError;

use super::cause::Cause;
use super::elements::patterns;
use super::fills::{FillValues, Filler};
use super::orders::is_transposed;
use super::spot::Spot;
use crate::TensorValues;
use crate::read::geometry::steps;

/// The two have one dtype.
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
    if let Some(surplus) = surplus(expected, actual)? {
        return Ok(Some(Cause::Surplus(surplus)));
    }
    if let Some(lacking) = surplus(actual, expected)? {
        return Ok(Some(Cause::Lacking(lacking)));
    }
    let is_prefix = actual.elements() < expected.elements() && repeats(actual, expected, 1)?;
    Ok(is_prefix.then_some(Cause::OnlyFirst(actual.elements())))
}

fn holds_padding(actual: &TensorValues, fills: FillValues) -> Result<bool, SystemError> {
    let width = actual.dtype().width();
    let mut is_found = false;
    // One byte is padding by chance too often.
    if width > 1 && !fills.padding.is_empty() {
        let is_padding = |bits| fills.fill_of(bits) == Some(Filler::SourcePadding);
        actual.scan(|_, bytes| is_found |= patterns(bytes, width).into_iter().any(is_padding))?;
    }
    Ok(is_found)
}

/// Whether `long` starts with so many copies of `short`.
fn repeats(short: &TensorValues, long: &TensorValues, copies: u64) -> Result<bool, SystemError> {
    for start in (0..copies).map(|copy| copy * short.elements()) {
        for block in steps(0..short.elements(), short.block_len()) {
            if long.to_vec(start + block.start..start + block.end)? != short.to_vec(block)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// If `large` is `small` with more at the end of one axis: that part.
fn surplus(small: &TensorValues, large: &TensorValues) -> Result<Option<Spot>, SystemError> {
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
    Ok(Some(Spot::of_region(&rest, large.shape())))
}
