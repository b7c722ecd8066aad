//! Provides the steps that every kind of layout takes to make its pieces.

use reshardcheck_core::{Padding, PaddingSemantic, Piece};

use crate::tensor::Tensor;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Source,
    Target,
}

/// Returns the piece that is the whole tensor in a rank's file.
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

/// Returns the pieces of the tensor `alias`, which shares the storage of `original`.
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
