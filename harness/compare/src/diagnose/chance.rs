//! How unlikely a match is to be an accident.

use std::collections::HashMap;

use reshardcheck_core::Dtype;

/// A match must be this many bits less likely than chance before it is named.
const TELLING_BITS: f64 = 10.0;
/// A match of this many bits stands by itself, however many other elements go unexplained.
const CERTAIN_BITS: f64 = 96.0;

#[derive(Clone, Copy)]
pub(super) struct Chance {
    /// What it says that one element equals another: -log2 of the chance of that.
    bits: f64,
}

impl Chance {
    /// Judged by how often the values of a sample repeat. Masks and narrow dtypes repeat a lot.
    pub(super) fn of(dtype: Dtype, sample: &[u64]) -> Self {
        let mut counts = HashMap::new();
        let mut equal_pairs = 0.0;
        for value in sample {
            let count = counts.entry(value).or_insert(0.0);
            equal_pairs += *count;
            *count += 1.0;
        }
        let pairs = (sample.len() * sample.len().saturating_sub(1) / 2) as f64;
        let seen = if equal_pairs > 0.0 {
            (pairs / equal_pairs).log2()
        } else {
            f64::INFINITY
        };
        // A small sample shows no repeats. Floats use few of their exponents, and small integers few bits.
        let integers = sample.iter().filter_map(|&bits| dtype.integer(bits));
        let magnitude = integers.map(|value| (value.unsigned_abs() as f64 + 1.0).log2());
        let by_size = magnitude.reduce(f64::max).unwrap_or(f64::INFINITY);
        Self {
            bits: seen.min(by_size).min(6.0 * dtype.width() as f64),
        }
    }

    /// Whether it means something that so many elements matched in one of so many tries.
    pub(super) fn is_telling(self, elements: u64, tries: u64) -> bool {
        elements as f64 * self.bits >= (tries.max(1) as f64).log2() + TELLING_BITS
    }

    pub(super) fn is_certain(self, elements: u64) -> bool {
        elements as f64 * self.bits >= CERTAIN_BITS
    }
}
