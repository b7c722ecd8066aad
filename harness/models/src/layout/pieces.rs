//! Rank files as the pieces of a case.

use reshardcheck_core::{Dtype, PaddingSemantic, Piece, View, row_major_strides};

use crate::Arrangement;
use crate::layout::block::Block;
use crate::layout::rank_file::{RankFile, RankTensor};
use crate::model::config::ModelConfig;
use crate::model::weights::Weight;

/// The pieces of every rank, whose file is `rank-NNNNN.safetensors`.
pub fn pieces(
    config: &ModelConfig,
    arrangement: &Arrangement,
    files: &[RankFile],
    dtype_of: impl Fn(&Weight) -> Dtype,
) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for file in files {
        let file_name = format!("rank-{:05}.safetensors", file.rank);
        for tensor in &file.tensors {
            let whole = |weight: usize| {
                let weight = &config.weights()[weight];
                Piece {
                    payload_key: tensor.key.clone(),
                    topology_coordinates: coordinates(arrangement, file, tensor),
                    ..Piece::whole(&weight.name, dtype_of(weight), &weight.shape, &file_name)
                }
            };
            if tensor.blocks.is_empty() {
                pieces.push(empty_piece(whole(tensor.weight), tensor));
            }
            for block in &tensor.blocks {
                pieces.push(piece_of(whole(block.weight), tensor, block));
            }
        }
    }
    pieces
}

fn coordinates(
    arrangement: &Arrangement,
    file: &RankFile,
    tensor: &RankTensor,
) -> Vec<(String, u64)> {
    let place = file.place;
    let mut coordinates = vec![("rank".to_owned(), file.rank)];
    for (name, index, size) in [
        ("tp", place.tp, arrangement.tp),
        ("pp", place.pp, arrangement.pp),
        ("vpp", tensor.virtual_stage, arrangement.vpp),
        ("ep", place.ep, arrangement.ep),
        ("dp", place.dp, arrangement.dp),
    ] {
        if size > 1 {
            coordinates.push((name.to_owned(), index));
        }
    }
    coordinates
}

fn piece_of(whole: Piece, tensor: &RankTensor, block: &Block) -> Piece {
    let piece = whole.with_region(&block.region.offset, &block.region.extent);
    let stored_strides = row_major_strides(&tensor.indexed_shape);
    let view = View {
        offset: block.start(&stored_strides),
        payload_shape: tensor.shape.clone(),
        strides: block.strides(&stored_strides).to_vec(),
    };
    let is_in_order = view.offset == 0 && view.strides == row_major_strides(&piece.element_extent);
    if tensor.blocks.len() == 1 && is_in_order && has_rows_of(&piece, tensor) {
        return padded(piece, tensor);
    }
    Piece {
        view: Some(view),
        ..piece
    }
}

/// A piece with no elements, which says that the rank still has the tensor.
fn empty_piece(whole: Piece, tensor: &RankTensor) -> Piece {
    let mut offset = vec![0; whole.global_shape.len()];
    let mut extent = whole.global_shape.clone();
    // A cut of columns leaves its axis empty; any other leaves no rows.
    let is_alike = tensor.shape.len() == extent.len();
    let empty_axis = tensor.shape.iter().position(|&len| len == 0);
    let axis = empty_axis.filter(|_| is_alike).unwrap_or(0);
    offset[axis] = std::mem::take(&mut extent[axis]);
    let piece = whole.with_region(&offset, &extent);
    if has_rows_of(&piece, tensor) {
        return padded(piece, tensor);
    }
    Piece {
        view: Some(View {
            offset: 0,
            payload_shape: tensor.shape.clone(),
            strides: row_major_strides(&extent),
        }),
        ..piece
    }
}

fn has_rows_of(piece: &Piece, tensor: &RankTensor) -> bool {
    piece.element_extent.get(1..) == tensor.shape.get(1..)
}

/// The piece, with the tensor's further rows declared as padding.
fn padded(mut piece: Piece, tensor: &RankTensor) -> Piece {
    if tensor.shape.is_empty() {
        return piece;
    }
    piece.padding.after[0] = tensor.shape[0] - piece.element_extent[0];
    piece.local_shape.clone_from(&tensor.shape);
    if !piece.padding.is_zero() {
        piece.padding.semantic = PaddingSemantic::ModelMappingDeclared;
    }
    piece
}
