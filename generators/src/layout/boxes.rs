//! Builds a layout from boxes that are listed one by one.

use std::collections::BTreeMap;

use reshardcheck_case::layout_hint::{BoxesHint, Pad, PlacedBox};
use reshardcheck_core::{PaddingSemantic, Piece};

use super::pieces::{on_rank, with_padding};
use crate::tensor::{Tensor, by_name};

#[derive(Clone, Debug)]
pub(crate) struct Boxes {
    pub(super) hint: BoxesHint,
}

pub(crate) fn boxes(world_size: u64) -> Boxes {
    Boxes {
        hint: BoxesHint {
            world_size,
            boxes: Vec::new(),
        },
    }
}

impl Boxes {
    pub(crate) fn add(
        mut self,
        tensor: &str,
        rank: u64,
        offset: impl Into<Vec<u64>>,
        extent: impl Into<Vec<u64>>,
    ) -> Self {
        self.hint.boxes.push(PlacedBox {
            tensor: tensor.to_owned(),
            rank,
            offset: offset.into(),
            extent: extent.into(),
            pad: None,
        });
        self
    }

    /// Adds boxes of tensor `w`, each given as `(rank, offset, extent)`.
    pub(crate) fn of_w<const N: usize>(
        self,
        all: impl IntoIterator<Item = (u64, [u64; N], [u64; N])>,
    ) -> Self {
        all.into_iter().fold(self, |boxes, (rank, offset, extent)| {
            boxes.add("w", rank, offset, extent)
        })
    }

    /// Pads the box that was added last.
    pub(crate) fn pad(mut self, before: impl Into<Vec<u64>>, after: impl Into<Vec<u64>>) -> Self {
        if let Some(last) = self.hint.boxes.last_mut() {
            last.pad = Some(Pad {
                before: before.into(),
                after: after.into(),
            });
        }
        self
    }

    pub(super) fn cut(&self, tensors: &[Tensor]) -> Vec<Piece> {
        let by_name = by_name(tensors);
        let mut siblings: BTreeMap<(&str, u64), Vec<usize>> = BTreeMap::new();
        for (position, placed) in self.hint.boxes.iter().enumerate() {
            let on_rank = siblings.entry((&placed.tensor, placed.rank)).or_default();
            on_rank.push(position);
        }
        let mut pieces = Vec::new();
        for (position, placed) in self.hint.boxes.iter().enumerate() {
            let name = placed.tensor.as_str();
            let mut piece =
                on_rank(by_name[name], placed.rank).with_region(&placed.offset, &placed.extent);
            let siblings = &siblings[&(name, placed.rank)];
            if siblings.len() > 1 {
                let number = siblings.partition_point(|&other| other < position);
                piece.payload_key = format!("{name}#{number}");
            }
            if let Some(pad) = &placed.pad {
                piece = with_padding(
                    piece,
                    &pad.before,
                    &pad.after,
                    PaddingSemantic::ProducerDeclared,
                );
            }
            pieces.push(piece);
        }
        pieces
    }
}
