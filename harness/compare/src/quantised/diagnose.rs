//! Explains a quantised tensor that does not match its original. A mistake is named only if
//! undoing it makes every value right, or if the stored bytes show it.

use reshardcheck_support::SystemError;

use super::check::Comparison;
use super::ggml_blocks::{BlockType, NibbleOrder};
use super::tensor::{Encoding, QuantisedTensor};
use crate::TensorValues;
use crate::diagnose::{Cause, QuantisationMistake};

/// Rows are searched for the other rotary order in heads of up to this size.
const LARGEST_HEAD: u64 = 512;
/// Scales are compared with another tensor's up to this many of them.
const MOST_COMPARED_SCALES: u64 = 1 << 20;

/// Another quantised tensor of the same model, with which a wrong one may have been confused.
#[derive(Clone, Copy)]
pub struct Neighbour<'s, 'a> {
    pub quantised: &'s QuantisedTensor<'a>,
    pub original: &'s TensorValues<'a>,
    /// Whether it matches its own original.
    pub is_right: bool,
}

/// Returns the cause of the differences between `quantised` and `original`, if one can be shown.
/// `neighbours` are tried in order.
pub fn explain<'a>(
    quantised: &QuantisedTensor<'a>,
    original: &TensorValues<'a>,
    neighbours: &[Neighbour<'_, 'a>],
) -> Result<Option<Cause>, SystemError> {
    let matches = |tensor: &QuantisedTensor<'a>, original: &TensorValues<'a>| {
        Comparison::new(tensor, original).finds_nothing()
    };
    for (mistake, corrected) in corrections(quantised) {
        if matches(&corrected, original)? {
            return Ok(Some(Cause::Quantisation(mistake)));
        }
    }
    if let Some(head) = rotary_head(quantised, original)? {
        return Ok(Some(Cause::Quantisation(QuantisationMistake::RotaryOrder(
            head,
        ))));
    }
    if matches!(original.shape(), [.., rows, columns] if rows == columns)
        && matches(quantised, &original.transposed())?
    {
        return Ok(Some(Cause::Transposed));
    }

    for other in neighbours {
        let name = || other.original.name().to_owned();
        if other.original.shape() == original.shape() && matches(quantised, other.original)? {
            return Ok(Some(Cause::Twin(name())));
        }
        let Some((ours, theirs)) = quantised
            .scales
            .as_ref()
            .zip(other.quantised.scales.as_ref())
        else {
            continue;
        };
        if other.is_right && starts_with(theirs, ours)? {
            return Ok(Some(Cause::Quantisation(
                QuantisationMistake::ScalesCopiedFrom(name()),
            )));
        }
        if !other.is_right && ours.shape() == theirs.shape() {
            let mut corrected = quantised.clone();
            corrected.scales = Some(theirs.clone());
            if matches(&corrected, original)? {
                return Ok(Some(Cause::Quantisation(
                    QuantisationMistake::ScalesStoredWith(name()),
                )));
            }
        }
    }
    Ok(None)
}

impl QuantisedTensor<'_> {
    /// Returns whether both tensors have a single scale, and it is the same. Exporters give one
    /// scale to the projections that a server fuses, so it may be wider than some of them need.
    pub fn shares_single_scale_with(&self, other: &Self) -> Result<bool, SystemError> {
        match (&self.scales, &other.scales) {
            (Some(ours), Some(theirs)) if ours.elements() == 1 => {
                ours.has_bytes_of(theirs, &|_| ())
            }
            _ => Ok(false),
        }
    }
}

/// Returns each mistake that is possible in `quantised` alone, with the tensor that undoes it.
fn corrections<'a>(
    quantised: &QuantisedTensor<'a>,
) -> Vec<(QuantisationMistake, QuantisedTensor<'a>)> {
    let mut all = Vec::new();
    let mut add = |mistake, undo: &dyn Fn(&mut QuantisedTensor<'a>)| {
        let mut corrected = quantised.clone();
        undo(&mut corrected);
        all.push((mistake, corrected));
    };
    if let Some(scales) = &quantised.scales
        && matches!(scales.shape(), [.., (2..), (2..)])
    {
        add(QuantisationMistake::ScalesTransposed, &|it| {
            it.scales = Some(scales.transposed())
        });
    }
    add(QuantisationMistake::ScalesReciprocal, &|it| {
        it.scale_change = Some(f32::recip)
    });
    add(QuantisationMistake::ScalesDoubled, &|it| {
        it.scale_change = Some(|scale| scale / 2.0)
    });
    add(QuantisationMistake::ScalesHalved, &|it| {
        it.scale_change = Some(|scale| scale * 2.0)
    });

    let has_ggml_nibbles =
        matches!(quantised.encoding, Encoding::Ggml { blocks, .. } if blocks != BlockType::Q8_0);
    if has_ggml_nibbles || quantised.encoding == Encoding::Float4Pairs {
        add(QuantisationMistake::NibblesSwapped, &|it| {
            it.nibble_order.is_high_first = true
        });
    }
    if has_ggml_nibbles {
        let order = NibbleOrder {
            is_high_first: false,
            has_neighbours: true,
        };
        add(QuantisationMistake::NibblesOfNeighbours, &|it| {
            it.nibble_order = order
        });
    }
    all
}

/// Returns the size of the heads within which the rows are in the other rotary order, if they are.
fn rotary_head<'a>(
    quantised: &QuantisedTensor<'a>,
    original: &TensorValues<'a>,
) -> Result<Option<u64>, SystemError> {
    let &[rows, _] = original.shape() else {
        return Ok(None);
    };
    for head in (4..=LARGEST_HEAD.min(rows))
        .step_by(2)
        .filter(|&head| rows.is_multiple_of(head))
    {
        let half = head / 2;
        let to_halves = |row: u64| row - row % head + row % 2 * half + row % head / 2;
        let to_pairs = |row: u64| row - row % head + row % half * 2 + row % head / half;
        for original_row in [&to_halves as &(dyn Fn(u64) -> u64 + Sync), &to_pairs] {
            let mut comparison = Comparison::new(quantised, original);
            comparison.original_row = Some(original_row);
            if !quantised.is_transposed && comparison.finds_nothing()? {
                return Ok(Some(head));
            }
        }
    }
    Ok(None)
}

/// Returns whether `whole` starts with the scales in `start`. A few equal scales prove nothing if
/// they are bytes, since those are exponents and most blocks have the same few.
fn starts_with(whole: &TensorValues, start: &TensorValues) -> Result<bool, SystemError> {
    let len = start.elements();
    let is_significant = start.dtype().width() > 1 || len >= 64;
    if whole.dtype() != start.dtype() || whole.elements() < len || !is_significant {
        return Ok(false);
    }
    let compared = 0..len.min(MOST_COMPARED_SCALES);
    Ok(whole.to_vec(compared.clone())? == start.to_vec(compared)?)
}
