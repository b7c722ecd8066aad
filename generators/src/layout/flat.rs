//! Flat buffers: ZeRO and FSDP1.

use std::collections::BTreeMap;
use std::ops::Range;

use reshardcheck_format::{Piece, View, row_major_strides, unravel};
use serde::Serialize;

use super::pieces::{aliases_of, on_rank};
use super::placement::chunk_range;
use crate::tensor::Tensor;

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

    pub(super) fn spelled_out(mut self, tensors: &[Tensor]) -> Self {
        if self.groups.is_empty() {
            let mut by_dtype: BTreeMap<_, Vec<&str>> = BTreeMap::new();
            for tensor in tensors
                .iter()
                .filter(|tensor| !self.aliases.contains_key(&tensor.name))
            {
                by_dtype.entry(tensor.dtype).or_default().push(&tensor.name);
            }
            self = by_dtype.into_values().fold(self, Self::group);
        }
        let sizes: BTreeMap<&str, u64> = tensors
            .iter()
            .map(|tensor| (&*tensor.name, tensor.elements()))
            .collect();
        for member in self
            .groups
            .iter_mut()
            .flatten()
            .filter(|_| self.scheme != Scheme::Zero3)
        {
            let size = sizes[&*member.tensor];
            member.padding = size.next_multiple_of(self.alignment) - size;
        }
        self
    }

    pub(super) fn cut(&self, tensors: &[Tensor]) -> Vec<Piece> {
        let by_name: BTreeMap<&str, &Tensor> = tensors
            .iter()
            .map(|tensor| (&*tensor.name, tensor))
            .collect();
        let mut outside = by_name.clone();
        self.groups
            .iter()
            .flatten()
            .map(|member| &member.tensor)
            .chain(self.aliases.keys())
            .for_each(|name| {
                outside.remove(&**name);
            });
        let mut pieces = Vec::new();
        for rank in 0..self.world_size {
            for (number, group) in self.groups.iter().enumerate() {
                let members: Vec<_> = group
                    .iter()
                    .map(|member| (by_name[&*member.tensor], member.padding))
                    .collect();
                pieces.extend(
                    self.cut_group(&members, rank)
                        .into_iter()
                        .map(|piece| Piece {
                            payload_key: format!("flat.{number}"),
                            ..piece
                        }),
                );
            }
            pieces.extend(outside.values().map(|tensor| on_rank(tensor, rank)));
        }
        for (alias, original) in &self.aliases {
            pieces.extend(aliases_of(&pieces, original, alias));
        }
        pieces
    }

    fn cut_group(&self, members: &[(&Tensor, u64)], rank: u64) -> Vec<Piece> {
        let (held, stored_len) = self.holdings(members, rank);
        let in_buffer = |tensor: &Tensor, offset: &[u64], extent: &[u64], at: u64| {
            let view = View {
                offset: at,
                payload_shape: vec![stored_len],
                strides: row_major_strides(&tensor.shape),
            };
            Piece {
                view: Some(view),
                ..on_rank(tensor, rank).with_box(offset, extent)
            }
        };
        let mut pieces = Vec::new();
        for (&(tensor, _), (range, mut at)) in members.iter().zip(held) {
            if tensor.elements() == 0 && rank == 0 {
                pieces.push(in_buffer(
                    tensor,
                    &vec![0; tensor.shape.len()],
                    &tensor.shape,
                    0,
                ));
            }
            for (offset, extent) in boxes_of_range(&tensor.shape, range) {
                pieces.push(in_buffer(tensor, &offset, &extent, at));
                at += extent.iter().product::<u64>();
            }
        }
        // Only a fragment can name a payload. A scalar has no empty box, so a group of scalars leaves it out.
        if pieces.is_empty()
            && let Some((tensor, _)) = members.iter().rfind(|(tensor, _)| !tensor.shape.is_empty())
        {
            let (mut offset, mut extent) = (vec![0; tensor.shape.len()], tensor.shape.clone());
            (offset[0], extent[0]) = (tensor.shape[0], 0);
            pieces.push(in_buffer(tensor, &offset, &extent, 0));
        }
        pieces
    }

    /// For each member, the elements that the rank holds and where they start; and the buffer's length.
    fn holdings(&self, members: &[(&Tensor, u64)], rank: u64) -> (Vec<(Range<u64>, u64)>, u64) {
        let world = self.world_size;
        let (mut held, mut position) = (Vec::new(), 0);
        if self.scheme == Scheme::Zero3 {
            for (tensor, _) in members {
                held.push((chunk_range(tensor.elements(), world, rank), position));
                position += tensor.elements().div_ceil(world);
            }
            return (held, position);
        }
        let total: u64 = members
            .iter()
            .map(|(tensor, padding)| tensor.elements() + padding)
            .sum();
        let share = if self.scheme == Scheme::Fsdp1 {
            total.div_ceil(world)
        } else {
            2 * total.div_ceil(2 * world)
        };
        let (first, end) = (rank * share, (rank + 1) * share);
        for (tensor, padding) in members {
            let within =
                |bound: u64| bound.clamp(position, position + tensor.elements()) - position;
            held.push((within(first)..within(end), position.saturating_sub(first)));
            position += tensor.elements() + padding;
        }
        (
            held,
            if self.scheme == Scheme::Fsdp1 {
                share
            } else {
                end.min(total).saturating_sub(first)
            },
        )
    }
}

/// A flat range of a tensor as boxes, in order: at each step, the largest that starts here and fits.
fn boxes_of_range(shape: &[u64], mut range: Range<u64>) -> Vec<(Vec<u64>, Vec<u64>)> {
    let (strides, mut boxes) = (row_major_strides(shape), Vec::new());
    while !range.is_empty() {
        let (offset, mut extent, left) = (
            unravel(range.start, shape),
            shape.to_vec(),
            range.end - range.start,
        );
        if let Some(axis) = strides
            .iter()
            .position(|&stride| range.start.is_multiple_of(stride) && stride <= left)
        {
            extent[..axis].fill(1);
            extent[axis] = (left / strides[axis]).min(shape[axis] - offset[axis]);
        }
        range.start += extent.iter().product::<u64>();
        boxes.push((offset, extent));
    }
    boxes
}
