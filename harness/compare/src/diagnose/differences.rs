//! Counts the elements in which two tensors differ, in one pass and in constant memory.

use std::collections::HashSet;
use std::fmt;

use reshardcheck_core::{Dtype, unravel};
use reshardcheck_support::SystemError;

use super::arithmetic::{ArithmeticMistake, mistakes_in};
use super::cause::Cause;
use super::elements::{add_to_hash, bit_patterns};
use super::fills::{FillValues, FilledElements, Filler};
use super::tensor_part::TensorPart;
use crate::TensorValues;

const MOST_EXAMPLES: usize = 3;
const FEWEST_DRIFTED_ELEMENTS: u64 = 1 << 18;
/// A sample of this many values is enough to see how often values repeat.
pub(super) const SAMPLE_LEN: usize = 512;

/// A summary of how two tensors of one dtype and shape differ.
#[derive(Clone, Debug)]
pub struct ElementDifferences {
    pub compared: u64,
    pub wrong: u64,
    /// The first few wrong elements.
    pub examples: Vec<WrongElement>,
    /// The largest difference between two finite values.
    pub largest: Option<f64>,
    /// The wrong elements that hold each [`Filler`], indexed by it.
    fills: [FilledElements; 3],
    /// The first wrong values that are not fills.
    pub(super) sample: Vec<u64>,
    /// The summed distances of the sampled values from the expected ones. `spread_sum` sums the
    /// distances from each sampled value to the next.
    error_sum: f64,
    spread_sum: f64,
    /// The mistakes in arithmetic that explain every element so far.
    possible_mistakes: Vec<&'static ArithmeticMistake>,
    /// The summed hashes of the expected values minus those of the actual values. It is zero if the
    /// values were only reordered.
    imbalance: u64,
}

#[derive(Clone, Debug)]
pub struct WrongElement {
    pub index: Vec<u64>,
    dtype: Dtype,
    expected: u64,
    actual: u64,
}

impl ElementDifferences {
    pub fn of(expected: &TensorValues, actual: &TensorValues) -> Result<Self, SystemError> {
        Self::with_padding(expected, actual, &HashSet::new())
    }

    /// Compares two tensors. `padding` holds the values that occur in the source's padding.
    pub fn with_padding(
        expected: &TensorValues,
        actual: &TensorValues,
        padding: &HashSet<u64>,
    ) -> Result<Self, SystemError> {
        let fills = FillValues {
            dtype: expected.dtype(),
            padding,
        };
        let width = fills.dtype.width();
        let mut differences = Self {
            compared: expected.elements(),
            wrong: 0,
            examples: Vec::new(),
            largest: None,
            fills: Default::default(),
            sample: Vec::new(),
            possible_mistakes: mistakes_in(fills.dtype).iter().collect(),
            imbalance: 0,
            error_sum: 0.0,
            spread_sum: 0.0,
        };
        expected.scan_with(actual, |first, right, got| {
            // Right elements rule out a mistake that would have changed them. A few are enough.
            let len = if right == got {
                right.len().min(64)
            } else {
                right.len()
            };
            let right = bit_patterns(&right[..len], width);
            let got = bit_patterns(&got[..len], width);
            differences.add(first, &right, &got, expected.shape(), fills);
        })?;
        Ok(differences)
    }

    fn add(
        &mut self,
        first: u64,
        expected: &[u64],
        actual: &[u64],
        shape: &[u64],
        fills: FillValues,
    ) {
        let dtype = fills.dtype;
        let pairs = || expected.iter().copied().zip(actual.iter().copied());
        self.possible_mistakes
            .retain(|mistake| pairs().all(|(from, to)| (mistake.explains)(dtype, from, to)));
        for (position, (expected, actual)) in (first..).zip(pairs()) {
            if expected == actual {
                continue;
            }
            self.wrong += 1;
            self.imbalance = self
                .imbalance
                .wrapping_add(add_to_hash(0, expected))
                .wrapping_sub(add_to_hash(0, actual));
            match fills.fill_of(actual) {
                Some(fill) => self.fills[fill as usize].add(position, shape),
                None if self.sample.len() < SAMPLE_LEN => {
                    self.add_to_sample(dtype, expected, actual)
                }
                None => {}
            }
            if self.examples.len() < MOST_EXAMPLES {
                let index = unravel(position, shape);
                self.examples.push(WrongElement {
                    index,
                    dtype,
                    expected,
                    actual,
                });
            }
            let distance = distance(dtype, expected, actual);
            if distance.is_finite() && self.largest.is_none_or(|largest| distance > largest) {
                self.largest = Some(distance);
            }
        }
    }

