//! Counts differing elements as they stream by, in constant memory.

use std::collections::HashSet;
use std::fmt;

use reshardcheck_core::{Dtype, unravel};
use reshardcheck_support::SystemError;

use super::arithmetic::{Mistake, mistakes_in};
use super::cause::Cause;
use super::elements::{mix, patterns};
use super::fills::{FillValues, FilledElements, Filler};
use super::spot::Spot;
use crate::TensorValues;

const EXAMPLES: usize = 3;
const MANY: u64 = 1 << 18;
/// Enough to see how often values repeat.
pub(super) const SAMPLE_LEN: usize = 512;

/// How two tensors of one dtype and shape differ.
#[derive(Clone, Debug)]
pub struct Tally {
    pub compared: u64,
    pub wrong: u64,
    /// The first few.
    pub examples: Vec<WrongElement>,
    /// The largest difference between two finite values.
    pub largest: Option<f64>,
    /// By [`Filler`].
    fills: [FilledElements; 3],
    /// The first wrong values that are no fill.
    pub(super) sample: Vec<u64>,
    /// Over the sample: the distances from the expected values, and from one value to the next.
    error_sum: f64,
    spread_sum: f64,
    /// The mistakes that explain every element so far.
    suspects: Vec<&'static Mistake>,
    /// The hashes of the expected values less those of the actual ones, which cancel in any order.
    imbalance: u64,
}

#[derive(Clone, Debug)]
pub struct WrongElement {
    pub index: Vec<u64>,
    dtype: Dtype,
    expected: u64,
    actual: u64,
}

impl Tally {
    pub fn of(expected: &TensorValues, actual: &TensorValues) -> Result<Self, SystemError> {
        Self::with_padding(expected, actual, &HashSet::new())
    }

    /// `padding` is the values that the source's padding holds.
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
        let mut tally = Self {
            compared: expected.elements(),
            wrong: 0,
            examples: Vec::new(),
            largest: None,
            fills: Default::default(),
            sample: Vec::new(),
            suspects: mistakes_in(fills.dtype).iter().collect(),
            imbalance: 0,
            error_sum: 0.0,
            spread_sum: 0.0,
        };
        expected.scan_with(actual, |first, right, got| {
            // Right elements speak against a mistake that would have changed them. A few are enough.
            let len = if right == got {
                right.len().min(64)
            } else {
                right.len()
            };
            let right = patterns(&right[..len], width);
            let got = patterns(&got[..len], width);
            tally.add(first, &right, &got, expected.shape(), fills);
        })?;
        Ok(tally)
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
        self.suspects
            .retain(|mistake| pairs().all(|(from, to)| (mistake.explains)(dtype, from, to)));
        for (position, (expected, actual)) in (first..).zip(pairs()) {
            if expected == actual {
                continue;
            }
            self.wrong += 1;
            self.imbalance = self
                .imbalance
                .wrapping_add(mix(0, expected))
                .wrapping_sub(mix(0, actual));
            match fills.fill_of(actual) {
                Some(fill) => self.fills[fill as usize].add(position, shape),
                None if self.sample.len() < SAMPLE_LEN => {
                    self.add_to_sample(dtype, expected, actual)
                }
                None => {}
            }
            if self.examples.len() < EXAMPLES {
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

    /// Whether very many values are each a little off, as after more training. Those came from nowhere else.
    pub(super) fn has_drifted(&self) -> bool {
        self.wrong > MANY
            && !self.is_permutation()
            && self.filled() < self.wrong / 100
            && 4.0 * self.error_sum < self.spread_sum
    }

    /// With the examples' indices in the tensor of which a region at `offset` was compared.
    pub fn shifted(mut self, offset: &[u64]) -> Self {
        for example in &mut self.examples {
            for (index, start) in example.index.iter_mut().zip(offset) {
                *index += start;
            }
        }
        self
    }

    /// The one mistake in arithmetic that explains every element, if there is one.
    pub(super) fn mistake(&self) -> Option<&'static Mistake> {
        let width = self.examples.first()?.dtype.width() as u64;
        let is_all_zeros = self.fills[Filler::Zero as usize].count == self.wrong;
        // One byte can match by chance.
        let is_one_byte = self.wrong * width == 1;
        // So can a few small integers.
        let are_small = self.sample.iter().all(|&bits| bits < 16) && self.wrong < 8;
        let is_telling = !is_all_zeros && !is_one_byte && !are_small;
        let mut suspects = self.suspects.iter().copied();
        suspects.find(|mistake| is_telling || mistake.shows_as_zeros)
    }

    /// Whether the wrong elements hold each other's values.
    pub(super) fn is_permutation(&self) -> bool {
        self.imbalance == 0
    }

    pub(super) fn filled(&self) -> u64 {
        self.fills.iter().map(|filled| filled.count).sum()
    }

    /// A cause for each fill. Unless `trusts_few`, only for one that is too solid to be an accident.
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
                    spot: Spot::of_region(&region, actual.shape()),
                    count: Some(filled.count).filter(|&count| count < region.elements()),
                });
            }
        }
        causes
    }

    /// How many differ, and then a clause for each of the first.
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
