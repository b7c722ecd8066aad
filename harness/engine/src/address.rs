//! Computes where a piece's elements are in its payload.
//!
//! The generator and the judge compute this with other code, so a mistake here cannot hide behind
//! the same mistake there.

use reshardcheck_core::{Chunk, Dims, PendingOperations, Piece};

/// The position of a piece's first element in its payload, and its strides, all in elements. It is
/// meaningless for an empty piece.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PayloadAddress {
    pub(crate) first: u64,
    pub(crate) strides: Dims,
}

impl PayloadAddress {
    pub(crate) fn of(piece: &Piece) -> Self {
        let mut address = match &piece.view {
            Some(view) => Self {
                first: view.offset,
                strides: Dims::from_slice(&view.strides),
            },
            None => Self {
                first: 0,
                strides: packed_strides(&piece.local_shape),
            },
        };
        for (axis, &before) in piece.padding.before.iter().enumerate() {
            let skipped = before.saturating_mul(address.strides[axis]);
            address.first = address.first.saturating_add(skipped);
        }
        address
    }
}

/// Returns the strides of a row-major array that has no gaps.
pub(crate) fn packed_strides(shape: &[u64]) -> Dims {
    let mut strides = Dims::from_slice(shape);
    let mut inner = 1u64;
    for stride in strides.iter_mut().rev() {
        let len = std::mem::replace(stride, inner);
        inner = inner.saturating_mul(len.max(1));
    }
    strides
}

/// The file and the byte at which a payload begins.
#[derive(Clone, Copy)]
pub(crate) struct PayloadStart {
    pub(crate) file: usize,
    pub(crate) byte: u64,
}

pub(crate) fn chunk_of(piece: &Piece, tensor: usize, payload: PayloadStart) -> Chunk {
    let address = PayloadAddress::of(piece);
    let skipped = match piece.is_empty() {
        true => 0,
        false => address.first * piece.dtype.width() as u64,
    };
    Chunk {
        tensor,
        file: payload.file,
        region: piece.region(),
        start: payload.byte + skipped,
        strides: address.strides,
        lazy: PendingOperations::default(),
        replica_group: None,
    }
}

#[cfg(test)]
mod tests {
    use reshardcheck_core::{Dtype, View};

    use super::*;

    #[test]
    fn padding_before_the_region_is_skipped_along_the_strides() {
        let mut piece = Piece::whole("w", Dtype::Int16, &[4, 5], "f").with_region(&[1, 2], &[2, 3]);
        piece.padding.before = vec![1, 2];
        piece.local_shape = vec![3, 6];
        let payload = PayloadStart { file: 0, byte: 100 };
        let plain = chunk_of(&piece, 0, payload);
        assert_eq!((plain.start, &*plain.strides), (116, &[6, 1][..]));

        piece.view = Some(View {
            offset: 2,
            payload_shape: vec![20],
            strides: vec![1, 3],
        });
        let transposed = chunk_of(&piece, 0, payload);
        assert_eq!((transposed.start, &*transposed.strides), (118, &[1, 3][..]));
    }
}
