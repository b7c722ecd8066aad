//! Faults in which a check of the stored payloads lets too much through.

use reshardcheck_case::Fragment;
use reshardcheck_core::Piece;

use crate::fault::{Fault, on_load, payload_is_sound};
use crate::loaded_job::{Array, LoadedJob, count, stored_positions};

pub(super) const FAULTS: &[Fault] = &[
    payload_is_sound("payload-shape-by-count", |piece, array| {
        shape_by(piece, array, |got, declared| count(got) == count(declared))
    }),
    payload_is_sound("long-payload-trimmed", |piece, array| {
        shape_by(piece, array, is_large_enough)
    }),
    payload_is_sound("payload-squeezed", |piece, array| {
        shape_by(piece, array, |got, declared| {
            squeezed(got) == squeezed(declared)
        })
    }),
    payload_is_sound("payload-dtype-by-width", |piece, array| {
        dtype_by(piece, array, |got| got.dtype.width() == piece.dtype.width())
    }),
    payload_is_sound("float-payloads-cast", |piece, array| {
        dtype_by(piece, array, |got| can_cast(got, piece))
    }),
    payload_is_sound("only-needed-bytes-read", has_the_needed_bytes),
    on_load("missing-key-skipped", fill_missing_keys),
    on_load("missing-replica-file-skipped", skip_missing_replicas),
];

fn shape_by(piece: &Piece, array: Option<&Array>, agree: fn(&[u64], &[u64]) -> bool) -> bool {
    array.is_some_and(|array| {
        array.is_whole() && array.dtype == piece.dtype && agree(&array.shape, piece.payload_shape())
    })
}

fn dtype_by(piece: &Piece, array: Option<&Array>, suits: impl Fn(&Array) -> bool) -> bool {
    array.is_some_and(|array| {
        array.is_whole() && array.shape == piece.payload_shape() && suits(array)
    })
}

fn is_large_enough(got: &[u64], declared: &[u64]) -> bool {
    got.len() == declared.len()
        && got
            .iter()
            .zip(declared)
            .all(|(got, declared)| got >= declared)
}

fn squeezed(shape: &[u64]) -> Vec<u64> {
    shape.iter().copied().filter(|&size| size != 1).collect()
}

fn can_cast(array: &Array, piece: &Piece) -> bool {
    array.dtype == piece.dtype || array.dtype.is_float() && piece.dtype.is_float()
}

fn has_the_needed_bytes(piece: &Piece, array: Option<&Array>) -> bool {
    array.is_some_and(|array| {
        array.matches(piece)
            && stored_positions(piece)
                .iter()
                .all(|&at| at < array.values.len())
    })
}

fn fill_missing_keys(job: &mut LoadedJob) {
    for Fragment { piece, .. } in &job.source {
        if let Some(arrays) = job.files.get_mut(&piece.payload_file) {
            let payload = arrays.entry(piece.payload_key.clone());
            payload.or_insert_with(|| Array::zeros(piece.dtype, piece.payload_shape()));
        }
    }
}

fn skip_missing_replicas(job: &mut LoadedJob) {
    job.source
        .retain(|f| f.replica.member_index == 0 || job.files.contains_key(&f.piece.payload_file));
}
