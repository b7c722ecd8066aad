//! Generates the values of tensors. They depend only on the recipe, and are the same on every
//! platform.

use reshardcheck_core::Dtype;

/// The byte that fills a source's padding. No value of [`Values::Position`] is made of this byte
/// alone.
pub(crate) const POISON: u8 = 0xa5;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Values {
    /// Values that differ between elements and between tensors, as far as the dtype has room.
    Position,
    /// The dtype's awkward bit patterns, followed by position values.
    Special,
    /// The integers 0, 1, 2 and so on.
    Count,
    /// The given bit patterns, repeated.
    Repeat(Vec<u64>),
    /// Position values, except that the given range of elements holds the given pattern.
    Except(std::ops::Range<u64>, u64),
    /// The values of the earlier tensor of this name.
    SameAs(String),
    /// Random bits, which are quick to make by the gigabyte.
    Noise,
    /// Random floats like trained weights. Their magnitudes run from 2^-8 to 1, and stay distinct
    /// in bfloat16.
    Weights,
}

/// The generator of one tensor's values.
#[derive(Clone, Debug)]
pub(crate) struct ValueGenerator {
    pub(crate) dtype: Dtype,
    pub(crate) values: Values,
    /// The position that the first element reveals.
    pub(crate) first: u64,
    /// A seed that differs between cases, so that a backend cannot pass with data left from another
    /// job.
    pub(crate) salt: u64,
}

