//! Builds the flat-buffer layouts of ZeRO and FSDP1.

use std::collections::BTreeMap;
use std::ops::Range;

use reshardcheck_case::layout_hint::{FlatHint, FlatMember};
use reshardcheck_core::{Piece, Region, View, row_major_strides, unravel};

use super::Scheme;
use super::pieces::{aliases_of, on_rank};
use super::placement::chunk_range;
use crate::tensor::{Tensor, by_name};

#[derive(Clone, Debug)]
pub(crate) struct Flat {
    pub(super) hint: FlatHint,
    /// Each tensor is padded to a multiple of this many elements.
    alignment: u64,
}

/// Starts a flat layout. Unless groups are added, it has one group for each dtype.
pub(crate) fn flat(scheme: Scheme, world_size: u64) -> Flat {
    Flat {
        hint: FlatHint {
            scheme,
            world_size,
            groups: Vec::new(),
            aliases: BTreeMap::new(),
        },
        alignment: 1,
    }
}

impl Flat {
    pub(crate) fn group<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.hint.groups.push(
            names
                .into_iter()
                .map(|name| FlatMember {
                    tensor: name.to_owned(),
                    padding: 0,
                })
                .collect(),
        );
        self
    }

    /// Pads each tensor to a multiple of this many elements.
    pub(crate) fn aligned(self, alignment: u64) -> Self {
        Self { alignment, ..self }
    }

    pub(crate) fn alias(mut self, alias: &str, original: &str) -> Self {
        self.hint
            .aliases
            .insert(alias.to_owned(), original.to_owned());
        self
    }

    /// Returns this layout with the default groups and the alignment padding worked out for
    /// `tensors`.
    pub(super) fn resolved(mut self, tensors: &[Tensor]) -> Self {
        if self.hint.groups.is_empty() {
            let mut by_dtype: BTreeMap<_, Vec<&str>> = BTreeMap::new();
            for tensor in tensors {
                if !self.hint.aliases.contains_key(&tensor.name) {
                    by_dtype.entry(tensor.dtype).or_default().push(&tensor.name);
                }
            }
            self = by_dtype.into_values().fold(self, Self::group);
        }
        if self.hint.scheme != Scheme::Zero3 {
            let by_name = by_name(tensors);
            for member in self.hint.groups.iter_mut().flatten() {
                let size = by_name[member.tensor.as_str()].elements();
                member.padding = size.next_multiple_of(self.alignment) - size;
            }
        }
        self
    }

    pub(super) fn cut(&self, tensors: &[Tensor]) -> Vec<Piece> {
        let by_name = by_name(tensors);
        let mut outside = by_name.clone();
        let members = self
            .hint
            .groups
            .iter()
            .flatten()
            .map(|member| &member.tensor);
        for name in members.chain(self.hint.aliases.keys()) {
            outside.remove(name.as_str());
        }
        let mut pieces = Vec::new();
        for rank in 0..self.hint.world_size {
            for (number, group) in self.hint.groups.iter().enumerate() {
                let tensors: Vec<&Tensor> = group
                    .iter()
                    .map(|member| by_name[member.tensor.as_str()])
                    .collect();
                let partition = match self.hint.scheme {
                    Scheme::Zero3 => self.partition_of_each(&tensors, rank),
                    _ => self.partition_of_all(group, &tensors, rank),
                };
                pieces.extend(partition.pieces(&format!("flat.{number}"), rank));
            }
            pieces.extend(outside.values().map(|tensor| on_rank(tensor, rank)));
        }
        for (alias, original) in &self.hint.aliases {
            pieces.extend(aliases_of(&pieces, original, alias));
        }
        pieces
    }

    /// Returns a rank's buffer when each tensor is cut and padded on its own.
    fn partition_of_each<'a>(&self, tensors: &[&'a Tensor], rank: u64) -> RankBuffer<'a> {
        let mut entries = Vec::new();
        let mut len = 0;
        for &tensor in tensors {
            let elements = chunk_range(tensor.elements(), self.hint.world_size, rank);
            entries.push(BufferEntry {
                tensor,
                elements,
                start: len,
            });
            len += tensor.elements().div_ceil(self.hint.world_size);
        }
        RankBuffer { entries, len }
    }

    /// Returns a rank's buffer when the tensors are joined first and then cut as one.
    fn partition_of_all<'a>(
        &self,
        group: &[FlatMember],
        tensors: &[&'a Tensor],
        rank: u64,
    ) -> RankBuffer<'a> {
        let members = || tensors.iter().zip(group);
        let total: u64 = members()
            .map(|(tensor, member)| tensor.elements() + member.padding)
            .sum();
        let is_padded = self.hint.scheme == Scheme::Fsdp1;
        let multiple = if is_padded { 1 } else { 2 };
        let share = multiple * total.div_ceil(multiple * self.hint.world_size);
        let first = rank * share;
        let mut entries = Vec::new();
        let mut position = 0;
        for (&tensor, member) in members() {
            let within =
                |bound: u64| bound.clamp(position, position + tensor.elements()) - position;
            entries.push(BufferEntry {
                tensor,
                elements: within(first)..within(first + share),
                start: position.saturating_sub(first),
            });
            position += tensor.elements() + member.padding;
        }
        let len = if is_padded {
            share
        } else {
            share.min(total.saturating_sub(first))
        };
        RankBuffer { entries, len }
    }
}

