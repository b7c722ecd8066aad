//! Checks, block by block, that a weight is its base plus an adapter's scaled product.

use std::ops::Range;

use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2};
use rayon::prelude::*;
use reshardcheck_compare::TensorValues;
use reshardcheck_compare::quantised::{power_of_two_below, to_floats};
use reshardcheck_core::Dtype;
use reshardcheck_support::SystemError;

use super::adapter::{Adapter, AdapterTensors};

/// A block has whole rows and about this many elements, so that its three copies fit in a core's cache.
const BLOCK_ELEMENTS: usize = 1 << 16;
/// A block has at least this many rows, since the product prepares its right factor again for each block.
const FEWEST_ROWS: usize = 16;

/// What an adapter adds to one weight: `scale` times the product of two thin matrices.
pub(crate) struct Update {
    /// This matrix is [rows, rank].
    left: Vec<f32>,
    /// This matrix is [rank, columns].
    right: Vec<f32>,
    rank: usize,
    /// The dtype in which the adapter is stored.
    dtype: Dtype,
    pub(super) scale: f64,
    pub(super) mistaken_scales: Vec<f64>,
}

/// The elements of a merged weight that are further from the right value than rounding can take them.
#[derive(Clone, Copy, Default)]
pub(super) struct Excess {
    pub(super) elements: u64,
    pub(super) largest: f32,
}

/// The same rows of the base, of the merged weight and of the unscaled product.
#[derive(Default)]
pub(super) struct Block {
    pub(super) base: Vec<f32>,
    pub(super) merged: Vec<f32>,
    pub(super) product: Vec<f32>,
    bytes: Vec<u8>,
}

/// How far rounding can take an element. Each field but the last is a factor of the magnitude that it names.
struct Tolerance {
    /// For the last rounding, to the merged dtype.
    of_result: f32,
    /// For a cast of the base before the merge.
    of_base: f32,
    /// For rounding the product, its scaled value, and that value's cast.
    of_update: f32,
    /// For the sum over the rank, and for a cast of the adapter before the merge. The magnitude is the product of
    /// the lengths of the element's row and column, which no sum of absolute terms exceeds.
    of_factors: f32,
    /// Below this magnitude, a dtype's numbers are evenly spaced.
    smallest_normal: f32,
}

/// The largest relative error of rounding to a dtype. Float64 gets that of float32, in which the check computes.
fn unit_roundoff(dtype: Dtype) -> f32 {
    match dtype {
        Dtype::Bfloat16 => 1.0 / 256.0,
        Dtype::Float16 => 1.0 / 2048.0,
        _ => f32::EPSILON / 2.0,
    }
}

impl Tolerance {
    fn new(base: Dtype, merged: Dtype, update: &Update) -> Self {
        let [single, result, adapter] = [Dtype::Float32, merged, update.dtype].map(unit_roundoff);
        let cast_from = |dtype| if dtype == merged { 0.0 } else { result };
        let has_float16 = [merged, update.dtype].contains(&Dtype::Float16);
        Self {
            of_result: result + 4.0 * single,
            of_base: cast_from(base),
            of_update: 3.0 * result.max(adapter),
            of_factors: 2.0 * cast_from(update.dtype) + 2.0 * (update.rank + 2) as f32 * single,
            smallest_normal: if has_float16 {
                half::f16::MIN_POSITIVE.to_f32()
            } else {
                f32::MIN_POSITIVE
            },
        }
    }
}

impl Update {
    /// Whether a merge can be checked in tensors of this dtype.
    pub(crate) fn supports(dtype: Dtype) -> bool {
        matches!(
            dtype,
            Dtype::Float64 | Dtype::Float32 | Dtype::Bfloat16 | Dtype::Float16
        )
    }

    /// The update of a module's weight. The adapter has been checked, so the module has both matrices.
    pub(crate) fn of_weight(
        adapter: &Adapter,
        module: &str,
        tensors: &AdapterTensors,
        is_transposed: bool,
    ) -> Result<Self, SystemError> {
        let [a, b] = [tensors.a, tensors.b].map(|matrix| matrix.expect("the adapter was checked"));
        let rank = a.shape()[0] as usize;
        let update = Self::new(
            adapter,
            module,
            all_floats(b)?,
            all_floats(a)?,
            rank,
            b.dtype(),
        );
        Ok(if is_transposed {
            update.transposed()
        } else {
            update
        })
    }

    /// The update of a module's bias, which is one column.
    pub(crate) fn of_bias(
        adapter: &Adapter,
        module: &str,
        bias: &TensorValues,
    ) -> Result<Self, SystemError> {
        Ok(Self::new(
            adapter,
            module,
            all_floats(bias)?,
            vec![1.0],
            1,
            bias.dtype(),
        ))
    }

    fn new(
        adapter: &Adapter,
        module: &str,
        left: Vec<f32>,
        right: Vec<f32>,
        rank: usize,
        dtype: Dtype,
    ) -> Self {
        let scale = adapter.config.scale_of(module);
        Self {
            left,
            right,
            rank,
            dtype,
            scale,
            mistaken_scales: adapter.config.mistaken_scales(module),
        }
    }

