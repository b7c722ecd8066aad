//! Chooses the `layout` hint of a job. It is the case's own hint, or one inferred from its
//! fragments.

use std::collections::BTreeMap;

use reshardcheck_core::Piece;
use serde_json::Value;

use crate::layout_hint::{
    BoxesHint, Cut, LayoutHint, MeshAxis, MeshHint, Pad, PlacedBox, Placement, TensorRule,
};
use crate::{Case, Fragment, Suite};

/// Returns the hint for the source of a case's job. For a damaged case, `control` is the case that
/// it was made from.
///
/// A damaged case carries the hint of the layout before the damage. A backend that followed that
/// hint would not see the damage in the fragments, so the job gets it only if the damage has left
/// every piece unchanged.
pub fn job_hint(case: &Case, control: Option<&Case>) -> Option<Value> {
    let Some(expect) = &case.expect else {
        let inferred = || mesh_hint(case).or_else(|| boxes_hint(case));
        return case.layout.clone().or_else(inferred);
    };
    match control {
        Some(control) if has_the_pieces_of(case, control) => job_hint(control, None),
        _ if Suite::of_refusal(expect.detail) == Some(Suite::Refuse) => boxes_hint(case),
        _ => None,
    }
}

fn has_the_pieces_of(case: &Case, control: &Case) -> bool {
    let mut pairs = case.fragments.iter().zip(&control.fragments);
    case.world_size == control.world_size
        && case.fragments.len() == control.fragments.len()
        && pairs.all(|(ours, theirs)| ours.piece == theirs.piece)
}

/// A piece that has no view, together with its rank.
struct RankedPiece<'a> {
    rank: u64,
    fragment: &'a Fragment,
    piece: &'a Piece,
}

/// Returns each tensor's pieces in rank order, or `None` if any piece has a view or lacks a rank.
fn ranked_by_tensor(case: &Case) -> Option<BTreeMap<&str, Vec<RankedPiece<'_>>>> {
    let mut tensors: BTreeMap<&str, Vec<RankedPiece>> = BTreeMap::new();
    for fragment in &case.fragments {
        let piece = &fragment.piece;
        let rank = piece.rank()?;
        if rank >= case.world_size || piece.view.is_some() {
            return None;
        }
        let pieces = tensors.entry(&piece.logical_tensor_id).or_default();
        pieces.push(RankedPiece {
            rank,
            fragment,
            piece,
        });
    }
    for pieces in tensors.values_mut() {
        pieces.sort_by_key(|ranked| ranked.rank);
    }
    Some(tensors)
}

/// Describes the case as a mesh with one axis, if it is one.
fn mesh_hint(case: &Case) -> Option<Value> {
    let tensors = ranked_by_tensor(case)?;
    let mut rules = BTreeMap::new();
    for (&name, pieces) in &tensors {
        let mut rule = placement_and_pad(pieces, case.world_size)?;
        let key = &pieces[0].piece.payload_key;
        if pieces.iter().any(|other| other.piece.payload_key != *key) {
            return None;
        }
        if key != name {
            let original = tensors.get(key.as_str());
            let is_alias = original.is_some_and(|original| shares_storage(pieces, original));
            rule = if is_alias {
                rule.alias_of(key)
            } else {
                rule.key(key)
            };
        }
        rules.insert(name.to_owned(), rule);
    }
    let axis = MeshAxis {
        name: axis_name(case).to_owned(),
        size: case.world_size,
    };
    let mesh = MeshHint {
        axes: vec![axis],
        tensors: rules,
        joins: Vec::new(),
    };
    Some(LayoutHint::Mesh(mesh).to_json())
}

/// Returns the name of a coordinate that equals the rank in every fragment.
fn axis_name(case: &Case) -> &str {
    let is_the_rank = |name: &&str| {
        case.fragments.iter().all(|Fragment { piece, .. }| {
            let mut coordinates = piece.topology_coordinates.iter();
            coordinates.any(|(axis, index)| axis == name && Some(*index) == piece.rank())
        })
    };
    let first = case.fragments.iter().take(1);
    first
        .flat_map(|fragment| &fragment.piece.topology_coordinates)
        .map(|(name, _)| name.as_str())
        .filter(|&name| name != "rank")
        .find(is_the_rank)
        .unwrap_or("rank")
}

fn shares_storage(alias: &[RankedPiece], original: &[RankedPiece]) -> bool {
    alias.len() == original.len()
        && alias.iter().zip(original).all(|(ours, theirs)| {
            ours.fragment.tie_group_id.is_some()
                && ours.fragment.tie_group_id == theirs.fragment.tie_group_id
                && ours.piece.payload_file == theirs.piece.payload_file
                && ours.piece.payload_key == theirs.piece.payload_key
        })
}

