//! Defines the element types and what their bits mean.

use half::{bf16, f16};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// The type of a tensor's elements.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Dtype {
    Bool,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Int8,
    Int16,
    Int32,
    Int64,
    Float16,
    Bfloat16,
    Float32,
    Float64,
    Float8E4m3fn,
    Float8E5m2,
    Complex64,
    Float8E8m0fnu,
    Float8E4m3fnuz,
    Float8E5m2fnuz,
    /// Two 4-bit floats in a byte, with the first in the low half. As in PyTorch, the pair is one
    /// element.
    Float4E2m1fnX2,
    /// The bytes of 6-bit floats, of which four fill three bytes. Each byte is one element. Only
    /// safetensors has this dtype and the next, so no case can use them.
    #[cfg_attr(feature = "schemas", schemars(skip))]
    Float6E2m3fnPacked,
    #[cfg_attr(feature = "schemas", schemars(skip))]
    Float6E3m2fnPacked,
}

impl Dtype {
    /// The dtypes in which an element is a single value.
    pub const UNPACKED: &[Self] = Self::ALL.split_last().unwrap().1;

    /// The dtypes that PyTorch has, and that a case may use.
    pub const ALL: &[Self] = Self::VARIANTS.split_at(Self::VARIANTS.len() - 2).0;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Finds one of [`Self::ALL`] by its name.
    pub fn from_name(name: &str) -> Option<Self> {
        name.parse().ok().filter(|dtype| Self::ALL.contains(dtype))
    }

    /// Returns the size of one element in bytes.
    #[inline]
    pub fn width(self) -> usize {
        match self {
            Self::Uint16 | Self::Int16 | Self::Float16 | Self::Bfloat16 => 2,
            Self::Uint32 | Self::Int32 | Self::Float32 => 4,
            Self::Uint64 | Self::Int64 | Self::Float64 | Self::Complex64 => 8,
            Self::Bool
            | Self::Uint8
            | Self::Int8
            | Self::Float8E4m3fn
            | Self::Float8E5m2
            | Self::Float8E8m0fnu
            | Self::Float8E4m3fnuz
            | Self::Float8E5m2fnuz
            | Self::Float4E2m1fnX2
            | Self::Float6E2m3fnPacked
            | Self::Float6E3m2fnPacked => 1,
        }
    }

    /// Returns whether an element is a byte that holds bits of several values.
    fn is_packed(self) -> bool {
        matches!(
            self,
            Self::Float4E2m1fnX2 | Self::Float6E2m3fnPacked | Self::Float6E3m2fnPacked
        )
    }

    /// Returns `shape` as a safetensors header gives it, which counts values and not elements.
    /// Returns `None` for packed values whose last axis is absent, or does not hold whole values.
    pub fn header_shape(self, shape: &[u64]) -> Option<Vec<u64>> {
        self.rescale_last_axis(shape, 8, self.to_safetensors().bitsize() as u64)
    }

    /// Returns the shape in elements of a tensor that has this shape in a safetensors header.
    /// Returns `None` for packed values whose last axis is absent, or does not fill whole bytes.
    pub(crate) fn shape_from_header(self, shape: &[u64]) -> Option<Vec<u64>> {
        self.rescale_last_axis(shape, self.to_safetensors().bitsize() as u64, 8)
    }

    fn rescale_last_axis(self, shape: &[u64], from_bits: u64, to_bits: u64) -> Option<Vec<u64>> {
        let mut shape = shape.to_vec();
        if self.is_packed() {
            let last = shape.last_mut()?;
            let bits = last
                .checked_mul(from_bits)
                .filter(|bits| bits % to_bits == 0)?;
            *last = bits / to_bits;
        }
        Some(shape)
    }

    pub fn to_safetensors(self) -> safetensors::Dtype {
        match self {
            Self::Bool => safetensors::Dtype::BOOL,
            Self::Uint8 => safetensors::Dtype::U8,
            Self::Uint16 => safetensors::Dtype::U16,
            Self::Uint32 => safetensors::Dtype::U32,
            Self::Uint64 => safetensors::Dtype::U64,
            Self::Int8 => safetensors::Dtype::I8,
            Self::Int16 => safetensors::Dtype::I16,
            Self::Int32 => safetensors::Dtype::I32,
            Self::Int64 => safetensors::Dtype::I64,
            Self::Float16 => safetensors::Dtype::F16,
            Self::Bfloat16 => safetensors::Dtype::BF16,
            Self::Float32 => safetensors::Dtype::F32,
            Self::Float64 => safetensors::Dtype::F64,
            Self::Float8E4m3fn => safetensors::Dtype::F8_E4M3,
            Self::Float8E5m2 => safetensors::Dtype::F8_E5M2,
            Self::Complex64 => safetensors::Dtype::C64,
            Self::Float8E8m0fnu => safetensors::Dtype::F8_E8M0,
            Self::Float8E4m3fnuz => safetensors::Dtype::F8_E4M3FNUZ,
            Self::Float8E5m2fnuz => safetensors::Dtype::F8_E5M2FNUZ,
            Self::Float4E2m1fnX2 => safetensors::Dtype::F4,
            Self::Float6E2m3fnPacked => safetensors::Dtype::F6_E2M3,
            Self::Float6E3m2fnPacked => safetensors::Dtype::F6_E3M2,
        }
    }

    pub fn from_safetensors(stored: safetensors::Dtype) -> Option<Self> {
        Self::VARIANTS
            .iter()
            .copied()
            .find(|dtype| dtype.to_safetensors() == stored)
    }

