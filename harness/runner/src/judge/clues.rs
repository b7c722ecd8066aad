//! Collects from a case what may explain a wrong tensor.

use std::collections::{BTreeSet, HashSet};

use reshardcheck_case::by_payload;
use reshardcheck_compare::TensorValues;
use reshardcheck_compare::diagnose::CaseClues;
use reshardcheck_core::{Dtype, Piece, Region};
use reshardcheck_support::SystemError;

use super::padding::scan_padding;
use super::payload_file::PayloadFile;
use crate::TestCase;

/// The most files of the source that are searched for padding, and the most values that are kept from it.
const FILES: usize = 256;
const PADDING_VALUES: usize = 1 << 16;

pub(super) fn gather(
    case: &TestCase,
    expected: &TensorValues,
    target: &[Piece],
) -> Result<CaseClues, SystemError> {
    let source = case
        .record()
        .fragments
        .iter()
        .map(|fragment| &fragment.piece);
    let cuts = vec![
        regions_of(expected.name(), source),
        regions_of(expected.name(), target),
    ];
    let mut padding = source_padding(case, expected.dtype())?;
    let width = expected.dtype().width();
    // Nearly every byte occurs in a tensor of bytes.
    if width > 1 && !padding.is_empty() {
        expected.scan(|_, bytes| {
            for element in bytes.chunks_exact(width) {
                padding.remove(&Dtype::bits(element));
            }
        })?;
    }
    Ok(CaseClues { padding, cuts })
}

/// Lists the distinct regions of one tensor that are not empty, in order.
fn regions_of<'p>(tensor: &str, pieces: impl IntoIterator<Item = &'p Piece>) -> Vec<Region> {
    let own = pieces
        .into_iter()
        .filter(|piece| piece.logical_tensor_id == tensor && !piece.is_empty());
    own.map(Piece::region)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// Collects the values other than zero in the padding of the source's payloads of one dtype.
pub(super) fn source_padding(case: &TestCase, dtype: Dtype) -> Result<HashSet<u64>, SystemError> {
    let pieces = case
        .record()
        .fragments
        .iter()
        .map(|fragment| &fragment.piece);
    let mut values = HashSet::new();
    for (name, payloads) in by_payload(pieces.filter(|piece| piece.dtype == dtype))
        .into_iter()
        .take(FILES)
    {
        // A diagnosis is a courtesy, so what cannot be opened is left out.
        let Ok(file) = PayloadFile::of_case(case, name) else {
            continue;
        };
        let reader = file.reader();
        for (key, pieces) in payloads {
            let Some(position) = file.position(key) else {
                continue;
            };
            scan_padding(&reader.values(position), &pieces, |_, bits| {
                if values.len() < PADDING_VALUES {
                    values.insert(bits);
                }
            })?;
        }
    }
    Ok(values)
}