/// Returns the rule for a tensor that one rank holds, or of which every rank holds one piece.
fn placement_and_pad(pieces: &[RankedPiece], world_size: u64) -> Option<TensorRule> {
    let first = pieces[0].piece;
    let is_on_every_rank = pieces.iter().map(|ranked| ranked.rank).eq(0..world_size);
    let is_cut = |&axis: &usize| {
        let mut extents = pieces
            .iter()
            .map(|ranked| ranked.piece.element_extent.get(axis));
        extents.any(|extent| extent != first.global_shape.get(axis))
    };
    let cut_axes: Vec<usize> = (0..first.global_shape.len()).filter(is_cut).collect();
    let has_one_padding = pieces
        .iter()
        .all(|other| other.piece.padding == first.padding);
    let placement = match cut_axes[..] {
        [] if is_on_every_rank && has_one_padding => Placement::Replicate,
        [] if pieces.len() == 1 => Placement::Only {
            index: pieces[0].rank,
        },
        [dim] if is_on_every_rank => {
            let sizes = sizes_in_rank_order(pieces, dim)?;
            let cut = if has_one_padding {
                cut_with_sizes(&sizes)
            } else if is_chunk(&sizes) && is_padded_to_the_first(pieces, dim) {
                Cut::PaddedChunk
            } else {
                return None;
            };
            Placement::Shard { dim, cut }
        }
        _ => return None,
    };
    Some(TensorRule {
        pad: pad_of(first),
        ..TensorRule::new([placement])
    })
}

fn pad_of(piece: &Piece) -> Option<Pad> {
    if piece.padding.is_zero() {
        return None;
    }
    Some(Pad {
        before: piece.padding.before.clone(),
        after: piece.padding.after.clone(),
    })
}

/// Returns the pieces' sizes along `dim`, or `None` unless they follow each other from its start to
/// its end.
fn sizes_in_rank_order(pieces: &[RankedPiece], dim: usize) -> Option<Vec<u64>> {
    let mut sizes = Vec::new();
    let mut end = 0;
    for RankedPiece { piece, .. } in pieces {
        let size = *piece.element_extent.get(dim)?;
        if size > 0 && piece.element_offset[dim] != end {
            return None;
        }
        end += size;
        sizes.push(size);
    }
    (end == pieces[0].piece.global_shape[dim]).then_some(sizes)
}

fn cut_with_sizes(sizes: &[u64]) -> Cut {
    let is_tensor_split =
        sizes.is_sorted_by(|a, b| a >= b) && sizes[0] - sizes[sizes.len() - 1] <= 1;
    if is_chunk(sizes) {
        Cut::Chunk
    } else if is_tensor_split {
        Cut::TensorSplit
    } else {
        Cut::Sizes(sizes.to_vec())
    }
}

fn is_chunk(sizes: &[u64]) -> bool {
    let mut left: u64 = sizes.iter().sum();
    let share = left.div_ceil(sizes.len() as u64);
    for &size in sizes {
        if size != share.min(left) {
            return false;
        }
        left -= size;
    }
    true
}

/// Returns whether every piece has the first one's padding, plus enough at the end of `dim` to
/// reach the first one's shape.
fn is_padded_to_the_first(pieces: &[RankedPiece], dim: usize) -> bool {
    let first = pieces[0].piece;
    pieces.iter().all(|RankedPiece { piece, .. }| {
        piece.local_shape == first.local_shape
            && piece.padding.before == first.padding.before
            && piece.padding.after[dim] >= first.padding.after[dim]
    })
}

/// Describes the case as a list of boxes. That is possible only if each piece is a payload of its
/// own, under the key that a `boxes` hint implies.
fn boxes_hint(case: &Case) -> Option<Value> {
    let mut boxes = Vec::new();
    for (name, pieces) in ranked_by_tensor(case)? {
        for on_one_rank in pieces.chunk_by(|a, b| a.rank == b.rank) {
            let by_key: BTreeMap<&str, &RankedPiece> = on_one_rank
                .iter()
                .map(|ranked| (ranked.piece.payload_key.as_str(), ranked))
                .collect();
            for number in 0..on_one_rank.len() {
                let key = match on_one_rank.len() {
                    1 => name.to_owned(),
                    _ => format!("{name}#{number}"),
                };
                let RankedPiece { rank, piece, .. } = by_key.get(key.as_str())?;
                boxes.push(PlacedBox {
                    tensor: name.to_owned(),
                    rank: *rank,
                    offset: piece.element_offset.clone(),
                    extent: piece.element_extent.clone(),
                    pad: pad_of(piece),
                });
            }
        }
    }
    let world_size = case.world_size;
    Some(LayoutHint::Boxes(BoxesHint { world_size, boxes }).to_json())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_gets_the_name_of_the_function_that_makes_it() {
        assert_eq!(cut_with_sizes(&[3, 3, 1]), Cut::Chunk);
        assert_eq!(cut_with_sizes(&[2, 2, 2, 0]), Cut::Chunk);
        assert_eq!(cut_with_sizes(&[3, 2, 2]), Cut::TensorSplit);
        assert_eq!(cut_with_sizes(&[2, 3, 2]), Cut::Sizes(vec![2, 3, 2]));
    }
}
