//! Makes a model small enough to attach to a bug report. It keeps what bugs depend on: the kinds of
//! tensor, the ranks, which axes are cut, and the remainder that each cut leaves.

use std::collections::{BTreeMap, BTreeSet};

use super::layout_spec::LayoutSpec;
use super::sharding::ShardedTensor;

/// These layer and expert numbers are kept besides the first and the last, because they sort
/// wrongly as text.
const ALSO_KEPT_NUMBERS: [u64; 2] = [2, 10];

/// Returns fewer and smaller tensors. `keeps_regions` says whether their own regions will be the
/// source.
pub(super) fn shrunk(
    all: Vec<ShardedTensor>,
    layouts: &[&LayoutSpec],
    keeps_regions: bool,
) -> Vec<ShardedTensor> {
    let mut kept = few_of_each_kind(all);
    if !keeps_regions {
        for sharded in &mut kept {
            sharded.regions.clear();
        }
    }
    let axes = axes_of(&kept, layouts);
    let lens = short_lens(axes.iter().flatten().copied().collect());
    for (sharded, axes) in kept.iter_mut().zip(axes) {
        for (dim, axis) in axes.iter().enumerate() {
            resize(sharded, dim, lens[axis]);
        }
    }
    kept
}

/// Returns the words of a dotted name with each number replaced by 0, and those numbers.
fn kind_and_numbers(name: &str) -> (Vec<&str>, Vec<u64>) {
    let mut kind = Vec::new();
    let mut numbers = Vec::new();
    for word in name.split('.') {
        let number = word.parse::<u64>().ok();
        kind.push(if number.is_some() { "0" } else { word });
        numbers.extend(number);
    }
    (kind, numbers)
}

fn few_of_each_kind(all: Vec<ShardedTensor>) -> Vec<ShardedTensor> {
    let mut kinds: BTreeMap<_, BTreeMap<Vec<u64>, &ShardedTensor>> = BTreeMap::new();
    for sharded in &all {
        let (kind, numbers) = kind_and_numbers(&sharded.tensor.name);
        let members = kinds.entry((kind, sharded.tensor.dtype, &sharded.tensor.shape));
        members.or_default().insert(numbers, sharded);
    }
    let mut kept = Vec::new();
    for members in kinds.values() {
        let first = members.keys().next().cloned().unwrap_or_default();
        let last = members.keys().next_back().cloned().unwrap_or_default();
        for (numbers, &sharded) in members {
            let is_kept = |at: usize| {
                [first[at], last[at]].contains(&numbers[at])
                    || ALSO_KEPT_NUMBERS.contains(&numbers[at])
            };
            if (0..numbers.len()).all(is_kept) {
                kept.push(sharded.clone());
            }
        }
    }
    kept.sort_by(|a, b| a.tensor.name.cmp(&b.tensor.name));
    kept
}

/// An axis of a tensor. Shrinking keeps the remainder of its length by `modulus`, which is a
/// multiple of every number of pieces that it is cut into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct TensorAxis {
    modulus: u64,
    len: u64,
}

/// Returns the axes of each tensor. Axes of one length in one tensor, or in tied tensors, share a
/// modulus so that they stay equal.
fn axes_of(all: &[ShardedTensor], layouts: &[&LayoutSpec]) -> Vec<Vec<TensorAxis>> {
    let owner = |sharded: &ShardedTensor| {
        (sharded.tensor.tie_group.clone()).ok_or_else(|| sharded.tensor.name.clone())
    };
    let mut moduli = BTreeMap::new();
    for sharded in all {
        for (dim, &len) in sharded.tensor.shape.iter().enumerate() {
            let modulus = moduli.entry((owner(sharded), len)).or_insert(1);
            let own_pieces = boundaries(sharded, dim).len() as u64 - 1;
            let spelled = layouts
                .iter()
                .map(|layout| layout.pieces_along(sharded, dim));
            for pieces in spelled.chain([own_pieces.max(1)]) {
                *modulus = least_common_multiple(*modulus, pieces);
            }
        }
    }
    let mut axes = Vec::new();
    for sharded in all {
        let axis = |&len| TensorAxis {
            modulus: moduli[&(owner(sharded), len)],
            len,
        };
        axes.push(sharded.tensor.shape.iter().map(axis).collect());
    }
    axes
}

fn least_common_multiple(a: u64, b: u64) -> u64 {
    let mut divisor = a;
    let mut rest = b;
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).saturating_mul(b)
}

