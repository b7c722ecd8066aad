//! Makes one quantity of a sketch large. Only one grows, so that the case still fits in memory.

use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use super::layout::LayoutSketch;
use super::tensor::TensorSketch;

/// With more elements than this, or more than `MANY` tensors, the rest of the sketch is kept
/// simple.
const MANY_ELEMENTS: u64 = 20_000;
const MANY: u64 = 70;

/// The quantity of a sketch that is made large, and its new size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Growth {
    /// The first tensor's first axis gets this length.
    Rows(u64),
    /// The first tensor's last axis gets this length.
    Columns(u64),
    /// The first tensor becomes a matrix with both sides about this long.
    Sides(u64),
    SourceRanks(u64),
    TargetRanks(u64),
    /// This many copies of the last tensor are added.
    Tensors(u64),
}

/// Draws a number from 1 below a power of two to 6 above it.
fn near_powers(powers: std::ops::RangeInclusive<u32>) -> impl Strategy<Value = u64> {
    (powers, 0..8u64).prop_map(|(power, beyond)| (1 << power) - 1 + beyond)
}

pub(super) fn growths() -> impl Strategy<Value = Growth> {
    let len = || prop_oneof![40 => near_powers(5..=12), 8 => near_powers(13..=17), 1 => near_powers(18..=22)];
    let side =
        prop_oneof![30 => near_powers(5..=7), 4 => near_powers(8..=9), 1 => near_powers(10..=11)];
    let count = || prop_oneof![24 => near_powers(4..=6), 5 => near_powers(7..=8), 1 => near_powers(10..=10)];
    prop_oneof![
        2 => len().prop_map(Growth::Rows),
        2 => len().prop_map(Growth::Columns),
        2 => side.prop_map(Growth::Sides),
        1 => count().prop_map(Growth::SourceRanks),
        1 => count().prop_map(Growth::TargetRanks),
        1 => count().prop_map(Growth::Tensors),
    ]
}

impl Growth {
    pub(super) fn apply(
        &self,
        tensors: &mut Vec<TensorSketch>,
        source: &mut LayoutSketch,
        mut target: Option<&mut LayoutSketch>,
    ) {
        let other = tensors[0].shape.first().map_or(1, |len| len % 3 + 1);
        match *self {
            Self::Rows(len) => tensors[0].shape = with_few_beside(len, other),
            Self::Columns(len) => {
                tensors[0].shape = with_few_beside(len, other);
                tensors[0].shape.reverse();
            }
            Self::Sides(len) => tensors[0].shape = vec![len, len + other],
            Self::SourceRanks(ranks) => source.set_ranks(ranks),
            Self::TargetRanks(ranks) => target.as_deref_mut().unwrap_or(source).set_ranks(ranks),
            Self::Tensors(count) => {
                let last = tensors[tensors.len() - 1].clone();
                tensors.extend(vec![last; count as usize]);
            }
        }
        if let Self::SourceRanks(ranks) | Self::TargetRanks(ranks) = *self {
            tensors[0].shape = vec![ranks + other];
        }
        let elements: u64 = tensors[0].shape.iter().product();
        if elements > MANY_ELEMENTS {
            tensors.truncate(2);
        }
        if elements > MANY_ELEMENTS || tensors.len() as u64 > MANY {
            source.keep_few_ranks();
            if let Some(target) = target {
                target.keep_few_ranks();
            }
        }
    }
}

/// Returns the shape of a matrix with `len` rows and `few` columns, or of a vector if that matrix
/// would be too large.
fn with_few_beside(len: u64, few: u64) -> Vec<u64> {
    if len < 1 << 18 {
        vec![len, few]
    } else {
        vec![len]
    }
}
