//! Checks every value and every scale of a quantised tensor against the original.

use std::ops::Range;

use rayon::prelude::*;
use reshardcheck_core::unravel;
use reshardcheck_support::SystemError;

use super::codes::{BlockScale, CodeSpacing, to_floats};
use super::tensor::{DecodedRows, QuantisedTensor};
use crate::read::geometry::split_range;
use crate::{ProgressCallback, TensorValues};

/// A scale may be this many times wider than its block needs. Rounding a scale up to a power of two
/// can double it, and some hardware uses only 240 of FP8's range of 448, which together gives 3.73.
const WIDEST_SCALE: f32 = 3.75;
/// A block whose values are all below this may have any scale, since quantisers replace a scale
/// that underflows with an arbitrary one. Its decoded values must then be about as small.
const NEGLIGIBLE: f32 = 1.0 / 65536.0;
/// The relative error of a float32 original that was cast to bfloat16 before it was quantised.
const CAST_ERROR: f32 = 1.0 / 256.0;
/// One thread checks about this many values at a time.
const TASK_VALUES: u64 = 1 << 22;

/// A summary of how a quantised tensor departs from its original.
#[derive(Clone, Debug, Default)]
pub struct QuantisedDifferences {
    pub compared: u64,
    /// The number of values that are more than one step from the original.
    pub wrong: u64,
    pub first_wrong: Option<WrongValue>,
    /// The largest finite difference among the wrong values.
    pub largest: Option<f32>,
    blocks: u64,
    wide_scales: WideScales,
    /// The scales that are excused because their blocks are tiny.
    excused_scales: WideScales,
    largest_original: f32,
}

#[derive(Clone, Debug)]
pub struct WrongValue {
    /// The value's index in the original.
    pub index: Vec<u64>,
    expected: f32,
    actual: f32,
    allowed: f32,
}

/// The blocks whose scales are too wide.
#[derive(Clone, Copy, Debug, Default)]
struct WideScales {
    count: u64,
    /// The most times that a scale is wider than its block needs.
    widest: f32,
}

impl WideScales {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.widest = self.widest.max(other.widest);
    }
}

impl QuantisedDifferences {
    pub fn is_empty(&self) -> bool {
        self.wrong == 0 && self.wide_scales.count == 0
    }

    /// Returns one clause about the wrong values and one about the wide scales, where there are any.
    pub fn clauses(&self) -> Vec<String> {
        let mut clauses = Vec::new();
        if let Some(WrongValue {
            index,
            expected,
            actual,
            allowed,
        }) = &self.first_wrong
        {
            clauses.push(format!(
                "{} of {} values are more than one step off: at {index:?} expected {expected:?}, \
                 got {actual:?}, where {allowed:.2e} is allowed",
                self.wrong, self.compared
            ));
        }
        if self.wide_scales.count > 0 {
            clauses.push(format!(
                "{} of {} scales are far wider than their blocks need, by up to {:.1} times",
                self.wide_scales.count, self.blocks, self.wide_scales.widest
            ));
        }
        clauses
    }

    /// Adds the differences in a later part of the tensor.
    fn add(&mut self, later: Self) {
        self.compared += later.compared;
        self.wrong += later.wrong;
        self.first_wrong = self.first_wrong.take().or(later.first_wrong);
        self.largest = self
            .largest
            .into_iter()
            .chain(later.largest)
            .reduce(f32::max);
        self.blocks += later.blocks;
        self.wide_scales.add(later.wide_scales);
        self.excused_scales.add(later.excused_scales);
        self.largest_original = self.largest_original.max(later.largest_original);
    }

    /// Judges the scale of a block whose largest original magnitude is `needed`.
    fn add_block(&mut self, scale: BlockScale, needed: f32, spacing: CodeSpacing) {
        self.blocks += 1;
        self.largest_original = self.largest_original.max(needed);
        let range = (scale.factor.abs() - scale.factor_error) * spacing.largest;
        if needed > 0.0 && range > WIDEST_SCALE * needed {
            let wide = WideScales {
                count: 1,
                widest: range / needed,
            };
            // The least range may have been rounded up to a power of two.
            if needed < NEGLIGIBLE || range <= 2.0 * spacing.least_range {
                self.excused_scales.add(wide);
            } else {
                self.wide_scales.add(wide);
            }
        }
    }
}

