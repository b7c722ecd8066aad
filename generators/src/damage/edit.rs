//! Provides the steps that several kinds of damage share. Each step keeps the digests true to the
//! bytes.

use std::collections::BTreeSet;

use reshardcheck_core::Piece;

use super::bits::Alteration;
use crate::draft::{Draft, FileChange, FileEdit, byte_runs};
use crate::layout::with_padding;
use crate::shard::tensor_buffer;

/// The choice of which of several candidates is damaged.
#[derive(Clone, Copy)]
pub(super) enum Choice {
    First,
    Middle,
    Last,
}

impl Choice {
    pub(super) fn of<T>(self, candidates: impl IntoIterator<Item = T>) -> Option<T> {
        let mut candidates: Vec<T> = candidates.into_iter().collect();
        let last = candidates.len().checked_sub(1)?;
        Some(candidates.swap_remove(match self {
            Self::First => 0,
            Self::Middle => candidates.len() / 2,
            Self::Last => last,
        }))
    }
}

impl Draft {
    pub(super) fn piece(&self, index: usize) -> &Piece {
        &self.case.fragments[index].piece
    }

    /// Returns the fragments that hold elements, sorted by tensor and then by position.
    pub(super) fn filled(&self) -> Vec<usize> {
        let mut filled = self.filled_where(|_| true);
        filled.sort_by_key(|&index| {
            (
                &self.piece(index).logical_tensor_id,
                &self.piece(index).element_offset,
            )
        });
        filled
    }

    /// Returns the fragment at `index` and its replicas.
    pub(super) fn copies(&self, index: usize) -> Vec<usize> {
        let ours = self.piece(index);
        self.filled_where(|piece| {
            piece.element_offset == ours.element_offset
                && piece.logical_tensor_id == ours.logical_tensor_id
        })
    }

    /// Returns the fragments that start at the same stored element as the one at `index`, including
    /// that one.
    fn sharers(&self, index: usize) -> Vec<usize> {
        let ours = self.piece(index);
        self.filled_where(|piece| {
            is_same_payload(piece, ours) && piece.stored_at().0 == ours.stored_at().0
        })
    }

    /// Returns whether no other fragment starts at the same stored element as the one at `index`.
    pub(super) fn owns_its_bytes(&self, index: usize) -> bool {
        self.sharers(index).len() == 1
    }

    fn filled_where(&self, test: impl Fn(&Piece) -> bool) -> Vec<usize> {
        let indices = 0..self.case.fragments.len();
        indices
            .filter(|&index| !self.piece(index).is_empty() && test(self.piece(index)))
            .collect()
    }

    /// Recomputes the digest of every fragment in the payload of the one at `index`.
    fn digest_payload(&mut self, index: usize) {
        for other in 0..self.case.fragments.len() {
            if is_same_payload(self.piece(other), self.piece(index)) {
                self.digest_fragment(other);
            }
        }
    }

    /// Moves and resizes a box and its replicas along one axis. A payload without a view is cut
    /// again to fit.
    pub(super) fn move_region(
        &mut self,
        index: usize,
        axis: usize,
        shift: i64,
        growth: i64,
    ) -> Option<()> {
        for copy in self.copies(index) {
            let mut piece = self.piece(copy).clone();
            piece.element_offset[axis] = piece.element_offset[axis].checked_add_signed(shift)?;
            piece.element_extent[axis] = piece.element_extent[axis].checked_add_signed(growth)?;
            let padding = piece.padding.clone();
            let piece = with_padding(piece, &padding.before, &padding.after, padding.semantic);
            let is_inside =
                piece.element_offset[axis] + piece.element_extent[axis] <= piece.global_shape[axis];
            let can_store = piece
                .view
                .as_ref()
                .map_or(self.owns_its_bytes(copy), |view| {
                    view.fits(&piece.local_shape)
                });
            if !is_inside || !can_store {
                return None;
            }
            self.case.fragments[copy].piece = piece;
            if self.piece(copy).view.is_none() {
                self.remove_payload(copy)?;
                self.cut_fragment(copy);
            }
            self.digest_payload(copy);
        }
        Some(())
    }

    pub(super) fn remove_payload(&mut self, index: usize) -> Option<()> {
        let piece = &self.case.fragments[index].piece;
        self.shards
            .get_mut(&piece.payload_file)?
            .remove(&piece.payload_key)
            .map(drop)
    }

    /// Removes the fragments at `indices`, which must be ascending, and the payloads and files that
    /// only they named.
    pub(super) fn remove(&mut self, indices: &[usize]) {
        for &index in indices.iter().rev() {
            self.case.fragments.remove(index);
        }
        let pieces = self.case.fragments.iter().map(|fragment| &fragment.piece);
        let named: BTreeSet<_> = pieces
            .map(|piece| (&piece.payload_file, &piece.payload_key))
            .collect();
        for (file, shard) in &mut self.shards {
            shard.retain(|key, _| named.contains(&(file, key)));
        }
        self.shards.retain(|_, shard| !shard.is_empty());
    }

    /// Changes the bytes of a fragment's box in its payload. Returns `None` if that changed
    /// nothing.
    pub(crate) fn alter(&mut self, index: usize, change: Alteration) -> Option<()> {
        let piece = self.piece(index).clone();
        let before = self.region_digest(index);
        let mut bytes = tensor_buffer(piece.elements() as usize * piece.dtype.width());
        self.region_runs(index)
            .for_each(|run| bytes.extend_from_slice(run));
        change(&mut bytes, piece.dtype.width());
        let stored = self.payload(index)?;
        let mut done = 0;
        for run in byte_runs(&piece) {
            stored.bytes[run.stored..][..run.len].copy_from_slice(&bytes[done..][..run.len]);
            done += run.len;
        }
        if self.region_digest(index) == before {
            return None;
        }
        self.digest_payload(index);
        Some(())
    }

    /// Returns the name of a shard that holds elements.
    pub(super) fn shard(&self, choice: Choice) -> Option<String> {
        let by_rank: BTreeSet<_> = self
            .filled()
            .into_iter()
            .map(|index| (self.piece(index).rank(), &self.piece(index).payload_file))
            .collect();
        choice.of(by_rank).map(|(_, file)| file.clone())
    }

    pub(super) fn edit_shard(&mut self, choice: Choice, change: FileChange) -> Option<()> {
        let file = self.shard(choice)?;
        self.file_edit = Some(FileEdit { file, change });
        Some(())
    }
}

pub(super) fn is_same_payload(a: &Piece, b: &Piece) -> bool {
    a.payload_file == b.payload_file && a.payload_key == b.payload_key
}
