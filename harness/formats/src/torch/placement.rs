//! Which indices of one tensor axis a rank holds, under a `DTensor`'s placements.

use std::ops::Range;

/// One mesh axis that cuts the tensor axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct MeshCut {
    pub(super) ranks: u64,
    pub(super) coordinate: u64,
    /// The number of groups from each of which a `_StridedShard` takes a piece. It is 1 for
    /// `Shard`.
    pub(super) split_factor: u64,
}

/// Returns the cuts in the order that they were made, if their split factors only record such an
/// order. FSDP2 over tensor parallelism cuts by the later mesh axis first, and gives the earlier
/// one a split factor: the number of pieces that there already were.
pub(super) fn in_cutting_order(cuts: &[MeshCut]) -> Option<Vec<MeshCut>> {
    let mut order: Vec<MeshCut> = Vec::new();
    for cut in cuts.iter().rev() {
        let mut pieces = 1u64;
        let mut position = 0;
        while pieces < cut.split_factor {
            pieces = pieces.checked_mul(order.get(position)?.ranks)?;
            position += 1;
        }
        if pieces != cut.split_factor {
            return None;
        }
        order.insert(
            position,
            MeshCut {
                split_factor: 1,
                ..*cut
            },
        );
    }
    Some(order)
}

/// Returns the indices that the rank holds, in the order that it stores them.
pub(super) fn held_ranges(size: u64, cuts: &[MeshCut]) -> Vec<Range<u64>> {
    let mut held = Vec::from_iter((size > 0).then_some(0..size));
    for cut in cuts {
        let len = held.iter().map(|range| range.end - range.start).sum();
        let mut selected = Vec::new();
        for group in 0..cut.split_factor {
            let group = torch_chunk(0..len, cut.split_factor, group);
            select(
                &held,
                torch_chunk(group, cut.ranks, cut.coordinate),
                &mut selected,
            );
        }
        held = selected;
    }
    held
}

/// Returns a rank's piece as `torch.chunk` cuts it: the pieces are equal, but the last ones may be
/// short or empty.
fn torch_chunk(whole: Range<u64>, count: u64, index: u64) -> Range<u64> {
    let piece = (whole.end - whole.start).div_ceil(count);
    let edge = |index: u64| {
        whole
            .start
            .saturating_add(index.saturating_mul(piece))
            .min(whole.end)
    };
    edge(index)..edge(index + 1)
}

/// Appends the indices at the positions `wanted` of all the ranges joined.
fn select(ranges: &[Range<u64>], wanted: Range<u64>, selected: &mut Vec<Range<u64>>) {
    let mut position = 0;
    for range in ranges {
        let len = range.end - range.start;
        let from = wanted.start.saturating_sub(position);
        let to = wanted.end.saturating_sub(position).min(len);
        if from < to {
            selected.push(range.start + from..range.start + to);
        }
        position += len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(ranks: u64, coordinate: u64, split_factor: u64) -> MeshCut {
        MeshCut {
            ranks,
            coordinate,
            split_factor,
        }
    }

    fn indices(size: u64, cuts: &[MeshCut]) -> Vec<u64> {
        held_ranges(size, cuts).into_iter().flatten().collect()
    }

    #[test]
    fn the_last_ranks_are_short_or_empty() {
        let held = [0, 1, 2, 3].map(|rank| indices(5, &[cut(4, rank, 1)]));
        assert_eq!(held, [vec![0, 1], vec![2, 3], vec![4], vec![]]);
    }

    #[test]
    fn a_strided_shard_is_cut_after_the_later_axis() {
        let held = |size, ranks, fsdp, tp| {
            indices(
                size,
                &in_cutting_order(&[cut(ranks, fsdp, 2), cut(2, tp, 1)]).unwrap(),
            )
        };
        assert_eq!([held(4, 2, 0, 1), held(4, 2, 1, 0)], [[2], [1]]);
        // Of 9 rows the halves have 5 and 4, so only the second has a row for the fourth rank.
        assert_eq!([held(9, 4, 3, 0), held(9, 4, 3, 1)], [vec![], vec![8]]);
    }

    #[test]
    fn a_split_factor_that_is_no_order_takes_from_each_group() {
        let cuts = [cut(2, 1, 3)];
        assert!(in_cutting_order(&cuts).is_none());
        assert_eq!(indices(12, &cuts), [2, 3, 6, 7, 10, 11]);
    }
}
