//! Finds padding of a target that did not come out as zero bytes.

use std::collections::HashSet;

use reshardcheck_compare::TensorValues;
use reshardcheck_compare::diagnose::{Cause, POISON};
use reshardcheck_core::{Dtype, Error, Piece, unravel};

use super::clues::source_padding;
use super::finding::{DirtyPadding, Finding, Whereabouts};
use super::oracles::OracleReader;
use super::padding::scan_padding;

/// The number of distinct values from which the cause is judged.
const SAMPLE_LEN: usize = 1 << 12;

pub(super) fn find(
    oracles: &OracleReader,
    payload: &TensorValues,
    pieces: &[&Piece],
    place: &Whereabouts,
) -> Result<Option<Finding>, Error> {
    let mut first = None;
    let mut count = 0;
    let mut sample = HashSet::new();
    scan_padding(payload, pieces, |position, bits| {
        first.get_or_insert((position, bits));
        count += 1;
        if sample.len() < SAMPLE_LEN {
            sample.insert(bits);
        }
    })?;
    let Some((position, bits)) = first else {
        return Ok(None);
    };
    Ok(Some(Finding::DirtyPadding(Box::new(DirtyPadding {
        tensor: pieces[0].logical_tensor_id.clone(),
        place: place.clone(),
        count,
        index: unravel(position, payload.shape()),
        dtype: payload.dtype(),
        bits,
        cause: cause_of(oracles, pieces, payload.dtype(), sample)?,
    }))))
}

fn cause_of(
    oracles: &OracleReader,
    pieces: &[&Piece],
    dtype: Dtype,
    mut sample: HashSet<u64>,
) -> Result<Option<Cause>, Error> {
    let width = dtype.width();
    if sample == HashSet::from([Dtype::bits(&[POISON; 8][..width])]) {
        return Ok(Some(Cause::PaddingUnwritten));
    }
    if dtype != Dtype::Bool && sample.is_subset(&source_padding(oracles.oracles.case, dtype)?) {
        return Ok(Some(Cause::PaddingCopied));
    }
    let tensors: HashSet<&str> = pieces
        .iter()
        .map(|piece| &*piece.logical_tensor_id)
        .collect();
    for tensor in tensors {
        let expected = oracles.expected(oracles.oracles.index_of(tensor)?, dtype);
        expected.scan(|_, bytes| {
            for element in bytes.chunks_exact(width) {
                sample.remove(&Dtype::bits(element));
            }
        })?;
    }
    Ok((width > 1 && sample.is_empty()).then_some(Cause::PaddingHoldsData))
}
