//! Recognises right values in a well-known wrong order: transposed, or with halves interleaved.

use reshardcheck_core::Region;
use reshardcheck_support::SystemError;

use super::cause::Cause;
use super::elements::bit_patterns;
use super::grid::Direction;
use super::line_hashes::LineHashes;
use super::model_terms::may_be_rotary;
use crate::TensorValues;

/// A vector longer than this is not an attention layer's bias, so it is not searched.
const LONGEST_BIAS: u64 = 1 << 20;

/// Returns whether the tensor is transposed as a whole, or region by region in one of its `cuts`.
pub(super) fn is_transposed_in_any(
    expected: &TensorValues,
    actual: &TensorValues,
    cuts: &[Vec<Region>],
) -> Result<bool, SystemError> {
    for regions in cuts {
        if are_pieces_transposed(expected, actual, regions)? {
            return Ok(true);
        }
    }
    is_transposed(expected, actual)
}

/// Returns whether each matrix of the tensor was read or written in column-major order.
pub(super) fn is_transposed(
    expected: &TensorValues,
    actual: &TensorValues,
) -> Result<bool, SystemError> {
    let is_matrix = |values: &TensorValues| matches!(values.shape(), [.., (2..), (2..)]);
    if !is_matrix(expected) || !is_matrix(actual) || expected.elements() != actual.elements() {
        return Ok(false);
    }
    Ok(is_same_sequence(&expected.transposed(), actual)?
        || is_same_sequence(&actual.transposed(), expected)?)
}

fn is_same_sequence(a: &TensorValues, b: &TensorValues) -> Result<bool, SystemError> {
    // A transposed view is slow to read, and the first few elements nearly always settle it.
    let prefix = 0..a.elements().min(8);
    Ok(a.to_vec(prefix.clone())? == b.to_vec(prefix)? && a.has_bytes_of(b, &|_| ())?)
}

/// Returns whether `regions` add up to the tensor, and each of them is either right or transposed.
fn are_pieces_transposed(
    expected: &TensorValues,
    actual: &TensorValues,
    regions: &[Region],
) -> Result<bool, SystemError> {
    if regions.iter().map(Region::elements).sum::<u64>() != expected.elements() {
        return Ok(false);
    }
    for region in regions {
        let right = expected.cropped(region);
        let got = actual.cropped(region);
        if !right.equals(&got)? && !is_transposed(&right, &got)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns the size of the groups of lines within which two halves were interleaved, or the
/// reverse. The two orders of rotary embeddings differ in this way. Some groups may be right, as
/// those of V are in a fused QKV.
fn interleaved_group(expected: &[u64], actual: &[u64]) -> Option<u64> {
    let explains = |&size: &usize| {
        let groups = || expected.chunks(size).zip(actual.chunks(size));
        groups().all(|(right, got)| right == got || interleaves(right, got))
            || groups().all(|(right, got)| right == got || interleaves(got, right))
    };
    let sizes = (4..=expected.len()).step_by(2);
    let size = sizes
        .filter(|&size| expected.len().is_multiple_of(size))
        .find(explains)?;
    Some(size as u64)
}

fn interleaves(halves: &[u64], pairs: &[u64]) -> bool {
    let half = halves.len() / 2;
    (0..pairs.len()).all(|line| pairs[line] == halves[line % 2 * half + line / 2])
}

/// Recognises the rotary order, or another interleaving, of rows, columns or a vector's elements.
/// `hashes` holds the line hashes of `expected` and of `actual`.
pub(super) fn interleaving(
    expected: &TensorValues,
    actual: &TensorValues,
    hashes: [&LineHashes; 2],
) -> Result<Option<Cause>, SystemError> {
    let along = |direction: Direction, right: &[u64], got: &[u64]| {
        let group = interleaved_group(right, got)?;
        let is_rotary = may_be_rotary(actual.name(), right.len() as u64 / group);
        Some(Cause::Interleaved {
            direction,
            group,
            is_rotary,
        })
    };
    if let &[len @ ..=LONGEST_BIAS] = actual.shape() {
        let width = actual.dtype().width();
        let right = bit_patterns(&expected.to_vec(0..len)?, width);
        return Ok(along(
            Direction::Rows,
            &right,
            &bit_patterns(&actual.to_vec(0..len)?, width),
        ));
    }
    let [right, got] = hashes;
    let mut directions = Direction::BOTH.into_iter();
    Ok(directions
        .find_map(|direction| along(direction, right.along(direction), got.along(direction))))
}
