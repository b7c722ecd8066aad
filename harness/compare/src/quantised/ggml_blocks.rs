//! Decodes the blocks of those GGUF types whose quantisers round each value to a nearby code.
//!
//! The K-quants and the I-quants are not here. Their quantisers search for the least total error,
//! and may move a single value by any number of steps.

use half::f16;
use reshardcheck_core::{Dtype, GgmlType};

use super::codes::{BlockScale, CodeSpacing, FLOAT4_VALUES, rounding_error};

/// The number of values in a block of each of these types.
pub(super) const BLOCK_VALUES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockType {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Mxfp4,
}

/// The way in which 4-bit codes share their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct NibbleOrder {
    /// Whether the earlier code is in the high half of a byte. Every format has it in the low half.
    pub(super) is_high_first: bool,
    /// Whether a byte of a GGUF block holds neighbouring codes. It should hold codes 16 apart.
    pub(super) has_neighbours: bool,
}

impl NibbleOrder {
    /// Returns the earlier and the later code in `byte`.
    #[inline]
    pub(super) fn split(self, byte: u8) -> [u8; 2] {
        if self.is_high_first {
            [byte >> 4, byte & 15]
        } else {
            [byte & 15, byte >> 4]
        }
    }

    /// Unpacks the last 16 bytes of a GGUF block.
    fn unpack(self, block: &[u8]) -> [u8; BLOCK_VALUES] {
        let mut codes = [0; BLOCK_VALUES];
        for (at, &byte) in block[block.len() - 16..].iter().enumerate() {
            let [first, second] = if self.has_neighbours {
                [2 * at, 2 * at + 1]
            } else {
                [at, at + 16]
            };
            [codes[first], codes[second]] = self.split(byte);
        }
        codes
    }
}

impl BlockType {
    pub(super) fn of(stored: GgmlType) -> Option<Self> {
        match stored.name {
            "Q4_0" => Some(Self::Q4_0),
            "Q4_1" => Some(Self::Q4_1),
            "Q5_0" => Some(Self::Q5_0),
            "Q5_1" => Some(Self::Q5_1),
            "Q8_0" => Some(Self::Q8_0),
            "MXFP4" => Some(Self::Mxfp4),
            _ => None,
        }
    }

    pub(super) fn spacing(self) -> CodeSpacing {
        match self {
            Self::Q4_0 => CodeSpacing::integers(8.0),
            Self::Q5_0 => CodeSpacing::integers(16.0),
            Self::Q8_0 => CodeSpacing::integers(127.0),
            // These run from a block's least value to its greatest, which is up to twice its magnitude.
            Self::Q4_1 => CodeSpacing::integers(7.5),
            Self::Q5_1 => CodeSpacing::integers(15.5),
            Self::Mxfp4 => CodeSpacing::FLOAT4,
        }
    }

    /// Appends the codes of one block to `codes`, and returns its scale.
    pub(super) fn decode(
        self,
        block: &[u8],
        order: NibbleOrder,
        codes: &mut Vec<f32>,
    ) -> BlockScale {
        let half_at = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
        let lowest = match self {
            Self::Q8_0 => {
                codes.extend(block[2..].iter().map(|&byte| f32::from(byte as i8)));
                return BlockScale::new(half_at(0), Dtype::Float16);
            }
            Self::Mxfp4 => {
                codes.extend(
                    order
                        .unpack(block)
                        .map(|code| FLOAT4_VALUES[usize::from(code)]),
                );
                return BlockScale::new(
                    2f64.powi(i32::from(block[0]) - 127) as f32,
                    Dtype::Float8E8m0fnu,
                );
            }
            Self::Q4_0 => -8.0,
            Self::Q5_0 => -16.0,
            Self::Q4_1 | Self::Q5_1 => 0.0,
        };

        let mut unpacked = order.unpack(block);
        if matches!(self, Self::Q5_0 | Self::Q5_1) {
            let fifth_bits = Dtype::bits(&block[block.len() - 20..block.len() - 16]);
            for (at, code) in unpacked.iter_mut().enumerate() {
                *code |= (fifth_bits >> at & 1) as u8 * 16;
            }
        }
        codes.extend(unpacked.map(|code| f32::from(code) + lowest));

        let mut scale = BlockScale::new(half_at(0), Dtype::Float16);
        if matches!(self, Self::Q4_1 | Self::Q5_1) {
            scale.offset = half_at(2);
            scale.offset_error = rounding_error(scale.offset, Dtype::Float16);
        }
        scale
    }
}
