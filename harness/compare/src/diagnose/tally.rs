//! Counts differing elements as they stream by, in constant memory.

use reshardcheck_format::{Dtype, unravel};

use super::arithmetic::MISTAKES;

const EXAMPLES: usize = 3;

#[derive(Clone, Debug)]
pub struct Tally {
    dtype: Dtype,
    pub compared: u64,
    pub wrong: u64,
    /// The first few: flat position, expected bits, actual bits.
    pub examples: Vec<(u64, u64, u64)>,
    /// The largest difference between two finite values.
    pub largest: Option<f64>,
    wrong_zeros: u64,
    /// Indices of the mistakes that explain every element so far.
    suspects: Vec<usize>,
}

impl Tally {
    pub fn new(dtype: Dtype) -> Self {
        Self {
            dtype,
            compared: 0,
            wrong: 0,
            examples: Vec::new(),
            largest: None,
            wrong_zeros: 0,
            suspects: (0..MISTAKES.len()).collect(),
        }
    }

    /// Takes a run of elements that starts at flat `position`.
    pub fn add(&mut self, position: u64, expected: &[u8], actual: &[u8]) {
        let (dtype, width) = (self.dtype, self.dtype.width());
        self.compared += (expected.len() / width) as u64;
        let pairs = expected
            .chunks_exact(width)
            .zip(actual.chunks_exact(width))
            .map(|(a, b)| (Dtype::bits(a), Dtype::bits(b)));
        if expected == actual {
            // A right element speaks against a mistake that would have changed it. One a run is asked.
            pairs.take(1).for_each(|(from, to)| {
                self.suspects
                    .retain(|&at| (MISTAKES[at].explains)(dtype, from, to))
            });
            return;
        }
        for (position, (from, to)) in (position..).zip(pairs) {
            self.suspects
                .retain(|&at| (MISTAKES[at].explains)(dtype, from, to));
            if from == to {
                continue;
            }
            self.wrong += 1;
            self.wrong_zeros += u64::from(to == 0);
            if self.examples.len() < EXAMPLES {
                self.examples.push((position, from, to));
            }
            let distance = distance(dtype, from, to);
            if distance.is_finite() && self.largest.is_none_or(|largest| distance > largest) {
                self.largest = Some(distance);
            }
        }
    }

    /// How many differ, and the first of them.
    pub fn describe(&self, shape: &[u64]) -> String {
        let example = |&(position, expected, actual): &(u64, u64, u64)| {
            format!(
                "at {:?} expected {}, got {}",
                unravel(position, shape),
                self.dtype.show(expected),
                self.dtype.show(actual)
            )
        };
        let examples: Vec<String> = self.examples.iter().map(example).collect();
        format!(
            "{} of {} elements differ: {}",
            self.wrong,
            self.compared,
            examples.join("; ")
        )
    }

    /// The one mistake in arithmetic that explains every element, if there is one.
    pub(super) fn mistake(&self) -> Option<&'static str> {
        // Small values round to zero, so zeros alone show no rounding; and one byte can match by chance.
        let is_telling = |cause: &str| {
            cause.contains("zero")
                || self.wrong_zeros < self.wrong && self.wrong * self.dtype.width() as u64 > 1
        };
        self.suspects
            .iter()
            .map(|&at| MISTAKES[at].cause)
            .find(|cause| self.wrong > 0 && is_telling(cause))
    }

    /// What can be said without the tensor at hand.
    pub fn causes(&self) -> Vec<String> {
        let zeros = (self.wrong > 0 && self.wrong_zeros == self.wrong && self.dtype != Dtype::Bool)
            .then_some("the wrong elements are left as zeros");
        self.mistake()
            .or(zeros)
            .map(str::to_owned)
            .into_iter()
            .collect()
    }
}

fn distance(dtype: Dtype, from: u64, to: u64) -> f64 {
    match (dtype.integer(from), dtype.integer(to)) {
        (Some(from), Some(to)) => from.abs_diff(to) as f64,
        _ if dtype == Dtype::Complex64 => distance(
            Dtype::Float32,
            from & 0xffff_ffff,
            to & 0xffff_ffff,
        )
        .hypot(distance(Dtype::Float32, from >> 32, to >> 32)),
        _ => (dtype.number(from) - dtype.number(to)).abs(),
    }
}
