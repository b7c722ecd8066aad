//! Damages the stored payloads and leaves the records as they were.

use reshardcheck_core::{Dtype, element_count};

use super::edit::Choice::{self, First, Last};
use super::edit::is_same_payload;
use crate::draft::Draft;
use crate::shard::StoredTensor;

pub(super) fn cut(mut bytes: Vec<u8>, count: usize) -> Option<Vec<u8>> {
    bytes.truncate(bytes.len() - count);
    Some(bytes)
}

/// Stores a payload in another shape or dtype. Digests that no longer match it become null.
pub(super) fn store_changed(
    draft: &mut Draft,
    choice: Choice,
    change: fn(&mut StoredTensor) -> Option<()>,
) -> Option<()> {
    let place = |&index: &usize| (&draft.piece(index).payload_key, draft.piece(index).rank());
    let mut payloads = draft.filled();
    payloads.sort_by_key(place);
    payloads.dedup_by_key(|index| place(index));
    let index = choice.of(payloads)?;
    let piece = draft.piece(index).clone();
    let stored = draft.payload(index)?;
    let before = stored.clone();
    change(stored)?;
    if stored.dtype == before.dtype && stored.shape == before.shape {
        return None;
    }
    if stored.bytes != before.bytes {
        for fragment in &mut draft.case.fragments {
            if is_same_payload(&fragment.piece, &piece) {
                fragment.fragment_digest = None;
            }
        }
    }
    Some(())
}

pub(super) fn reverse_axes(stored: &mut StoredTensor) -> Option<()> {
    stored.shape.reverse();
    Some(())
}

pub(super) fn unsqueeze(stored: &mut StoredTensor) -> Option<()> {
    stored.shape.insert(0, 1);
    Some(())
}

pub(super) fn lengthen(stored: &mut StoredTensor, rows: i64) -> Option<()> {
    let first = stored.shape.first_mut()?;
    *first = first.checked_add_signed(rows)?;
    stored.bytes.resize(
        element_count(&stored.shape)? as usize * stored.dtype.width(),
        1,
    );
    Some(())
}

pub(super) fn trade_a_row(draft: &mut Draft) -> Option<()> {
    store_changed(draft, First, |stored| lengthen(stored, -1))?;
    store_changed(draft, Last, |stored| lengthen(stored, 1))?;
    let is_wrong = |index: usize| {
        let piece = draft.piece(index);
        draft.shards[&piece.payload_file][&piece.payload_key].shape != piece.payload_shape()
    };
    draft.filled().into_iter().any(is_wrong).then_some(())
}

pub(super) fn relabel(stored: &mut StoredTensor) -> Option<()> {
    stored.dtype = match stored.dtype {
        Dtype::Float32 => Dtype::Int32,
        Dtype::Bfloat16 => Dtype::Float16,
        Dtype::Float8E4m3fn => Dtype::Float8E5m2,
        Dtype::Int8 | Dtype::Bool => Dtype::Uint8,
        own => *Dtype::UNPACKED.iter().rfind(|other| {
            other.width() == own.width() && **other != own && !other.is_extended()
        })?,
    };
    Some(())
}

pub(super) fn narrow(stored: &mut StoredTensor) -> Option<()> {
    if stored.dtype != Dtype::Float32 {
        return None;
    }
    stored.dtype = Dtype::Bfloat16;
    stored.bytes = stored
        .bytes
        .chunks(4)
        .flat_map(|element| [element[2], element[3]])
        .collect();
    Some(())
}

pub(super) fn rekey(draft: &mut Draft) -> Option<()> {
    let piece = draft.piece(Last.of(draft.filled())?).clone();
    let shard = draft.shards.get_mut(&piece.payload_file)?;
    let stored = shard.remove(&piece.payload_key)?;
    shard.insert(format!("module.{}", piece.payload_key), stored);
    Some(())
}
