//! Builds layouts, which spread tensors over ranks. Most layouts also give the case its hint
//! (docs/layouts.md).

mod axis_share;
mod boxes;
mod explicit;
mod flat;
mod mesh;
mod pieces;
mod placement;
mod runs;
mod storage;

pub(crate) use boxes::{Boxes, boxes};
pub(crate) use explicit::{ExplicitPieces, explicit};
pub(crate) use flat::{Flat, flat};
pub(crate) use mesh::{Mesh, mesh, mesh_1d, single};
pub(crate) use pieces::{Side, on_rank, with_padding};
pub(crate) use placement::{chunk, fused, only, padded, rule, sizes, split, strided};
pub(crate) use reshardcheck_case::layout_hint::{FlatScheme as Scheme, Placement, TensorRule};

use reshardcheck_case::layout_hint::LayoutHint;
use reshardcheck_core::Piece;
use serde_json::{Map, Value};

use crate::tensor::Tensor;

/// A way to spread tensors over ranks.
#[derive(Clone, Debug)]
pub(crate) enum Layout {
    Mesh(Mesh),
    Flat(Flat),
    Boxes(Boxes),
    ExplicitPieces(ExplicitPieces),
}

/// The pieces and the hint that a layout gives for some tensors.
pub(crate) struct AppliedLayout {
    pub(crate) pieces: Vec<Piece>,
    pub(crate) hint: Option<Value>,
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

impl From<ExplicitPieces> for Layout {
    fn from(explicit: ExplicitPieces) -> Self {
        Self::ExplicitPieces(explicit)
    }
}

impl Layout {
    pub(crate) fn world_size(&self) -> u64 {
        match self {
            Self::Mesh(mesh) => mesh.world_size(),
            Self::Flat(flat) => flat.hint.world_size,
            Self::Boxes(boxes) => boxes.hint.world_size,
            Self::ExplicitPieces(explicit) => explicit.world_size,
        }
    }

    pub(crate) fn topology(&self) -> Map<String, Value> {
        let one_axis = |name: &str| Map::from_iter([(name.to_owned(), self.world_size().into())]);
        match self {
            Self::Mesh(mesh) => mesh
                .hint
                .axes
                .iter()
                .map(|axis| (axis.name.clone(), axis.size.into()))
                .collect(),
            Self::Flat(_) => one_axis("dp"),
            Self::Boxes(_) => one_axis("world_size"),
            Self::ExplicitPieces(explicit) => explicit.topology.clone(),
        }
    }

    /// Returns whether the fragments say everything that the hint would.
    pub(crate) fn is_hint_redundant(&self, tensors: &[Tensor]) -> bool {
        match self {
            Self::Mesh(mesh) => mesh.resolved(tensors).is_hint_redundant(),
            Self::Flat(_) | Self::ExplicitPieces(_) => false,
            Self::Boxes(_) => true,
        }
    }

    pub(crate) fn apply(&self, tensors: &[Tensor], side: Side) -> AppliedLayout {
        let hinted = |pieces, hint: LayoutHint| AppliedLayout {
            pieces,
            hint: Some(hint.to_json()),
        };
        match self {
            Self::Mesh(mesh) => {
                let mesh = mesh.resolved(tensors);
                hinted(mesh.cut(tensors, side), LayoutHint::Mesh(mesh.hint))
            }
            Self::Flat(flat) => {
                let flat = flat.clone().resolved(tensors);
                hinted(flat.cut(tensors), LayoutHint::Flat(flat.hint))
            }
            Self::Boxes(boxes) => hinted(boxes.cut(tensors), LayoutHint::Boxes(boxes.hint.clone())),
            Self::ExplicitPieces(explicit) => AppliedLayout {
                pieces: (explicit.pieces)(),
                hint: None,
            },
        }
    }
}
