//! Says why a weight is not its base with an adapter merged in, where the numbers show it.

use std::fmt;

use reshardcheck_compare::{TensorPair, TensorValues};
use reshardcheck_support::SystemError;

use super::merge::{Excess, Update};

/// A scale that a known mistake gives is tried if it is within this share of the scale that fits best.
const NEAR: f64 = 0.25;
/// A wrong merge may have rounded twice as often as a right one.
const SLACK: f32 = 2.0;

/// How a weight departs from its base with the adapter merged in.
pub(crate) struct MergeFault {
    excess: Excess,
    elements: u64,
    pub(crate) cause: Option<MergeCause>,
}

pub(crate) enum MergeCause {
    NotMerged,
    Scale { found: f64, expected: f64 },
    Transposed,
}

impl Update {
    /// `None` if the second tensor is the first plus this update, as far as rounding allows.
    pub(crate) fn fault_in(
        &self,
        tensors: [&TensorValues; 2],
    ) -> Result<Option<MergeFault>, SystemError> {
        let excess = self.excess(tensors, self.scale, 1.0)?;
        if excess.elements == 0 {
            return Ok(None);
        }
        Ok(Some(MergeFault {
            excess,
            elements: tensors[1].elements(),
            cause: self.cause_in(tensors)?,
        }))
    }

    fn cause_in(&self, tensors: [&TensorValues; 2]) -> Result<Option<MergeCause>, SystemError> {
        if let Some(pair) = TensorPair::in_one_dtype(tensors[0], tensors[1])
            && pair.is_equal(&|_| ())?
        {
            return Ok(Some(MergeCause::NotMerged));
        }
        let fitted = self.best_scale(tensors)?;
        let mut scales = vec![2.0 * self.scale, -self.scale];
        scales.extend(&self.mistaken_scales);
        scales.retain(|scale| (scale - fitted).abs() <= NEAR * fitted.abs());
        scales.sort_by(|a, b| (a - fitted).abs().total_cmp(&(b - fitted).abs()));
        scales.dedup();
        scales.push(fitted);
        // A few wrong elements leave the best scale next to the right one, and that explains nothing.
        scales.retain(|scale| (scale - self.scale).abs() > 0.02 * self.scale.abs());
        for found in scales {
            if self.excess(tensors, found, SLACK)?.elements == 0 {
                return Ok(Some(MergeCause::Scale {
                    found,
                    expected: self.scale,
                }));
            }
        }
        let [rows, columns] = self.shape();
        let is_transposed =
            rows == columns && self.transposed().excess(tensors, self.scale, 1.0)?.elements == 0;
        Ok(is_transposed.then_some(MergeCause::Transposed))
    }

    /// The scale with which the product comes closest to the change, by least squares.
    fn best_scale(&self, tensors: [&TensorValues; 2]) -> Result<f64, SystemError> {
        let sums = self.map_blocks(tensors, |block, _| {
            let elements = block.merged.iter().zip(&block.base).zip(&block.product);
            elements.fold([0.0; 2], |[along, squares], ((merged, base), &product)| {
                let product = f64::from(product);
                [
                    along + f64::from(merged - base) * product,
                    squares + product * product,
                ]
            })
        })?;
        let [along, squares] = [0, 1].map(|sum| sums.iter().map(|block| block[sum]).sum::<f64>());
        Ok(along / squares)
    }
}

impl fmt::Display for MergeFault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            excess, elements, ..
        } = self;
        write!(
            formatter,
            "{} of {elements} elements are not the base's plus the adapter's; the largest difference is {:?}",
            excess.elements, excess.largest
        )
    }
}

impl fmt::Display for MergeCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotMerged => formatter.write_str("not merged: it holds the base's values"),
            Self::Transposed => formatter.write_str("the adapter's product was added transposed"),
            Self::Scale { found, expected } => {
                let start = if found == 2.0 * expected {
                    "merged twice, or with"
                } else {
                    "merged with"
                };
                write!(
                    formatter,
                    "{start} scale {} where the config says {}",
                    short(found),
                    short(expected)
                )
            }
        }
    }
}

/// Rounds to four significant digits.
fn short(number: f64) -> f64 {
    format!("{number:.3e}").parse().unwrap_or(number)
}
