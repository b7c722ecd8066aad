//! Layouts: how tensors are spread over ranks. Serialised, a layout is the case's hint (docs/layouts.md).

mod boxes;
mod flat;
mod mesh;
mod part;
mod placement;

pub(crate) use boxes::{Boxes, boxes};
pub(crate) use flat::{Flat, Scheme, flat};
pub(crate) use mesh::{Mesh, line, mesh, rule, single};
pub(crate) use placement::{Placement, chunk, fused, only, padded, sizes, split, strided};
use reshardcheck_format::{Padding, PaddingSemantic, Piece};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::recipe::Tensor;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Layout {
    Mesh(Mesh),
    Flat(Flat),
    Boxes(Boxes),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Source,
    Target,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Pad {
    before: Vec<u64>,
    after: Vec<u64>,
}

impl From<Mesh> for Layout {
    fn from(mesh: Mesh) -> Self {
        Self::Mesh(mesh)
    }
}

impl From<Flat> for Layout {
    fn from(flat: Flat) -> Self {
        Self::Flat(flat)
    }
}

impl From<Boxes> for Layout {
    fn from(boxes: Boxes) -> Self {
        Self::Boxes(boxes)
    }
}

impl Layout {
    /// With defaults replaced by what they mean for each tensor.
    pub(crate) fn spelled_out(self, tensors: &[Tensor]) -> Self {
        match self {
            Self::Mesh(mesh) => mesh.spelled_out(tensors).into(),
            Self::Flat(flat) => flat.spelled_out(tensors).into(),
            boxes => boxes,
        }
    }

    pub(crate) fn world_size(&self) -> u64 {
        match self {
            Self::Mesh(mesh) => mesh.world_size(),
            Self::Flat(flat) => flat.world_size,
            Self::Boxes(boxes) => boxes.world_size,
        }
    }

    pub(crate) fn topology(&self) -> Map<String, Value> {
        match self {
            Self::Mesh(mesh) => mesh
                .axes
                .iter()
                .map(|axis| (axis.name.clone(), axis.size.into()))
                .collect(),
            Self::Flat(flat) => Map::from_iter([("dp".to_owned(), flat.world_size.into())]),
            Self::Boxes(boxes) => {
                Map::from_iter([("world_size".to_owned(), boxes.world_size.into())])
            }
        }
    }

    /// Whether the fragments say all that the hint would.
    pub(crate) fn is_evident(&self) -> bool {
        match self {
            Self::Mesh(mesh) => mesh.is_evident(),
            Self::Flat(_) => false,
            Self::Boxes(_) => true,
        }
    }

    pub(crate) fn cut(&self, tensors: &[Tensor], side: Side) -> Vec<Piece> {
        match self {
            Self::Mesh(mesh) => mesh.cut(tensors, side),
            Self::Flat(flat) => flat.cut(tensors),
            Self::Boxes(boxes) => boxes.cut(tensors),
        }
    }
}

/// A tensor, whole, in a rank's file.
fn on_rank(tensor: &Tensor, rank: u64) -> Piece {
    let piece = Piece::whole(
        &tensor.name,
        tensor.dtype,
        &tensor.shape,
        &format!("rank-{rank:05}.safetensors"),
    );
    Piece {
        topology_coordinates: vec![("rank".to_owned(), rank)],
        ..piece
    }
}

pub(crate) fn with_padding(
    mut piece: Piece,
    before: &[u64],
    after: &[u64],
    semantic: PaddingSemantic,
) -> Piece {
    piece.padding = Padding {
        before: before.to_vec(),
        after: after.to_vec(),
        semantic,
    };
    if piece.padding.is_zero() {
        piece.padding.semantic = PaddingSemantic::None;
    }
    piece.local_shape = (0..before.len())
        .map(|axis| before[axis] + piece.element_extent[axis] + after[axis])
        .collect();
    piece
}

/// The pieces of a tensor that shares the storage of `original`.
fn aliases_of(pieces: &[Piece], original: &str, alias: &str) -> Vec<Piece> {
    let of_original = pieces
        .iter()
        .filter(|piece| piece.logical_tensor_id == original);
    of_original
        .map(|piece| Piece {
            logical_tensor_id: alias.to_owned(),
            ..piece.clone()
        })
        .collect()
}