/// One rank's buffer for one group.
struct RankBuffer<'a> {
    entries: Vec<BufferEntry<'a>>,
    len: u64,
}

/// A flat range of a tensor, and the position where it starts in a rank's buffer.
struct BufferEntry<'a> {
    tensor: &'a Tensor,
    elements: Range<u64>,
    start: u64,
}

impl RankBuffer<'_> {
    fn pieces(&self, key: &str, rank: u64) -> Vec<Piece> {
        let piece = |tensor: &Tensor, region: &Region, offset: u64| Piece {
            payload_key: key.to_owned(),
            view: Some(View {
                offset,
                payload_shape: vec![self.len],
                strides: row_major_strides(&tensor.shape),
            }),
            ..on_rank(tensor, rank).with_region(&region.offset, &region.extent)
        };
        let mut pieces = Vec::new();
        for BufferEntry {
            tensor,
            elements,
            start,
        } in &self.entries
        {
            if tensor.elements() == 0 && rank == 0 {
                pieces.push(piece(tensor, &Region::whole(&tensor.shape), 0));
            }
            let mut offset = *start;
            for region in regions_of_range(&tensor.shape, elements.clone()) {
                pieces.push(piece(tensor, &region, offset));
                offset += region.elements();
            }
        }
        // Only a fragment can name a payload, so a buffer without data gets an empty one. A scalar
        // has no empty region, so a group of scalars leaves the buffer out.
        let mut tensors = self.entries.iter().map(|holding| holding.tensor);
        if pieces.is_empty()
            && let Some(tensor) = tensors.rfind(|tensor| !tensor.shape.is_empty())
        {
            let mut at_the_end = Region::whole(&tensor.shape);
            at_the_end.offset[0] = tensor.shape[0];
            at_the_end.extent[0] = 0;
            pieces.push(piece(tensor, &at_the_end, 0));
        }
        pieces
    }
}

/// Splits a flat range of a tensor into regions, taking at each step the largest region that starts
/// there and fits.
fn regions_of_range(shape: &[u64], mut range: Range<u64>) -> Vec<Region> {
    let strides = row_major_strides(shape);
    let mut regions = Vec::new();
    while !range.is_empty() {
        let mut region = Region::new(&unravel(range.start, shape), shape);
        let left = range.end - range.start;
        let fits = |&stride: &u64| range.start.is_multiple_of(stride) && stride <= left;
        if let Some(axis) = strides.iter().position(fits) {
            region.extent[..axis].fill(1);
            region.extent[axis] = (left / strides[axis]).min(shape[axis] - region.offset[axis]);
        }
        range.start += region.elements();
        regions.push(region);
    }
    regions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_the_end_of_a_row_then_whole_rows_then_the_start_of_one() {
        let expected = [
            Region::new(&[0, 2], &[1, 1]),
            Region::new(&[1, 0], &[2, 3]),
            Region::new(&[3, 0], &[1, 2]),
        ];
        assert_eq!(regions_of_range(&[5, 3], 2..11), expected);
    }
}