/// The rule for how far the values of one block may be from the original.
#[derive(Clone, Copy)]
struct Tolerance {
    spacing: CodeSpacing,
    scale: BlockScale,
    /// The error in the scale's factor, from storing it and from any cast of the original.
    factor_error: f32,
}

impl Tolerance {
    #[inline]
    fn value_of(self, code: f32) -> f32 {
        code * self.scale.factor + self.scale.offset
    }

    #[inline]
    fn allowed_at(self, code: f32) -> f32 {
        let step = self.spacing.step_at(code);
        step * self.scale.factor.abs()
            + (code.abs() + step) * self.factor_error
            + self.scale.offset_error
    }

    /// Returns whether all `codes` are close to `originals`, and the largest original magnitude.
    /// The loop has no branch, so that it compiles to vector instructions.
    fn scan(self, originals: &[f32], codes: &[f32]) -> (bool, f32) {
        let mut are_close =
            u32::from(self.scale.factor.is_finite() && self.scale.offset.is_finite());
        let mut largest_bits = 0i32;
        for (&original, &code) in originals.iter().zip(codes) {
            let excess = (original - self.value_of(code)).abs() - self.allowed_at(code);
            are_close &= u32::from(excess <= 0.0);
            largest_bits = largest_bits.max(original.abs().to_bits() as i32);
        }
        (are_close == 1, f32::from_bits(largest_bits as u32))
    }
}

/// The comparison of one quantised tensor with one original.
pub(super) struct Comparison<'s, 'a> {
    quantised: &'s QuantisedTensor<'a>,
    /// The original, with its axes in the quantised tensor's order.
    original: TensorValues<'a>,
    /// Returns the original's row that a row is compared with. Only a diagnosis sets it.
    pub(super) original_row: Option<&'s (dyn Fn(u64) -> u64 + Sync)>,
}

impl<'a> QuantisedTensor<'a> {
    /// Compares this tensor with `original`, which must have a float dtype and
    /// [`Self::original_shape`]. `progress` counts the original's bytes.
    pub fn compare(
        &self,
        original: &TensorValues<'a>,
        progress: ProgressCallback,
    ) -> Result<QuantisedDifferences, SystemError> {
        Comparison::new(self, original).run(progress)
    }
}

impl<'s, 'a> Comparison<'s, 'a> {
    pub(super) fn new(quantised: &'s QuantisedTensor<'a>, original: &TensorValues<'a>) -> Self {
        Self {
            quantised,
            original: if quantised.is_transposed {
                original.transposed()
            } else {
                original.clone()
            },
            original_row: None,
        }
    }

    /// Returns whether nothing differs. The first rows nearly always settle that something does.
    pub(super) fn finds_nothing(&self) -> Result<bool, SystemError> {
        let [_, rows, _] = self.quantised.stack_shape();
        Ok(
            self.check_rows(0, 0..rows.min(3), &|_| ())?.wrong == 0
                && self.run(&|_| ())?.is_empty(),
        )
    }

    fn run(&self, progress: ProgressCallback) -> Result<QuantisedDifferences, SystemError> {
        let mut all = QuantisedDifferences::default();
        if self.original.elements() == 0 {
            return Ok(all);
        }
        let [matrices, rows, columns] = self.quantised.stack_shape();
        let task_rows = TASK_VALUES
            .div_ceil(columns)
            .next_multiple_of(self.quantised.block[0].min(rows));
        let tasks = (0..matrices)
            .flat_map(|matrix| split_range(0..rows, task_rows).map(move |rows| (matrix, rows)));
        let parts = Vec::from_iter(tasks)
            .into_par_iter()
            .map(|(matrix, rows)| self.check_rows(matrix, rows, progress));
        for part in parts.collect::<Result<Vec<_>, _>>()? {
            all.add(part);
        }
        // If the whole tensor is tiny, then tiny blocks are all that it has, and none is excused.
        if all.largest_original < NEGLIGIBLE {
            all.wide_scales.add(all.excused_scales);
        }
        Ok(all)
    }

