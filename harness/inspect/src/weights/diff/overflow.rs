//! Finds the finite values that a cast made infinite or NaN.

use std::fmt;

use reshardcheck_compare::TensorValues;
use reshardcheck_core::Dtype;
use reshardcheck_support::SystemError;
use reshardcheck_support::text::counted;

use super::report::TensorFinding;

/// The elements that are finite on one side only, in two tensors of which one is the other's cast.
pub(super) struct Overflow {
    elements: usize,
    largest: f64,
    /// The dtype that cannot hold them.
    dtype: Dtype,
}

impl Overflow {
    pub(super) fn between(a: &TensorValues, b: &TensorValues) -> Result<Option<Self>, SystemError> {
        let mut found: Option<Self> = None;
        a.scan_with(b, |_, in_a, in_b| {
            for (x, y) in numbers(a.dtype(), in_a).zip(numbers(b.dtype(), in_b)) {
                let (value, dtype) = match (x.is_finite(), y.is_finite()) {
                    (true, false) => (x, b.dtype()),
                    (false, true) => (y, a.dtype()),
                    _ => continue,
                };
                let overflow = found.get_or_insert(Self {
                    elements: 0,
                    largest: 0.0,
                    dtype,
                });
                overflow.elements += 1;
                overflow.largest = overflow.largest.max(value.abs());
            }
        })?;
        Ok(found)
    }
}

fn numbers(dtype: Dtype, bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes
        .chunks_exact(dtype.width())
        .map(move |element| dtype.number(Dtype::bits(element)))
}

/// Whether any element is infinite or NaN. The usual dtypes are tested without a branch, since every block of
/// a cast passes through here.
pub(in crate::weights) fn has_non_finite(dtype: Dtype, bytes: &[u8]) -> bool {
    let exponent: u16 = match dtype {
        Dtype::Bfloat16 => 0x7f80,
        Dtype::Float16 => 0x7c00,
        _ => return !numbers(dtype, bytes).all(f64::is_finite),
    };
    let elements = bytes.as_chunks().0.iter();
    elements.fold(false, |found, element| {
        found | (u16::from_le_bytes(*element) & exponent == exponent)
    })
}

impl TensorFinding for Overflow {}

impl fmt::Display for Overflow {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} overflowed in the cast to {}; the largest magnitude is {:?}",
            counted(self.elements, "finite element"),
            self.dtype,
            self.largest
        )
    }
}
