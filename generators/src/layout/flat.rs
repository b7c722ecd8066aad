//! Flat buffers: ZeRO and FSDP1.

use std::collections::BTreeMap;
use std::ops::Range;

use reshardcheck_core::{Piece, Region, View, row_major_strides, unravel};
use serde::Serialize;

use super::pieces::{aliases_of, on_rank};
use super::placement::chunk_range;
use crate::tensor::{Tensor, by_name};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scheme {
    Zero1,
    Zero2,
    Zero3,
    Fsdp1,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Flat {
    scheme: Scheme,
    pub(super) world_size: u64,
    groups: Vec<Vec<Member>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    aliases: BTreeMap<String, String>,
    #[serde(skip)]
    alignment: u64,
}

#[derive(Clone, Debug, Serialize)]
struct Member {
    tensor: String,
    padding: u64,
}

/// Unless groups are given, there is one for each dtype.
pub(crate) fn flat(scheme: Scheme, world_size: u64) -> Flat {
    Flat {
        scheme,
        world_size,
        groups: Vec::new(),
        aliases: BTreeMap::new(),
        alignment: 1,
    }
}

impl Flat {
    pub(crate) fn group<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.groups.push(
            names
                .into_iter()
                .map(|name| Member {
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
        self.aliases.insert(alias.to_owned(), original.to_owned());
        self
    }

    /// With the default groups and the alignment replaced by what they mean for these tensors.
    pub(super) fn spelled_out(mut self, tensors: &[Tensor]) -> Self {
        if self.groups.is_empty() {
            let mut by_dtype: BTreeMap<_, Vec<&str>> = BTreeMap::new();
            for tensor in tensors {
                if !self.aliases.contains_key(&tensor.name) {
                    by_dtype.entry(tensor.dtype).or_default().push(&tensor.name);
                }
            }
            self = by_dtype.into_values().fold(self, Self::group);
        }
        if self.scheme != Scheme::Zero3 {
            let by_name = by_name(tensors);
            for member in self.groups.iter_mut().flatten() {
                let size = by_name[member.tensor.as_str()].elements();
                member.padding = size.next_multiple_of(self.alignment) - size;
            }
        }
        self
    }

    pub(super) fn cut(&self, tensors: &[Tensor]) -> Vec<Piece> {
        let by_name = by_name(tensors);
        let mut outside = by_name.clone();
        let members = self.groups.iter().flatten().map(|member| &member.tensor);
        for name in members.chain(self.aliases.keys()) {
            outside.remove(name.as_str());
        }
        let mut pieces = Vec::new();
        for rank in 0..self.world_size {
            for (number, group) in self.groups.iter().enumerate() {
                let tensors: Vec<&Tensor> = group
                    .iter()
                    .map(|member| by_name[member.tensor.as_str()])
                    .collect();
                let partition = match self.scheme {
                    Scheme::Zero3 => self.partition_of_each(&tensors, rank),
                    _ => self.partition_of_all(group, &tensors, rank),
                };
                pieces.extend(partition.pieces(&format!("flat.{number}"), rank));
            }
            pieces.extend(outside.values().map(|tensor| on_rank(tensor, rank)));
        }
        for (alias, original) in &self.aliases {
            pieces.extend(aliases_of(&pieces, original, alias));
        }
        pieces
    }

    /// Each tensor is cut and padded by itself.
    fn partition_of_each<'a>(&self, tensors: &[&'a Tensor], rank: u64) -> RankBuffer<'a> {
        let mut holdings = Vec::new();
        let mut len = 0;
        for &tensor in tensors {
            let elements = chunk_range(tensor.elements(), self.world_size, rank);
            holdings.push(Holding {
                tensor,
                elements,
                start: len,
            });
            len += tensor.elements().div_ceil(self.world_size);
        }
        RankBuffer { holdings, len }
    }

    /// The tensors are joined, and the whole is cut.
    fn partition_of_all<'a>(
        &self,
        group: &[Member],
        tensors: &[&'a Tensor],
        rank: u64,
    ) -> RankBuffer<'a> {
        let members = || tensors.iter().zip(group);
        let total: u64 = members()
            .map(|(tensor, member)| tensor.elements() + member.padding)
            .sum();
        let is_padded = self.scheme == Scheme::Fsdp1;
        let multiple = if is_padded { 1 } else { 2 };
        let share = multiple * total.div_ceil(multiple * self.world_size);
        let first = rank * share;
        let mut holdings = Vec::new();
        let mut position = 0;
        for (&tensor, member) in members() {
            let within =
                |bound: u64| bound.clamp(position, position + tensor.elements()) - position;
            holdings.push(Holding {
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
        RankBuffer { holdings, len }
    }
}

/// One rank's buffer of one group.
struct RankBuffer<'a> {
    holdings: Vec<Holding<'a>>,
    len: u64,
}

/// A flat range of a tensor, and where it starts in a partition.
struct Holding<'a> {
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
        for Holding {
            tensor,
            elements,
            start,
        } in &self.holdings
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
        // Only a fragment can name a payload. A scalar has no empty region, so a group of scalars leaves it out.
        let mut tensors = self.holdings.iter().map(|holding| holding.tensor);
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

/// A flat range of a tensor as regions, in order: at each step, the largest that starts here and fits.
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
