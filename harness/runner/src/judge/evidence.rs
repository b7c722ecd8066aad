//! Collects from a case what a wrong value might have come from.

use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Dtype, Piece, by_payload};

use super::bytes::Bytes;
use crate::TestCase;
use reshardcheck_compare::diagnose::Evidence;

/// At most this many elements are read, of oracles and again of source payloads.
const ELEMENTS: u64 = 1 << 20;

/// The evidence about `wrong`'s tensor. A diagnosis is a courtesy, so what cannot be read is left out.
pub(super) fn gather(
    case: &TestCase,
    oracle_bytes: &mut Bytes,
    oracle_header: &Header,
    wrong: &Piece,
) -> Evidence {
    let (dtype, width) = (wrong.dtype, wrong.dtype.width());
    let mut evidence = Evidence::new(dtype);
    let mut oracles: Vec<_> = case
        .case
        .oracles
        .iter()
        .filter(|oracle| oracle.dtype == dtype)
        .collect();
    oracles.sort_by_key(|oracle| oracle.logical_tensor_id != wrong.logical_tensor_id);
    let mut budget = ELEMENTS * width as u64;
    for oracle in oracles {
        if let Some(entry) = oracle_header
            .entries
            .get(&oracle.payload_key)
            .filter(|entry| entry.len <= budget)
            && let Ok(bytes) = oracle_bytes.read_vec(entry.start, entry.len)
        {
            budget -= entry.len;
            evidence.add_tensor(&oracle.logical_tensor_id, &oracle.shape, bytes);
        }
    }

    let pieces = || {
        case.case
            .fragments
            .iter()
            .map(|fragment| &fragment.piece)
            .filter(|piece| piece.dtype == dtype)
    };
    for piece in pieces().filter(|piece| piece.logical_tensor_id == wrong.logical_tensor_id) {
        evidence.add_source_box(&piece.element_offset, &piece.element_extent);
    }
    let mut budget = ELEMENTS * width as u64;
    for (file, payloads) in by_payload(pieces()).into_iter().take(256) {
        let Ok((header, mut bytes)) = case
            .open(file)
            .and_then(|bytes| Ok((bytes.header()?, bytes)))
        else {
            continue;
        };
        for (key, pieces) in payloads {
            if let Some(entry) = header.entries.get(key).filter(|entry| entry.len <= budget)
                && let Ok(stored) = bytes.read_vec(entry.start, entry.len)
            {
                budget -= entry.len;
                evidence.add_padding(padding_of(&stored, &pieces).map(|(_, bits)| bits));
            }
        }
    }
    evidence
}

/// The position and bits of each element of a payload that is in none of its pieces' boxes.
pub(super) fn padding_of<'a>(
    stored: &'a [u8],
    pieces: &[&Piece],
) -> impl Iterator<Item = (usize, u64)> + use<'a> {
    let width = pieces[0].dtype.width();
    let mut is_named = vec![false; stored.len() / width];
    for row in pieces.iter().flat_map(|piece| piece.rows()) {
        (0..row.len).for_each(|number| is_named[(row.stored + number * row.step) as usize] = true);
    }
    stored
        .chunks_exact(width)
        .map(Dtype::bits)
        .enumerate()
        .filter(move |&(position, _)| !is_named[position])
}
