//! Rounds floats to another dtype. A tie goes to the even neighbour.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use reshardcheck_core::Dtype;

/// The dtype that `--cast DTYPE` rounds floats to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cast(Dtype);

#[derive(Debug, thiserror::Error)]
#[error("floats can be rounded to {}", TARGETS.map(Dtype::name).join(", "))]
pub struct CastError;

const TARGETS: [Dtype; 8] = [
    Dtype::Bfloat16,
    Dtype::Float16,
    Dtype::Float32,
    Dtype::Float64,
    Dtype::Float8E4m3fn,
    Dtype::Float8E5m2,
    Dtype::Float8E4m3fnuz,
    Dtype::Float8E5m2fnuz,
];

/// Returns whether each element of `dtype` is one real floating-point number. Packed and complex
/// dtypes are not castable.
pub fn is_castable(dtype: Dtype) -> bool {
    TARGETS.contains(&dtype) || dtype == Dtype::Float8E8m0fnu
}

impl Cast {
    pub fn to(dtype: Dtype) -> Option<Self> {
        TARGETS.contains(&dtype).then_some(Self(dtype))
    }

    pub fn dtype(self) -> Dtype {
        self.0
    }

    /// Returns the dtype that a tensor of `dtype` has after this cast.
    pub fn applied_to(self, dtype: Dtype) -> Dtype {
        if is_castable(dtype) { self.0 } else { dtype }
    }

    /// Rounds the elements in `stored`, which have the dtype `from`. Every NaN becomes the same
    /// NaN, because libraries differ in which payload bits a cast keeps.
    pub fn round(self, from: Dtype, stored: &[u8]) -> Vec<u8> {
        let width = self.0.width();
        let mut out = vec![0; stored.len() / from.width() * width];
        let layout = FloatFormat::of(self.0);
        if (from, self.0) == (Dtype::Float32, Dtype::Bfloat16) {
            let pairs = stored.as_chunks().0.iter().zip(out.as_chunks_mut().0);
            for (wide, narrow) in pairs {
                let value = f32::from_le_bytes(*wide);
                let rounded = bf16::from_f32(value).to_bits();
                let nan = layout.nan as u16;
                *narrow = if value.is_nan() { nan } else { rounded }.to_le_bytes();
            }
            return out;
        }
        if from == self.0 && matches!(from, Dtype::Bfloat16 | Dtype::Float16) {
            let infinity = layout.largest as u16 + 1;
            let pairs = stored.as_chunks().0.iter().zip(out.as_chunks_mut().0);
            for (element, kept) in pairs {
                let bits = u16::from_le_bytes(*element);
                let is_nan = bits & 0x7fff > infinity;
                *kept = if is_nan { layout.nan as u16 } else { bits }.to_le_bytes();
            }
            return out;
        }
        let pairs = stored
            .chunks_exact(from.width())
            .zip(out.chunks_exact_mut(width));
        for (element, rounded) in pairs {
            let bits = layout.nearest(from.number(Dtype::bits(element)));
            rounded.copy_from_slice(&bits.to_le_bytes()[..width]);
        }
        out
    }
}

/// The bit layout and the special values of a floating-point dtype.
struct FloatFormat {
    bits: u32,
    mantissa_bits: u32,
    bias: i32,
    /// The bit pattern of the largest finite value.
    largest: u64,
    nan: u64,
    has_infinity: bool,
}

impl FloatFormat {
    fn of(dtype: Dtype) -> Self {
        let (mantissa_bits, bias, largest, nan) = match dtype {
            Dtype::Float8E4m3fn => (3, 7, 0x7e, 0x7f),
            Dtype::Float8E4m3fnuz => (3, 8, 0x7f, 0x80),
            Dtype::Float8E5m2fnuz => (2, 16, 0x7f, 0x80),
            Dtype::Float8E5m2 => (2, 15, 0x7b, 0x7f),
            Dtype::Float16 => (10, 15, f16::MAX.to_bits().into(), 0x7e00),
            Dtype::Bfloat16 => (7, 127, bf16::MAX.to_bits().into(), 0x7fc0),
            Dtype::Float32 => (23, 127, f32::MAX.to_bits().into(), 0x7fc0_0000),
            _ => (52, 1023, f64::MAX.to_bits(), 0x7ff8 << 48),
        };
        Self {
            bits: 8 * dtype.width() as u32,
            mantissa_bits,
            bias,
            largest,
            nan,
            has_infinity: dtype.number(largest + 1).is_infinite(),
        }
    }

