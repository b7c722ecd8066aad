//! Describes padding that did not come out as zero bytes.

use reshardcheck_format::tensor_file::Entry;
use reshardcheck_format::{Piece, unravel};
use reshardcheck_support::text::{counted, quoted};

use super::bytes::Bytes;
use super::compare::Comparison;
use super::evidence::padding_of;
use super::{Finding, STRAY_BYTES};

pub(super) fn finding(
    comparison: &mut Comparison,
    bytes: &mut Bytes,
    entry: &Entry,
    pieces: &[&Piece],
    place: &str,
) -> Finding {
    let piece = pieces[0];
    let mut finding = Finding::plain(format!(
        "tensor {}, {place}: its padding is not zero",
        quoted(&piece.logical_tensor_id)
    ));
    let stored = (entry.len <= STRAY_BYTES)
        .then(|| bytes.read_vec(entry.start, entry.len).ok())
        .flatten()
        .unwrap_or_default();
    if stored.is_empty() {
        return finding;
    }
    let set = || padding_of(&stored, pieces).filter(|&(_, bits)| bits != 0);
    if let Some((position, bits)) = set().next() {
        let (index, count) = (
            unravel(position as u64, &entry.shape),
            counted(set().count(), "element"),
        );
        finding.message += &format!(
            " in {count}; at stored index {index:?} expected zero bytes, got {}",
            piece.dtype.show(bits)
        );
        finding.causes = comparison.evidence(piece).explain_padding(
            &set()
                .map(|(_, bits)| bits)
                .take(1 << 16)
                .collect::<Vec<_>>(),
        );
    }
    finding
}
