//! Layouts: how tensors are spread over ranks. Serialised, a layout is the case's hint (docs/layouts.md).

mod boxes;
mod flat;
mod held;
mod listed;
mod mesh;
mod pieces;
mod placement;
mod rule;
mod runs;
mod storage;

pub(crate) use boxes::{Boxes, boxes};
pub(crate) use flat::{Flat, Scheme, flat};
pub(crate) use listed::{Listed, listed};
pub(crate) use mesh::{Mesh, line, mesh, single};
pub(crate) use pieces::{Side, on_rank, with_padding};
pub(crate) use placement::{Placement, chunk, fused, only, padded, sizes, split, strided};
use reshardcheck_core::Piece;

pub(crate) use rule::{Rule, rule};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::tensor::Tensor;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Layout {
    Mesh(Mesh),
    Flat(Flat),
    Boxes(Boxes),
    #[serde(skip)]
    Listed(Listed),
}

/// A layout applied to tensors.
pub(crate) struct Applied {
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

impl From<Listed> for Layout {
    fn from(listed: Listed) -> Self {
        Self::Listed(listed)
    }
}

impl Layout {
    pub(crate) fn world_size(&self) -> u64 {
        match self {
            Self::Mesh(mesh) => mesh.world_size(),
            Self::Flat(flat) => flat.world_size,
            Self::Boxes(boxes) => boxes.world_size,
            Self::Listed(listed) => listed.world_size,
        }
    }

    pub(crate) fn topology(&self) -> Map<String, Value> {
        let one_axis = |name: &str| Map::from_iter([(name.to_owned(), self.world_size().into())]);
        match self {
            Self::Mesh(mesh) => mesh
                .axes
                .iter()
                .map(|axis| (axis.name.clone(), axis.size.into()))
                .collect(),
            Self::Flat(_) => one_axis("dp"),
            Self::Boxes(_) => one_axis("world_size"),
            Self::Listed(listed) => listed.topology.clone(),
        }
    }

    /// Whether the fragments say all that the hint would.
    pub(crate) fn is_evident(&self, tensors: &[Tensor]) -> bool {
        match self {
            Self::Mesh(mesh) => mesh.spelled_out(tensors).is_evident(),
            Self::Flat(_) | Self::Listed(_) => false,
            Self::Boxes(_) => true,
        }
    }

    pub(crate) fn apply(&self, tensors: &[Tensor], side: Side) -> Applied {
        let hinted = |pieces, layout: Self| Applied {
            pieces,
            hint: Some(serde_json::json!(layout)),
        };
        match self {
            Self::Mesh(mesh) => {
                let mesh = mesh.spelled_out(tensors);
                hinted(mesh.cut(tensors, side), mesh.into())
            }
            Self::Flat(flat) => {
                let flat = flat.clone().spelled_out(tensors);
                hinted(flat.cut(tensors), flat.into())
            }
            Self::Boxes(boxes) => hinted(boxes.cut(tensors), self.clone()),
            Self::Listed(listed) => Applied {
                pieces: (listed.pieces)(),
                hint: None,
            },
        }
    }
}