    /// Returns whether only the extended schema allows this dtype.
    pub fn is_extended(self) -> bool {
        matches!(
            self,
            Self::Float8E8m0fnu
                | Self::Float8E4m3fnuz
                | Self::Float8E5m2fnuz
                | Self::Float4E2m1fnX2
        )
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed_integer()
            || matches!(
                self,
                Self::Uint8 | Self::Uint16 | Self::Uint32 | Self::Uint64
            )
    }

    /// Returns whether an element is one floating-point number.
    pub fn is_float(self) -> bool {
        !self.is_integer() && !self.is_packed() && !matches!(self, Self::Bool | Self::Complex64)
    }

    /// Returns the bit pattern of one little-endian element.
    pub fn bits(element: &[u8]) -> u64 {
        element
            .iter()
            .rev()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    /// Returns the exact value of an integer or bool element, or `None` for any other dtype.
    pub fn integer(self, bits: u64) -> Option<i128> {
        let unused = 64 - 8 * self.width() as u32;
        if self.is_signed_integer() {
            Some(i128::from((bits << unused) as i64 >> unused))
        } else {
            (self.is_integer() || self == Self::Bool).then_some(i128::from(bits))
        }
    }

    /// Returns the nearest `f64` to an element, or to the real part of a complex one. Different
    /// bits can give one number, so equality must be tested on the bits.
    pub fn number(self, bits: u64) -> f64 {
        match self {
            Self::Float16 => f16::from_bits(bits as u16).to_f64(),
            Self::Bfloat16 => bf16::from_bits(bits as u16).to_f64(),
            Self::Float32 | Self::Complex64 => f64::from(f32::from_bits(bits as u32)),
            Self::Float64 => f64::from_bits(bits),
            Self::Float8E5m2 => f16::from_bits((bits as u16) << 8).to_f64(),
            Self::Float8E4m3fn if bits & 0x7f == 0x7f => f64::NAN,
            Self::Float8E4m3fn => small_float(bits, 3, 7),
            Self::Float8E4m3fnuz | Self::Float8E5m2fnuz if bits == 0x80 => f64::NAN,
            Self::Float8E4m3fnuz => small_float(bits, 3, 8),
            Self::Float8E5m2fnuz => small_float(bits, 2, 16),
            Self::Float8E8m0fnu if bits == 0xff => f64::NAN,
            Self::Float8E8m0fnu => 2f64.powi(bits as i32 - 127),
            _ => self.integer(bits).map_or(f64::NAN, |value| value as f64),
        }
    }

    /// Formats an element for a message. A float is shown with its bits, since two NaNs or two
    /// zeros can read alike.
    pub fn show(self, bits: u64) -> String {
        if let Some(value) = self.integer(bits) {
            return value.to_string();
        }
        let value = self.number(bits);
        let digits = 2 * self.width();
        match self {
            Self::Float4E2m1fnX2 => {
                format!(
                    "{:?} and {:?} (0x{bits:02x})",
                    float4(bits),
                    float4(bits >> 4)
                )
            }
            Self::Float6E2m3fnPacked | Self::Float6E3m2fnPacked => format!("the byte 0x{bits:02x}"),
            Self::Float64 => format!("{value:?} (0x{bits:016x})"),
            Self::Complex64 => {
                format!(
                    "{:?}{:+?}i (0x{bits:016x})",
                    value as f32,
                    f32::from_bits((bits >> 32) as u32)
                )
            }
            _ => format!("{:?} (0x{bits:0digits$x})", value as f32),
        }
    }
}

fn float4(bits: u64) -> f32 {
    let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][bits as usize & 7];
    if bits & 8 == 0 { magnitude } else { -magnitude }
}

fn small_float(bits: u64, mantissa_bits: u32, bias: i32) -> f64 {
    let exponent = ((bits & 0x7f) >> mantissa_bits) as i32;
    let fraction = (bits & ((1 << mantissa_bits) - 1)) as f64 / f64::from(1u32 << mantissa_bits);
    let magnitude = match exponent {
        0 => fraction * 2f64.powi(1 - bias),
        _ => (1.0 + fraction) * 2f64.powi(exponent - bias),
    };
    if bits & 0x80 == 0 {
        magnitude
    } else {
        -magnitude
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_agree_with_safetensors() {
        for dtype in Dtype::VARIANTS {
            let values = dtype.header_shape(&[3]).unwrap();
            let bits = dtype.to_safetensors().bitsize() * values[0] as usize;
            assert_eq!(3 * dtype.width() * 8, bits, "{dtype}");
            assert_eq!(dtype.shape_from_header(&values), Some(vec![3]));
            assert_eq!(serde_json::json!(dtype), dtype.name());
        }
    }

    #[test]
    fn eight_bit_floats_reach_their_published_maxima() {
        assert_eq!(Dtype::Float8E4m3fn.number(0x7e), 448.0);
        assert_eq!(Dtype::Float8E5m2.number(0x7b), 57344.0);
        assert_eq!(Dtype::Float8E4m3fnuz.number(0x7f), 240.0);
        assert_eq!(Dtype::Float8E5m2fnuz.number(0xff), -57344.0);
        assert_eq!(Dtype::Float8E8m0fnu.number(127), 1.0);
    }

    #[test]
    fn elements_are_shown_exactly() {
        assert_eq!(Dtype::Float4E2m1fnX2.show(0xf1), "0.5 and -6.0 (0xf1)");
        assert_eq!(Dtype::Int16.show(0xffff), "-1");
        assert_eq!(Dtype::Uint64.show(u64::MAX), "18446744073709551615");
        assert_eq!(Dtype::Float32.show(0x8000_0000), "-0.0 (0x80000000)");
    }
}
