//! Damages a case so that a tensor's regions leave a gap or overlap.

use reshardcheck_case::Replica;
use reshardcheck_core::Piece;

use super::bits::flip_last;
use super::edit::Choice::{self, First, Last};
use crate::draft::Draft;

/// Returns one fragment for each box of the tensors that are cut into several.
fn parts(draft: &Draft) -> Vec<usize> {
    let mut parts = draft.filled();
    parts.dedup_by_key(|index| {
        let piece = draft.piece(*index);
        (&piece.logical_tensor_id, &piece.element_offset)
    });
    parts.retain(|&index| draft.piece(index).element_extent != draft.piece(index).global_shape);
    parts
}

pub(super) fn drop_box(draft: &mut Draft, choice: Choice) -> Option<()> {
    let copies = draft.copies(choice.of(parts(draft))?);
    draft.remove(&copies);
    Some(())
}

pub(super) fn shorten(draft: &mut Draft, choice: Choice) -> Option<()> {
    resize(draft, choice, 0, -1)
}

pub(super) fn lengthen_first(draft: &mut Draft) -> Option<()> {
    resize(draft, First, 0, 1)
}

pub(super) fn shift_last(draft: &mut Draft) -> Option<()> {
    resize(draft, Last, -1, 0)
}

pub(super) fn shift_last_row_block(draft: &mut Draft) -> Option<()> {
    let is_below_another = |&index: &usize| draft.piece(index).element_offset[0] > 0;
    let index = Last.of(parts(draft).into_iter().filter(is_below_another))?;
    draft.move_region(index, 0, -1, 0)
}

/// Moves a box by `shift` and grows it by `growth`, on the innermost axis that has room for that.
fn resize(draft: &mut Draft, choice: Choice, shift: i64, growth: i64) -> Option<()> {
    let mut candidates = Vec::new();
    for index in parts(draft) {
        let piece = draft.piece(index);
        let axis =
            (0..piece.global_shape.len()).rfind(|&axis| has_room(piece, axis, shift, growth));
        candidates.extend(axis.map(|axis| (index, axis)));
    }
    let (index, axis) = choice.of(candidates)?;
    draft.move_region(index, axis, shift, growth)
}

/// Returns whether the piece is cut on `axis`, and after the change would still be inside its
/// tensor and not empty.
fn has_room(piece: &Piece, axis: usize, shift: i64, growth: i64) -> bool {
    let start = piece.element_offset[axis] as i64 + shift;
    let len = piece.element_extent[axis] as i64 + growth;
    let is_cut = piece.element_extent[axis] < piece.global_shape[axis];
    is_cut && start >= 0 && len > 0 && start + len <= piece.global_shape[axis] as i64
}

pub(super) fn empty_a_tensor(draft: &mut Draft) -> Option<()> {
    let is_whole =
        |&index: &usize| draft.piece(index).element_extent == draft.piece(index).global_shape;
    let index = Last.of(draft.filled().into_iter().filter(is_whole))?;
    let &rows = draft.piece(index).global_shape.first()?;
    draft.move_region(index, 0, 0, -(rows as i64))
}

pub(super) fn replace_neighbour(draft: &mut Draft) -> Option<()> {
    let parts = parts(draft);
    let are_alike = |pair: &&[usize]| {
        let kept = draft.piece(pair[0]);
        let moved = draft.piece(pair[1]);
        kept.logical_tensor_id == moved.logical_tensor_id
            && kept.element_extent == moved.element_extent
    };
    let pair = Last.of(parts.windows(2).filter(are_alike))?;
    let offset = draft.piece(pair[0]).element_offset.clone();
    for copy in draft.copies(pair[1]) {
        let moved = &mut draft.case.fragments[copy];
        moved.piece.element_offset = offset.clone();
        // If it kept its group id, it would count as more replicas of the box that it lands on.
        if let Some(id) = &mut moved.replica.group_id {
            id.push_str("-moved");
        }
    }
    Some(())
}

pub(super) fn undeclared_copy(draft: &mut Draft) -> Option<()> {
    let mut copy = draft.case.fragments[First.of(draft.filled())?].clone();
    let host = draft.case.fragments.last()?;
    copy.fragment_id = "zz-copy".to_owned();
    copy.replica = Replica::NONE;
    copy.shard_file_id = host.shard_file_id.clone();
    copy.shard_digest_ref = host.shard_digest_ref.clone();
    copy.piece.topology_coordinates = host.piece.topology_coordinates.clone();
    copy.piece.payload_file = host.piece.payload_file.clone();
    copy.piece.payload_key.push_str("#copy");
    let index = draft.case.fragments.len();
    draft.case.fragments.push(copy);
    draft.cut_fragment(index);
    draft.alter(index, flip_last)
}
