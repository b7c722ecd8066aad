//! Makes views that store a local shape in unusual ways.

use reshardcheck_core::{View, element_count, row_major_strides};

/// Returns a view that starts three elements into a flat payload and leaves two after it.
pub(crate) fn offset_view(shape: &[u64]) -> View {
    View {
        offset: 3,
        payload_shape: vec![element_count(shape).unwrap_or(0) + 5],
        strides: row_major_strides(shape),
    }
}

/// Returns a view of every other stored element.
pub(crate) fn stepped_view(shape: &[u64]) -> View {
    let strides = row_major_strides(shape)
        .iter()
        .map(|stride| stride * 2)
        .collect();
    View {
        offset: 1,
        payload_shape: [shape, &[2]].concat(),
        strides,
    }
}

/// Returns a view of the middle of a payload that is larger by two on every axis.
pub(crate) fn window_view(shape: &[u64]) -> View {
    let payload_shape: Vec<u64> = shape.iter().map(|size| size + 2).collect();
    let strides = row_major_strides(&payload_shape);
    View {
        offset: strides.iter().sum(),
        payload_shape,
        strides,
    }
}

/// Returns a column-major view of a payload that has the local shape.
pub(crate) fn column_major_view(shape: &[u64]) -> View {
    let reversed: Vec<u64> = shape.iter().rev().copied().collect();
    View {
        offset: 0,
        payload_shape: shape.to_vec(),
        strides: row_major_strides(&reversed).into_iter().rev().collect(),
    }
}

/// Returns a row-major view with a large stride on each axis of length 1, where the stride does not
/// matter.
pub(crate) fn loose_unit_stride_view(shape: &[u64]) -> View {
    let strides = row_major_strides(shape)
        .into_iter()
        .zip(shape)
        .map(|(stride, &size)| if size == 1 { 999 } else { stride });
    View {
        offset: 0,
        payload_shape: shape.to_vec(),
        strides: strides.collect(),
    }
}

/// Returns a view in which one stored row stands for all. The tensor's rows must be equal.
pub(crate) fn broadcast_view(shape: &[u64]) -> View {
    let mut strides = row_major_strides(shape);
    strides[0] = 0;
    View {
        offset: 0,
        payload_shape: shape[1..].to_vec(),
        strides,
    }
}
