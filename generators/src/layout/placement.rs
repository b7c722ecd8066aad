//! What one mesh axis does to one axis of a tensor.

use std::ops::Range;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Placement {
    Replicate,
    Only {
        index: u64,
    },
    Shard {
        dim: usize,
        cut: Cut,
    },
    StridedShard {
        dim: usize,
        split_factor: u64,
    },
    Fused {
        dim: usize,
        parts: Vec<FusedPart>,
        interleave: bool,
    },
    PaddedFused {
        dim: usize,
        sizes: Vec<u64>,
        multiple: u64,
    },
    Vocab {
        dim: usize,
        multiple: u64,
    },
    BlockScale {
        dim: usize,
        block: u64,
        rows: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cut {
    Chunk,
    PaddedChunk,
    TensorSplit,
    Sizes(Vec<u64>),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct FusedPart {
    size: u64,
    heads: u64,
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

/// `parts` are `(size, heads)`.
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

impl Placement {
    pub(crate) fn dim(&self) -> Option<usize> {
        match *self {
            Self::Replicate | Self::Only { .. } => None,
            Self::Shard { dim, .. }
            | Self::StridedShard { dim, .. }
            | Self::Fused { dim, .. }
            | Self::PaddedFused { dim, .. }
            | Self::Vocab { dim, .. }
            | Self::BlockScale { dim, .. } => Some(dim),
        }
    }

    /// The local ranges that rank `index` of `count` keeps of an axis of length `len`.
    pub(super) fn keeps(&self, len: u64, count: u64, index: u64) -> Vec<Range<u64>> {
        let equal_share = |share: u64| index * share..(index + 1) * share;
        let range = match self {
            Self::Replicate | Self::Only { .. } => 0..len,
            Self::Shard {
                cut: Cut::Chunk, ..
            } => chunk_range(len, count, index),
            Self::Shard {
                cut: Cut::PaddedChunk,
                ..
            } => equal_share(len.div_ceil(count)),
            Self::Shard {
                cut: Cut::TensorSplit,
                ..
            } => {
                let start = |index: u64| index * (len / count) + index.min(len % count);
                start(index)..start(index + 1)
            }
            Self::Shard {
                cut: Cut::Sizes(sizes),
                ..
            } => {
                let start = sizes[..index as usize].iter().sum();
                start..start + sizes[index as usize]
            }
            Self::Vocab { multiple, .. } => {
                equal_share(len.next_multiple_of(multiple * count) / count)
            }
            Self::BlockScale { block, rows, .. } => {
                let weight = chunk_range(*rows, count, index);
                if weight.is_empty() {
                    len..len
                } else {
                    weight.start / block..weight.end.div_ceil(*block)
                }
            }
            Self::StridedShard { split_factor, .. } => {
                let of_section = |section: Range<u64>| {
                    let inner = chunk_range(section.end - section.start, count, index);
                    section.start + inner.start..section.start + inner.end
                };
                return (0..*split_factor)
                    .map(|section| of_section(chunk_range(len, *split_factor, section)))
                    .collect();
            }
            Self::Fused {
                parts, interleave, ..
            } => return fused_ranges(parts, *interleave, count, index),
            Self::PaddedFused {
                sizes, multiple, ..
            } => {
                return padded_fused_ranges(sizes, *multiple, count, index);
            }
        };
        Vec::from([range])
    }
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

/// The rank's share of each part, and after it a range past the end of the axis, which stands for padding.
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
        assert_eq!(qkv.keeps(16, 4, 1), [2..4, 8..10, 12..14]);
        assert_eq!(qkv.keeps(16, 4, 2), [4..6, 10..12, 14..16]);
    }

    #[test]
    fn each_padded_part_is_followed_by_its_own_padding() {
        let ranges = padded_fused_ranges(&[5, 3], 2, 2, 1);
        assert_eq!(ranges, [4..5, 8..11, 7..8, 8..9]);
    }
}