    /// Returns the bit pattern of the value nearest to `value`. A value that is out of range
    /// becomes infinity, or NaN if the dtype has no infinity.
    fn nearest(&self, value: f64) -> u64 {
        if value.is_nan() {
            return self.nan;
        }
        if self.bits == 64 {
            return value.to_bits();
        }
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(1 - self.bias);
        let scale =
            f64::from_bits(((1023 + self.mantissa_bits as i32 - exponent).max(1) as u64) << 52);
        let steps = (value.abs() * scale).round_ties_even() as u64;
        // A mantissa that rounds up to the next power of two carries into the exponent.
        let magnitude =
            (((exponent + self.bias - 1) as u64) << self.mantissa_bits).saturating_add(steps);
        let sign = u64::from(value.is_sign_negative()) << (self.bits - 1);
        if magnitude > self.largest && self.has_infinity {
            sign | (self.largest + 1)
        } else if magnitude > self.largest {
            self.nan
        } else if sign | magnitude == self.nan {
            // The `fnuz` dtypes use the bits of negative zero for NaN, so the result is plain zero.
            0
        } else {
            sign | magnitude
        }
    }
}

impl FromStr for Cast {
    type Err = CastError;

    fn from_str(text: &str) -> Result<Self, CastError> {
        let text = text.trim().to_ascii_lowercase();
        let name = match text.trim_start_matches("torch.") {
            "bf16" => "bfloat16",
            "fp16" | "f16" | "half" => "float16",
            "fp32" | "f32" => "float32",
            "fp64" | "f64" => "float64",
            name => name,
        };
        Dtype::from_name(name).and_then(Self::to).ok_or(CastError)
    }
}

impl fmt::Display for Cast {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(value: f32, to: Dtype) -> u64 {
        Dtype::bits(&Cast(to).round(Dtype::Float32, &value.to_le_bytes()))
    }

    #[test]
    fn sixteen_bit_floats_round_as_the_half_crate_does() {
        let ties = (0..1 << 20).step_by(7).map(|high| high << 12);
        for bits in (0..=u32::MAX).step_by(40_009).chain(ties) {
            let value = f32::from_bits(bits);
            if value.is_nan() {
                continue;
            }
            let by_layout = |to| FloatFormat::of(to).nearest(value.into());
            assert_eq!(
                by_layout(Dtype::Float16),
                u64::from(f16::from_f32(value).to_bits())
            );
            assert_eq!(
                by_layout(Dtype::Bfloat16),
                u64::from(bf16::from_f32(value).to_bits())
            );
            assert_eq!(by_layout(Dtype::Float32), u64::from(bits));
        }
    }

    #[test]
    fn eight_bit_floats_keep_their_values_and_break_ties_to_even() {
        for dtype in TARGETS.into_iter().filter(|dtype| dtype.width() == 1) {
            for bits in (0..256).filter(|&bits| dtype.number(bits).is_finite()) {
                assert_eq!(rounded(dtype.number(bits) as f32, dtype), bits, "{dtype}");
            }
            for bits in 0..FloatFormat::of(dtype).largest {
                let middle = (dtype.number(bits) + dtype.number(bits + 1)) / 2.0;
                assert_eq!(rounded(middle as f32, dtype), bits + bits % 2, "{dtype}");
            }
        }
    }

    #[test]
    fn values_past_the_range_and_nans_have_one_form() {
        assert_eq!(rounded(-1e30, Dtype::Float16), 0xfc00);
        assert_eq!(rounded(f32::INFINITY, Dtype::Float8E5m2), 0x7c);
        assert_eq!(rounded(1e30, Dtype::Float8E4m3fn), 0x7f);
        assert_eq!(rounded(-0.0, Dtype::Float8E4m3fnuz), 0);
        assert_eq!(
            rounded(f32::from_bits(0xff80_0001), Dtype::Bfloat16),
            0x7fc0
        );
    }

    #[test]
    fn dtypes_are_named_as_users_name_them() {
        for name in ["bfloat16", "BF16", "torch.bfloat16"] {
            assert_eq!(name.parse::<Cast>().unwrap().dtype(), Dtype::Bfloat16);
        }
        assert!("int8".parse::<Cast>().is_err());
    }
}
