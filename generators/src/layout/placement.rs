//! Makes placements, and computes the part of a tensor's axis that each gives to a rank.

use std::ops::Range;

use reshardcheck_case::layout_hint::{Cut, FusedPart, Placement, TensorRule};

/// Starts the rule of a tensor, with one placement for each axis of the mesh.
pub(crate) fn rule(placements: impl Into<Vec<Placement>>) -> TensorRule {
    TensorRule::new(placements)
}

pub(crate) fn chunk(dim: usize) -> Placement {
    Placement::Shard {
        dim,
        cut: Cut::Chunk,
    }
}

pub(crate) fn padded(dim: usize) -> Placement {
    Placement::Shard {
        dim,
        cut: Cut::PaddedChunk,
    }
}

pub(crate) fn split(dim: usize) -> Placement {
    Placement::Shard {
        dim,
        cut: Cut::TensorSplit,
    }
}

pub(crate) fn sizes(dim: usize, sizes: impl Into<Vec<u64>>) -> Placement {
    Placement::Shard {
        dim,
        cut: Cut::Sizes(sizes.into()),
    }
}

pub(crate) fn strided(dim: usize, split_factor: u64) -> Placement {
    Placement::StridedShard { dim, split_factor }
}

pub(crate) fn only(index: u64) -> Placement {
    Placement::Only { index }
}

/// Returns a fused placement. Each of `parts` is `(size, heads)`.
pub(crate) fn fused(dim: usize, parts: &[(u64, u64)], interleave: bool) -> Placement {
    Placement::Fused {
        dim,
        parts: parts
            .iter()
            .map(|&(size, heads)| FusedPart { size, heads })
            .collect(),
        interleave,
    }
}

pub(super) fn chunk_range(len: u64, count: u64, index: u64) -> Range<u64> {
    let share = len.div_ceil(count);
    len.min(index * share)..len.min((index + 1) * share)
}

/// Returns the local ranges that rank `index` of `count` keeps of an axis of length `len`.
pub(super) fn kept_ranges(
    placement: &Placement,
    len: u64,
    count: u64,
    index: u64,
) -> Vec<Range<u64>> {
    let equal_share = |share: u64| index * share..(index + 1) * share;
    let range = match placement {
        Placement::Replicate | Placement::Only { .. } => 0..len,
        Placement::Shard {
            cut: Cut::Chunk, ..
        } => chunk_range(len, count, index),
        Placement::Shard {
            cut: Cut::PaddedChunk,
            ..
        } => equal_share(len.div_ceil(count)),
        Placement::Shard {
            cut: Cut::TensorSplit,
            ..
        } => {
            let start = |index: u64| index * (len / count) + index.min(len % count);
            start(index)..start(index + 1)
        }
        Placement::Shard {
            cut: Cut::Sizes(sizes),
            ..
        } => {
            let start = sizes[..index as usize].iter().sum();
            start..start + sizes[index as usize]
        }
        Placement::Vocab { multiple, .. } => {
            equal_share(len.next_multiple_of(multiple * count) / count)
        }
        Placement::BlockScale { block, rows, .. } => {
            let weight = chunk_range(*rows, count, index);
            if weight.is_empty() {
                len..len
            } else {
                weight.start / block..weight.end.div_ceil(*block)
            }
        }
        Placement::StridedShard { split_factor, .. } => {
            let of_section = |section: Range<u64>| {
                let inner = chunk_range(section.end - section.start, count, index);
                section.start + inner.start..section.start + inner.end
            };
            return (0..*split_factor)
                .map(|section| of_section(chunk_range(len, *split_factor, section)))
                .collect();
        }
        Placement::Fused {
            parts, interleave, ..
        } => return fused_ranges(parts, *interleave, count, index),
        Placement::PaddedFused {
            sizes, multiple, ..
        } => {
            return padded_fused_ranges(sizes, *multiple, count, index);
        }
    };
    Vec::from([range])
}

fn fused_ranges(parts: &[FusedPart], interleave: bool, count: u64, index: u64) -> Vec<Range<u64>> {
    let heads_held = |part: &FusedPart| (part.heads / count).max(1);
    let groups = if interleave {
        parts.iter().map(heads_held).min().unwrap_or(1)
    } else {
        1
    };
    let mut ranges = Vec::new();
    for group in 0..groups {
        let mut part_start = 0;
        for part in parts {
            let head_size = part.size / part.heads;
            let len = heads_held(part) / groups * head_size;
            let start = part_start + index * part.heads / count * head_size + group * len;
            ranges.push(start..start + len);
            part_start += part.size;
        }
    }
    ranges
}

/// Returns the rank's share of each part, each followed by a range past the end of the axis that
/// stands for padding.
fn padded_fused_ranges(sizes: &[u64], multiple: u64, count: u64, index: u64) -> Vec<Range<u64>> {
    let len: u64 = sizes.iter().sum();
    let mut ranges = Vec::new();
    let mut part_start = 0;
    for &size in sizes {
        let share = size.next_multiple_of(multiple * count) / count;
        let start = size.min(index * share);
        let end = size.min(start + share);
        ranges.push(part_start + start..part_start + end);
        ranges.push(len..len + share - (end - start));
        part_start += size;
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_beyond_the_kv_heads_share_one() {
        let qkv = fused(0, &[(8, 4), (4, 2), (4, 2)], false);
        assert_eq!(kept_ranges(&qkv, 16, 4, 1), [2..4, 8..10, 12..14]);
        assert_eq!(kept_ranges(&qkv, 16, 4, 2), [4..6, 10..12, 14..16]);
    }

    #[test]
    fn each_padded_part_is_followed_by_its_own_padding() {
        let ranges = padded_fused_ranges(&[5, 3], 2, 2, 1);
        assert_eq!(ranges, [4..5, 8..11, 7..8, 8..9]);
    }
}