/// Scrambles `seed` with the SplitMix64 finaliser.
pub(crate) fn mix(seed: u64) -> u64 {
    let mut bits = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

impl ValueGenerator {
    /// Fills `out` with whole elements, beginning at element `start`, which must be a multiple of
    /// 8.
    pub(crate) fn fill(&self, start: u64, out: &mut [u8]) {
        let width = self.dtype.width();
        if self.values == Values::Noise && self.dtype != Dtype::Bool {
            let first = mix(self.salt ^ self.first).wrapping_add(start * width as u64 / 8);
            for (word, bytes) in (0..).zip(out.chunks_mut(8)) {
                bytes.copy_from_slice(&mix(first.wrapping_add(word)).to_le_bytes()[..bytes.len()]);
            }
            return;
        }
        let special = if self.values == Values::Special {
            special_patterns(self.dtype)
        } else {
            Vec::new()
        };
        for (index, element) in (start..).zip(out.chunks_exact_mut(width)) {
            let bits = match &self.values {
                Values::Special if index < special.len() as u64 => special[index as usize],
                Values::Count => index,
                Values::Weights => weight_bits(self.dtype, self.first + index, self.salt),
                Values::Repeat(patterns) => patterns[(index % patterns.len() as u64) as usize],
                Values::Except(range, pattern) if range.contains(&index) => *pattern,
                _ => position_bits(self.dtype, self.first + index, self.salt),
            };
            element.copy_from_slice(&bits.to_le_bytes()[..width]);
        }
    }
}

/// Returns the value that stands for `position`. A wide type shows the position in its leading
/// digits, and has low bits that no narrower type keeps.
fn position_bits(dtype: Dtype, position: u64, salt: u64) -> u64 {
    let noise = mix(position ^ salt);
    match dtype {
        Dtype::Bool => noise >> 40 & 1,
        Dtype::Float32 => float32_bits(position, noise),
        Dtype::Complex64 => {
            float32_bits(position, noise) | (float32_bits(position, mix(noise)) | 1 << 31) << 32
        }
        Dtype::Float64 => (position as f64).to_bits() | noise >> 44 | 1,
        Dtype::Int32 | Dtype::Uint32 if position < 1 << 22 => {
            1_000_000_000 + position * 100 + ((noise % 100) | 1)
        }
        Dtype::Int32 | Dtype::Uint32 => noise >> 34 | 1,
        Dtype::Int64 | Dtype::Uint64 => {
            1_000_000_000_000_000_000 + position * 100 + ((noise % 100) | 1)
        }
        _ => narrow_bits(dtype, position, salt),
    }
}

fn weight_bits(dtype: Dtype, position: u64, salt: u64) -> u64 {
    let noise = mix(position ^ salt);
    let float = |exponent_bits: u32, mantissa_bits: u32| {
        let bias = (1 << (exponent_bits - 1)) - 1;
        let exponent = bias - 1 - (noise >> 60 & 7);
        let mantissa = noise & ((1 << mantissa_bits) - 1);
        (noise >> 63 << exponent_bits | exponent) << mantissa_bits | mantissa
    };
    match dtype {
        Dtype::Float16 => float(5, 10),
        Dtype::Bfloat16 => float(8, 7),
        Dtype::Float32 => float(8, 23) | 1,
        Dtype::Float64 => float(11, 52) | 1,
        _ => position_bits(dtype, position, salt),
    }
}

fn float32_bits(position: u64, noise: u64) -> u64 {
    match (position < 1 << 20).then(|| 20 - position.max(1).ilog2()) {
        Some(spare_bits) => u64::from((position as f32).to_bits()) | noise >> (64 - spare_bits) | 1,
        None => 0x4980_0000 + (noise >> 36 | 1),
    }
}

/// Returns the value for `position` in a narrow type. Such a type goes through its ordinary
/// patterns in a shuffled order, and reshuffles when they run out.
fn narrow_bits(dtype: Dtype, position: u64, salt: u64) -> u64 {
    let bits = 8 * dtype.width() as u32;
    // Magnitudes from here up are finite and not zero in every float type of the width.
    let (lowest, magnitudes) = if bits == 8 {
        (1, 0x7a)
    } else {
        (0x0400, 0x7700)
    };
    let count = 2 * magnitudes;
    let round = position / count;
    let mut code = position % count;
    let key = mix(salt ^ mix(round));
    let mask = (1 << bits) - 1;
    loop {
        for shift in [0, 16, 32] {
            code = (code ^ code >> (bits / 2))
                .wrapping_mul(key >> shift | 1)
                .wrapping_add(key >> (shift + 7))
                & mask;
        }
        if code < count {
            break;
        }
    }
    let pattern = (lowest + code / 2) | (code & 1) << (bits - 1);
    // The poison pattern is replaced by the one pattern that is left over.
    if pattern == u64::from_le_bytes([POISON; 8]) & mask {
        lowest + magnitudes
    } else {
        pattern
    }
}

/// Returns the awkward patterns of `dtype`: zeros, infinities, NaNs with payloads, subnormals,
/// extremes, and integers that floats cannot hold.
pub(crate) fn special_patterns(dtype: Dtype) -> Vec<u64> {
    let bits = 8 * dtype.width() as u32;
    let sign = 1u64 << (bits - 1);
    let ones = u64::MAX >> (64 - bits);
    let float = |mantissa_bits: u32| {
        let mantissa = (1 << mantissa_bits) - 1;
        let quiet = 1 << (mantissa_bits - 1);
        let infinity = (sign - 1) ^ mantissa;
        let magnitudes = [
            0,
            1,
            mantissa,
            mantissa + 1,
            infinity - 1,
            infinity,
            infinity | 1,
            infinity | quiet,
            infinity | quiet | 5,
        ];
        magnitudes
            .into_iter()
            .flat_map(|magnitude| [magnitude | sign, magnitude])
            .chain([ones])
            .collect()
    };
    match dtype {
        Dtype::Bool => vec![1, 0, 0, 1, 1, 1, 0],
        _ if bits == 8 => (0..256).map(|pattern| (pattern * 77 + 128) % 256).collect(),
        Dtype::Float16 => float(10),
        Dtype::Bfloat16 => float(7),
        Dtype::Float32 => float(23),
        Dtype::Float64 => float(52),
        Dtype::Complex64 => {
            let parts = special_patterns(Dtype::Float32);
            parts
                .iter()
                .zip(parts.iter().rev())
                .map(|(real, imaginary)| real | imaginary << 32)
                .collect()
        }
        _ => {
            let inexact = [8, 11, 24, 31, 32, 53]
                .into_iter()
                .filter(|&power| power < bits - 1)
                .map(|power| (1u64 << power) + 1);
            [sign, 0, 1, ones, sign - 1, sign + 1]
                .into_iter()
                .chain(inexact.flat_map(|n| [n, n.wrapping_neg() & ones]))
                .collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn position_values_are_distinct_finite_and_neither_zero_nor_poison() {
        for &dtype in Dtype::UNPACKED
            .iter()
            .filter(|&&dtype| dtype != Dtype::Bool)
        {
            let count = if dtype.width() == 1 { 244 } else { 60_000 };
            let values: HashSet<u64> = (1..=count)
                .map(|n| position_bits(dtype, n % count + u64::from(dtype.width() > 2), 7))
                .collect();
            assert_eq!(values.len() as u64, count, "{dtype}");
            let poison = Dtype::bits(&[POISON; 8][..dtype.width()]);
            assert!(
                values
                    .iter()
                    .all(|&bits| bits != 0 && bits != poison && dtype.number(bits).is_finite()),
                "{dtype}"
            );
        }
    }

    #[test]
    fn narrow_values_do_not_repeat_with_their_period() {
        let round = |first: u64| {
            (first..first + 244)
                .map(|n| position_bits(Dtype::Uint8, n, 7))
                .collect::<Vec<_>>()
        };
        assert!(
            round(0)
                .iter()
                .zip(round(244))
                .filter(|(a, b)| *a == b)
                .count()
                < 20
        );
    }
}