/// Returns the shortest lengths that leave two elements for each piece, and that keep axes of one
/// modulus in their order of length.
fn short_lens(axes: BTreeSet<TensorAxis>) -> BTreeMap<TensorAxis, u64> {
    let mut lens = BTreeMap::new();
    let mut longest = BTreeMap::new();
    for axis in axes {
        let shorter = longest.entry(axis.modulus).or_insert(0);
        let least = axis.modulus.saturating_mul(2).max(*shorter + 1);
        let spare = axis.len.saturating_sub(least);
        *shorter = axis.len - spare / axis.modulus * axis.modulus;
        lens.insert(axis, *shorter);
    }
    lens
}

/// Returns the positions on an axis where regions start or end, including the axis's own two ends.
fn boundaries(sharded: &ShardedTensor, dim: usize) -> Vec<u64> {
    let mut boundaries = BTreeSet::from([0, sharded.tensor.shape[dim]]);
    for held in &sharded.regions {
        boundaries.extend([held.region.offset[dim], held.region.end(dim)]);
    }
    boundaries.into_iter().collect()
}

fn resize(sharded: &mut ShardedTensor, dim: usize, len: u64) {
    let old = boundaries(sharded, dim);
    let moved: BTreeMap<u64, u64> = old
        .iter()
        .copied()
        .zip(scaled_boundaries(&old, len))
        .collect();
    sharded.tensor.shape[dim] = len;
    for held in &mut sharded.regions {
        let end = moved[&held.region.end(dim)];
        held.region.offset[dim] = moved[&held.region.offset[dim]];
        held.region.extent[dim] = end - held.region.offset[dim];
    }
}

/// Scales the `boundaries` of a cut to an axis of length `len`. A cut by `torch.chunk` stays one,
/// and any other is scaled in proportion.
fn scaled_boundaries(boundaries: &[u64], len: u64) -> Vec<u64> {
    let pieces = boundaries.len() as u64 - 1;
    let old_len = boundaries[boundaries.len() - 1];
    if old_len == len {
        return boundaries.to_vec();
    }
    let by_chunk = |len: u64| -> Vec<u64> {
        (0..=pieces)
            .map(|piece| len.min(piece * len.div_ceil(pieces)))
            .collect()
    };
    if boundaries == by_chunk(old_len) {
        return by_chunk(len);
    }
    // Each piece keeps one element, and they share the rest.
    let share = |boundary: u64| {
        (u128::from(boundary) * u128::from(len - pieces) / u128::from(old_len)) as u64
    };
    (0..)
        .zip(boundaries)
        .map(|(piece, &boundary)| piece + share(boundary))
        .collect()
}

#[cfg(test)]
mod tests {
    use reshardcheck_core::{Dtype, LogicalTensor, Region};

    use super::super::sharding::RegionOnRank;
    use super::*;

    fn in_rows(name: &str, rows: &[u64], columns: u64) -> ShardedTensor {
        let mut regions = Vec::new();
        let mut start = 0;
        for (rank, &count) in (0..).zip(rows) {
            let region = Region::new(&[start, 0], &[count, columns]);
            regions.push(RegionOnRank { rank, region });
            start += count;
        }
        ShardedTensor {
            tensor: LogicalTensor::new(name, Dtype::Float32, &[start, columns]),
            regions,
            tp_axis: Some(0),
        }
    }

    fn rows(sharded: &ShardedTensor) -> Vec<u64> {
        sharded
            .regions
            .iter()
            .map(|held| held.region.extent[0])
            .collect()
    }

    #[test]
    fn cuts_stay_even_or_uneven_and_a_square_stays_square() {
        let all = vec![
            in_rows("even", &[1024; 4], 4096),
            in_rows("skewed", &[5, 9000, 70], 512),
            in_rows("uneven", &[12_565, 12_565, 12_565, 12_562], 768),
        ];
        let small = shrunk(all, &[], true);
        assert_eq!(small[0].tensor.shape, [8, 8]);
        assert_eq!(rows(&small[0]), [2, 2, 2, 2]);
        assert_eq!(rows(&small[1]), [1, 3, 2]);
        assert_eq!(rows(&small[2]), [3, 3, 3, 0]);
    }

    #[test]
    fn a_length_keeps_its_remainder_by_the_ranks_of_the_target() {
        let target: LayoutSpec = "tp=3".parse().unwrap();
        let small = shrunk(vec![in_rows("w", &[500, 500], 7)], &[&target], true);
        assert_eq!(small[0].tensor.shape, [16, 2]);
    }

    #[test]
    fn four_layers_of_each_kind_are_kept() {
        let layers = (0..32).map(|number| in_rows(&format!("layers.{number}.w"), &[4], 4));
        let kept = few_of_each_kind(layers.chain([in_rows("head", &[4], 4)]).collect());
        let names: Vec<&str> = kept
            .iter()
            .map(|sharded| sharded.tensor.name.as_str())
            .collect();
        assert_eq!(
            names,
            [
                "head",
                "layers.0.w",
                "layers.10.w",
                "layers.2.w",
                "layers.31.w"
            ]
        );
    }
}
