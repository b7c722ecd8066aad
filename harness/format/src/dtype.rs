//! Element types, and what their bits mean.

use std::fmt;

use half::{bf16, f16};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! dtypes {
    ($($variant:ident $name:literal $width:literal $stored:ident,)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Dtype {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Dtype {
            pub const ALL: &[Dtype] = &[$(Dtype::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Dtype::$variant => $name,)* }
            }

            /// Bytes per element.
            pub fn width(self) -> usize {
                match self { $(Dtype::$variant => $width,)* }
            }

            pub fn to_safetensors(self) -> safetensors::Dtype {
                match self { $(Dtype::$variant => safetensors::Dtype::$stored,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" 1 BOOL,
    Uint8 "uint8" 1 U8,
    Uint16 "uint16" 2 U16,
    Uint32 "uint32" 4 U32,
    Uint64 "uint64" 8 U64,
    Int8 "int8" 1 I8,
    Int16 "int16" 2 I16,
    Int32 "int32" 4 I32,
    Int64 "int64" 8 I64,
    Float16 "float16" 2 F16,
    Bfloat16 "bfloat16" 2 BF16,
    Float32 "float32" 4 F32,
    Float64 "float64" 8 F64,
    Float8E4m3fn "float8_e4m3fn" 1 F8_E4M3,
    Float8E5m2 "float8_e5m2" 1 F8_E5M2,
    Complex64 "complex64" 8 C64,
    Float8E8m0fnu "float8_e8m0fnu" 1 F8_E8M0,
    Float8E4m3fnuz "float8_e4m3fnuz" 1 F8_E4M3FNUZ,
    Float8E5m2fnuz "float8_e5m2fnuz" 1 F8_E5M2FNUZ,
}

impl Dtype {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    pub fn from_safetensors(stored: safetensors::Dtype) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|dtype| dtype.to_safetensors() == stored)
    }

    /// Whether only the extended schema has it.
    pub fn is_extended(self) -> bool {
        matches!(
            self,
            Self::Float8E8m0fnu | Self::Float8E4m3fnuz | Self::Float8E5m2fnuz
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

    pub fn is_float(self) -> bool {
        !self.is_integer() && !matches!(self, Self::Bool | Self::Complex64)
    }

    /// One little-endian element as its bit pattern.
    pub fn bits(element: &[u8]) -> u64 {
        element
            .iter()
            .rev()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    /// The exact value of an integer or bool element.
    pub fn integer(self, bits: u64) -> Option<i128> {
        let unused = 64 - 8 * self.width() as u32;
        if self.is_signed_integer() {
            Some(i128::from((bits << unused) as i64 >> unused))
        } else {
            (self.is_integer() || self == Self::Bool).then_some(i128::from(bits))
        }
    }

    /// The nearest `f64` to an element; the real part of a complex one. For people, never for comparing.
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

    /// An element for a message. Floats come with their bits, since two NaNs or zeros can read alike.
    pub fn show(self, bits: u64) -> String {
        if let Some(value) = self.integer(bits) {
            return value.to_string();
        }
        let (value, digits) = (self.number(bits), 2 * self.width());
        match self {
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

impl fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_agree_with_safetensors() {
        for dtype in Dtype::ALL {
            assert_eq!(
                dtype.width() * 8,
                dtype.to_safetensors().bitsize(),
                "{dtype}"
            );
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
        assert_eq!(Dtype::Int16.show(0xffff), "-1");
        assert_eq!(Dtype::Uint64.show(u64::MAX), "18446744073709551615");
        assert_eq!(Dtype::Float32.show(0x8000_0000), "-0.0 (0x80000000)");
    }
}
