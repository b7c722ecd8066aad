//! Recognises a matrix whose rows and columns have changed places.

use std::collections::BTreeSet;

use reshardcheck_format::row_major_strides;

use super::Observed;

pub(super) fn transpose(matrix: &[u64], rows: u64, columns: u64) -> Vec<u64> {
    (0..columns)
        .flat_map(|column| (0..rows).map(move |row| matrix[(row * columns + column) as usize]))
        .collect()
}

/// Whether the matrix, or each source shard of it that is wrong, was read or written column-major.
pub(super) fn is_transposed(
    observed: &Observed,
    expected: &[u64],
    actual: &[u64],
    source_boxes: &BTreeSet<(Vec<u64>, Vec<u64>)>,
) -> bool {
    let &[rows, columns] = observed.extent else {
        return false;
    };
    let swapped = |right: &[u64], got: &[u64], rows, columns| {
        got == transpose(right, rows, columns) || right == transpose(got, rows, columns)
    };
    if swapped(expected, actual, rows, columns) {
        return true;
    }
    let mut explained = 0;
    for (offset, extent) in source_boxes {
        let start = |axis: usize| {
            offset[axis]
                .checked_sub(observed.offset[axis])
                .filter(|start| start + extent[axis] <= observed.extent[axis])
        };
        let (Some(top), Some(left)) = (start(0), start(1)) else {
            continue;
        };
        let stride = row_major_strides(observed.extent)[0];
        let cut = |matrix: &[u64]| -> Vec<u64> {
            (top..top + extent[0])
                .flat_map(|row| {
                    (left..left + extent[1]).map(move |column| (row * stride + column) as usize)
                })
                .map(|at| matrix[at])
                .collect()
        };
        let (right, got) = (cut(expected), cut(actual));
        if swapped(&right, &got, extent[0], extent[1]) {
            explained += right
                .iter()
                .zip(&got)
                .filter(|(right, got)| right != got)
                .count();
        }
    }
    explained
        == expected
            .iter()
            .zip(actual)
            .filter(|(right, got)| right != got)
            .count()
}
