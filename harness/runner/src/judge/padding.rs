//! Scans the elements of a payload that are in none of its pieces.

use std::collections::BTreeSet;

use reshardcheck_compare::TensorValues;
use reshardcheck_core::{Dtype, Piece};
use reshardcheck_support::SystemError;

/// Calls `take` with the flat position and the bits of each element of padding that is not zero.
pub(super) fn scan_padding(
    payload: &TensorValues,
    pieces: &[&Piece],
    mut take: impl FnMut(u64, u64),
) -> Result<(), SystemError> {
    // Tied tensors may share their place in a payload.
    let mut places = BTreeSet::new();
    let distinct = pieces
        .iter()
        .filter(|piece| places.insert((piece.stored_at(), &piece.element_extent)));
    if distinct.map(|piece| piece.elements()).sum::<u64>() == payload.elements() {
        return Ok(());
    }
    let named = named_elements(pieces, payload.elements());
    let width = payload.dtype().width();
    let mut bytes = Vec::new();
    for (first, word) in (0..).step_by(64).zip(named) {
        if word == u64::MAX {
            continue;
        }
        payload.read(first..payload.elements().min(first + 64), &mut bytes)?;
        for (at, element) in (0..).zip(bytes.chunks_exact(width)) {
            if word >> at & 1 == 0 && Dtype::bits(element) != 0 {
                take(first + at, Dtype::bits(element));
            }
        }
    }
    Ok(())
}

/// Returns a bit for each element of the payload, set if a piece has it.
fn named_elements(pieces: &[&Piece], elements: u64) -> Vec<u64> {
    let mut named = vec![0; elements.div_ceil(64) as usize];
    for row in pieces.iter().flat_map(|piece| piece.rows()) {
        let mut done = 0;
        while done < row.len {
            let position = row.stored + done * row.step;
            let run = if row.step == 1 {
                (row.len - done).min(64 - position % 64)
            } else {
                1
            };
            named[(position / 64) as usize] |= u64::MAX >> (64 - run) << (position % 64);
            done += run;
        }
    }
    named
}

#[cfg(test)]
mod tests {
    use reshardcheck_core::View;

    use super::*;

    #[test]
    fn runs_and_strides_are_marked_across_words() {
        let stored = |len, offset, stride| Piece {
            view: Some(View {
                offset,
                payload_shape: vec![130],
                strides: vec![stride],
            }),
            ..Piece::whole("w", Dtype::Uint8, &[len], "f")
        };
        let named = named_elements(&[&stored(66, 63, 1), &stored(2, 0, 2)], 130);
        assert_eq!(named, [1 << 63 | 0b101, u64::MAX, 1]);
    }
}