    /// Checks `rows` of one matrix, which must start at the edge of a block.
    fn check_rows(
        &self,
        matrix: u64,
        rows: Range<u64>,
        progress: ProgressCallback,
    ) -> Result<QuantisedDifferences, SystemError> {
        let QuantisedTensor { block, spacing, .. } = *self.quantised;
        let [_, height, columns] = self.quantised.stack_shape();
        let across = self.quantised.grid()[1] as usize;
        let cast_error = if self.original.dtype().width() > 2 {
            CAST_ERROR
        } else {
            0.0
        };

        let mut found = QuantisedDifferences::default();
        let mut decoded = DecodedRows::default();
        let (mut bytes, mut originals) = (Vec::new(), Vec::new());
        let mut largest_in_block = vec![0f32; across];
        for band in split_range(rows, (self.original.block_len() / 4).div_ceil(columns)) {
            self.quantised.decode(matrix, band.clone(), &mut decoded)?;
            self.read_original(matrix, band.clone(), &mut bytes)?;
            to_floats(self.original.dtype(), &bytes, &mut originals);

            let pairs = originals
                .chunks(columns as usize)
                .zip(decoded.codes.chunks(columns as usize));
            for (row, (originals, codes)) in band.clone().zip(pairs) {
                let scales = &decoded.scales
                    [(row / block[0] - band.start / block[0]) as usize * across..][..across];
                let ends_blocks = (row + 1).is_multiple_of(block[0]) || row + 1 == height;
                let parts = originals
                    .chunks(block[1] as usize)
                    .zip(codes.chunks(block[1] as usize));
                for (at, (originals, codes)) in parts.enumerate() {
                    let scale = scales[at];
                    let factor_error = scale.factor_error + scale.factor.abs() * cast_error;
                    let tolerance = Tolerance {
                        spacing,
                        scale,
                        factor_error,
                    };
                    let (are_close, largest) = tolerance.scan(originals, codes);
                    if !are_close || largest < NEGLIGIBLE {
                        let first = (matrix * height + row) * columns + at as u64 * block[1];
                        self.record_wrong_values(
                            &mut found, first, originals, codes, tolerance, largest,
                        );
                    }
                    largest_in_block[at] = largest_in_block[at].max(largest);
                    if ends_blocks {
                        found.add_block(scale, std::mem::take(&mut largest_in_block[at]), spacing);
                    }
                }
            }
            found.compared += originals.len() as u64;
            progress(bytes.len() as u64);
        }
        Ok(found)
    }

    fn read_original(
        &self,
        matrix: u64,
        rows: Range<u64>,
        out: &mut Vec<u8>,
    ) -> Result<(), SystemError> {
        let [_, height, columns] = self.quantised.stack_shape();
        let start_of = |row: u64| (matrix * height + row) * columns;
        let Some(original_row) = self.original_row else {
            return self
                .original
                .read(start_of(rows.start)..start_of(rows.end), out);
        };
        out.clear();
        for row in rows.map(original_row) {
            out.extend(self.original.to_vec(start_of(row)..start_of(row + 1))?);
        }
        Ok(())
    }

    /// Records the wrong values in one row of a block, which starts at the flat position `first`.
    fn record_wrong_values(
        &self,
        found: &mut QuantisedDifferences,
        first: u64,
        originals: &[f32],
        codes: &[f32],
        tolerance: Tolerance,
        largest: f32,
    ) {
        let most_allowed = if largest < NEGLIGIBLE {
            2.0 * NEGLIGIBLE
        } else {
            f32::MAX
        };
        for (position, (&expected, &code)) in (first..).zip(originals.iter().zip(codes)) {
            let actual = tolerance.value_of(code);
            let allowed = tolerance.allowed_at(code).min(most_allowed);
            let difference = (expected - actual).abs();
            if difference <= allowed || expected == actual || expected.is_nan() && actual.is_nan() {
                continue;
            }
            found.wrong += 1;
            if difference.is_finite() && found.largest.is_none_or(|largest| difference > largest) {
                found.largest = Some(difference);
            }
            found.first_wrong.get_or_insert_with(|| WrongValue {
                index: self
                    .quantised
                    .in_original_order(unravel(position, &self.quantised.shape)),
                expected,
                actual,
                allowed,
            });
        }
    }
}
