//! Steps that every kind of layout takes to make its pieces.

use reshardcheck_core::{Padding, PaddingSemantic, Piece};
use serde::Serialize;

use crate::tensor::Tensor;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Source,
    Target,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Pad {
    pub(super) before: Vec<u64>,
    pub(super) after: Vec<u64>,
}

/// A tensor, whole, in a rank's file.
pub(crate) fn on_rank(tensor: &Tensor, rank: u64) -> Piece {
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
pub(super) fn aliases_of(pieces: &[Piece], original: &str, alias: &str) -> Vec<Piece> {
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