    fn add_to_sample(&mut self, dtype: Dtype, expected: u64, actual: u64) {
        if let Some(&last) = self.sample.last() {
            self.error_sum += distance(dtype, expected, actual);
            self.spread_sum += distance(dtype, last, actual);
        }
        self.sample.push(actual);
    }

    /// Returns whether very many values are each a little off, as after more training. Such values
    /// were not moved, so a search for their origin is pointless.
    pub(super) fn has_drifted(&self) -> bool {
        self.wrong > FEWEST_DRIFTED_ELEMENTS
            && !self.is_permutation()
            && self.filled() < self.wrong / 100
            && 4.0 * self.error_sum < self.spread_sum
    }

    /// Adds `offset` to the indices of the examples, for when only a region at `offset` was
    /// compared.
    pub fn shifted(mut self, offset: &[u64]) -> Self {
        for example in &mut self.examples {
            for (index, start) in example.index.iter_mut().zip(offset) {
                *index += start;
            }
        }
        self
    }

    /// Returns the first mistake in arithmetic that explains every element, if there is one.
    pub(super) fn mistake(&self) -> Option<&'static ArithmeticMistake> {
        let width = self.examples.first()?.dtype.width() as u64;
        let is_all_zeros = self.fills[Filler::Zero as usize].count == self.wrong;
        // A single wrong byte can fit a mistake by chance.
        let is_one_byte = self.wrong * width == 1;
        // A few small integers can also fit by chance.
        let are_small = self.sample.iter().all(|&bits| bits < 16) && self.wrong < 8;
        let is_significant = !is_all_zeros && !is_one_byte && !are_small;
        let mut possible_mistakes = self.possible_mistakes.iter().copied();
        possible_mistakes.find(|mistake| is_significant || mistake.shows_as_zeros)
    }

    /// Returns whether the wrong elements hold each other's values.
    pub(super) fn is_permutation(&self) -> bool {
        self.imbalance == 0
    }

    pub(super) fn filled(&self) -> u64 {
        self.fills.iter().map(|filled| filled.count).sum()
    }

    /// Returns a cause for each kind of fill. Unless `trusts_few` is set, a fill must be too dense
    /// or too unusual to be an accident.
    pub(super) fn fill_causes(&self, actual: &TensorValues, trusts_few: bool) -> Vec<Cause> {
        let mut causes = Vec::new();
        for (fill, filled) in Filler::ALL.into_iter().zip(&self.fills) {
            let Some(region) = filled.region(actual.shape()) else {
                continue;
            };
            let bytes = filled.count * actual.dtype().width() as u64;
            let is_solid = 10 * filled.count >= 9 * region.elements();
            let is_rare_value = fill != Filler::Zero && actual.dtype().width() >= 4;
            let is_stray = !is_solid && 8 * filled.count < self.wrong;
            if is_solid && bytes >= 16 || is_rare_value || trusts_few && !is_stray {
                causes.push(Cause::Filled {
                    fill,
                    part: TensorPart::of_region(&region, actual.shape()),
                    count: Some(filled.count).filter(|&count| count < region.elements()),
                });
            }
        }
        causes
    }

    /// Returns a clause for each example. The first clause also says how many elements differ.
    pub fn clauses(&self) -> Vec<String> {
        let mut clauses: Vec<String> = self.examples.iter().map(ToString::to_string).collect();
        if let Some(first) = clauses.first_mut() {
            *first = format!(
                "{} of {} elements differ: {first}",
                self.wrong, self.compared
            );
        }
        clauses
    }
}

impl fmt::Display for WrongElement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let expected = self.dtype.show(self.expected);
        let actual = self.dtype.show(self.actual);
        write!(
            formatter,
            "at {:?} expected {expected}, got {actual}",
            self.index
        )
    }
}

fn distance(dtype: Dtype, from: u64, to: u64) -> f64 {
    let single = |bits: u64| f64::from(f32::from_bits(bits as u32));
    match dtype {
        Dtype::Float32 => (single(from) - single(to)).abs(),
        Dtype::Bfloat16 => (single(from << 16) - single(to << 16)).abs(),
        Dtype::Complex64 => {
            (single(from) - single(to)).hypot(single(from >> 32) - single(to >> 32))
        }
        _ => match dtype.integer(from).zip(dtype.integer(to)) {
            Some((from, to)) => from.abs_diff(to) as f64,
            None => (dtype.number(from) - dtype.number(to)).abs(),
        },
    }
}
