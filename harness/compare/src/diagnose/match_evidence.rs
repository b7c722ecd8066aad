//! Estimates how unlikely it is that elements match by accident.

use std::collections::HashMap;

use reshardcheck_core::Dtype;

/// A match is named only if the probability of an accident is at most 2 to the minus this.
const SIGNIFICANT_BITS: f64 = 10.0;
/// A match with this many bits of evidence is named however many other elements are unexplained.
const CERTAIN_BITS: f64 = 96.0;

/// The weight of evidence that equal elements give in one tensor.
#[derive(Clone, Copy)]
pub(super) struct MatchEvidence {
    /// The evidence that one matching element gives, as -log2 of the probability of an accident.
    bits: f64,
}

impl MatchEvidence {
    /// Estimates the evidence from how often the values in `sample` repeat. Masks and narrow dtypes
    /// repeat a lot.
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
        // A small sample shows no repeats, so the estimate is capped: floats use few of their
        // exponents, and small integers use few bits.
        let integers = sample.iter().filter_map(|&bits| dtype.integer(bits));
        let magnitude = integers.map(|value| (value.unsigned_abs() as f64 + 1.0).log2());
        let by_size = magnitude.reduce(f64::max).unwrap_or(f64::INFINITY);
        Self {
            bits: seen.min(by_size).min(6.0 * dtype.width() as f64),
        }
    }

    /// Returns whether a match of `elements` elements, found in one of `tries` attempts, is
    /// unlikely to be an accident.
    pub(super) fn is_significant(self, elements: u64, tries: u64) -> bool {
        elements as f64 * self.bits >= (tries.max(1) as f64).log2() + SIGNIFICANT_BITS
    }

    pub(super) fn is_certain(self, elements: u64) -> bool {
        elements as f64 * self.bits >= CERTAIN_BITS
    }
}