    pub(super) fn shape(&self) -> [usize; 2] {
        [self.left.len() / self.rank, self.right.len() / self.rank]
    }

    pub(super) fn transposed(&self) -> Self {
        let transpose = |matrix: &[f32], width: usize| -> Vec<f32> {
            (0..width)
                .flat_map(|column| matrix.iter().skip(column).step_by(width).copied())
                .collect()
        };
        Self {
            left: transpose(&self.right, self.shape()[1]),
            right: transpose(&self.left, self.rank),
            mistaken_scales: self.mistaken_scales.clone(),
            ..*self
        }
    }

    /// Calls `visit` with each block and its rows, in parallel, and returns the results in order.
    pub(super) fn map_blocks<T: Send>(
        &self,
        [base, merged]: [&TensorValues; 2],
        visit: impl Fn(&Block, Range<usize>) -> T + Sync,
    ) -> Result<Vec<T>, SystemError> {
        let [rows, columns] = self.shape();
        let height = (BLOCK_ELEMENTS / columns).max(FEWEST_ROWS);
        let read = |block: &mut Block, number: usize| {
            let rows = number * height..rows.min((number + 1) * height);
            let elements = (rows.start * columns) as u64..(rows.end * columns) as u64;
            for (tensor, numbers) in [(base, &mut block.base), (merged, &mut block.merged)] {
                tensor.read(elements.clone(), &mut block.bytes)?;
                to_floats(tensor.dtype(), &block.bytes, numbers);
            }
            self.multiply(&rows, &mut block.product);
            Ok(visit(block, rows))
        };
        (0..rows.div_ceil(height))
            .into_par_iter()
            .map_init(Block::default, read)
            .collect()
    }

    fn multiply(&self, rows: &Range<usize>, product: &mut Vec<f32>) {
        let columns = self.shape()[1];
        product.resize(rows.len() * columns, 0.0);
        let left = &self.left[rows.start * self.rank..rows.end * self.rank];
        let fits = "the shape is that of the slice";
        let left = ArrayView2::from_shape((rows.len(), self.rank), left).expect(fits);
        let right = ArrayView2::from_shape((self.rank, columns), &self.right).expect(fits);
        let mut product = ArrayViewMut2::from_shape((rows.len(), columns), product).expect(fits);
        general_mat_mul(1.0, &left, &right, 0.0, &mut product);
    }

    /// Compares `merged` with `base` plus `scale` times the product. The tolerance is widened by `slack`.
    pub(super) fn excess(
        &self,
        [base, merged]: [&TensorValues; 2],
        scale: f64,
        slack: f32,
    ) -> Result<Excess, SystemError> {
        let tolerance = Tolerance::new(base.dtype(), merged.dtype(), self);
        let columns = self.shape()[1];
        let floor = tolerance.smallest_normal;
        let length = |numbers: &mut dyn Iterator<Item = &f32>| {
            numbers
                .map(|it| (it.abs() + floor).powi(2))
                .sum::<f32>()
                .sqrt()
        };
        let column_length = |column| length(&mut self.right.iter().skip(column).step_by(columns));
        let column_lengths: Vec<f32> = (0..columns).map(column_length).collect();
        let scale = scale as f32;
        let blocks = self.map_blocks([base, merged], |block, rows| {
            let mut excess = Excess::default();
            for (start, row) in (0..).step_by(columns).zip(rows) {
                let row_length = length(&mut self.left[row * self.rank..][..self.rank].iter());
                let of_column = tolerance.of_factors * scale.abs() * row_length;
                let [base, merged, product] = [&block.base, &block.merged, &block.product]
                    .map(|it| &it[start..start + columns]);
                let errors = base
                    .iter()
                    .zip(merged)
                    .zip(product)
                    .zip(&column_lengths)
                    .map(|(((base, merged), product), length)| {
                        let update = scale * product;
                        let expected = base + update;
                        let earlier = tolerance.of_base * (base.abs() + floor)
                            + tolerance.of_update * (update.abs() + floor * (1.0 + scale.abs()))
                            + of_column * length;
                        let allowed = earlier
                            + tolerance.of_result
                                * power_of_two_below(expected.abs() + earlier + floor);
                        let error = (merged - expected).abs();
                        (error, error <= slack * allowed)
                    });
                // Counting alone has no branch, so right rows go at full speed.
                let wrong: u32 = errors
                    .clone()
                    .map(|(_, is_right)| u32::from(!is_right))
                    .sum();
                if wrong > 0 {
                    excess.elements += u64::from(wrong);
                    excess.largest =
                        errors.fold(excess.largest, |largest, (error, _)| largest.max(error));
                }
            }
            excess
        })?;
        Ok(Excess {
            elements: blocks.iter().map(|block| block.elements).sum(),
            largest: blocks.iter().map(|block| block.largest).fold(0.0, f32::max),
        })
    }
}

fn all_floats(tensor: &TensorValues) -> Result<Vec<f32>, SystemError> {
    let mut numbers = Vec::new();
    to_floats(
        tensor.dtype(),
        &tensor.to_vec(0..tensor.elements())?,
        &mut numbers,
    );
    Ok(numbers)
}
