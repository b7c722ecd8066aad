//! Defines the piece, which is one region of a tensor and the place where it is stored. Source and
//! target fragments both have one.

use serde::Serialize;

use crate::{Dtype, Region};

/// One region of a logical tensor, and the stored tensor that holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemas", schemars(rename = "TargetFragment"))]
pub struct Piece {
    pub logical_tensor_id: String,
    pub dtype: Dtype,
    pub global_shape: Vec<u64>,
    pub local_shape: Vec<u64>,
    pub element_offset: Vec<u64>,
    pub element_extent: Vec<u64>,
    pub padding: Padding,
    pub payload_file: String,
    pub payload_key: String,
    pub topology_coordinates: Vec<(String, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub view: Option<View>,
}

// The fields of `Padding` and `View` are in alphabetical order because the manifest digest needs sorted keys.

/// The meaningless elements that are stored before and after a region on each axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Padding {
    pub after: Vec<u64>,
    pub before: Vec<u64>,
    pub semantic: PaddingSemantic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum PaddingSemantic {
    None,
    ProducerDeclared,
    ModelMappingDeclared,
}

/// A strided view into a stored tensor. Index `i` of `local_shape` is flat element `offset +
/// sum(i[k] * strides[k])` of the stored tensor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct View {
    pub offset: u64,
    pub payload_shape: Vec<u64>,
    pub strides: Vec<u64>,
}

/// One row of a piece along its last axis. All its numbers count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The row's start in the flattened logical tensor.
    pub global: u64,
    /// The row's start in the flattened stored tensor.
    pub stored: u64,
    /// The distance between the row's elements in the stored tensor.
    pub step: u64,
    pub len: u64,
}

impl Padding {
    pub fn none(axes: usize) -> Self {
        Self {
            after: vec![0; axes],
            before: vec![0; axes],
            semantic: PaddingSemantic::None,
        }
    }

    pub fn is_zero(&self) -> bool {
        self.before
            .iter()
            .chain(&self.after)
            .all(|&amount| amount == 0)
    }
}

impl View {
    /// Returns whether every index of `local_shape` falls inside the stored tensor.
    pub fn fits(&self, local_shape: &[u64]) -> bool {
        if local_shape.contains(&0) {
            return true;
        }
        let last = (local_shape.iter().zip(&self.strides))
            .try_fold(self.offset, |last, (size, stride)| {
                last.checked_add((size - 1).checked_mul(*stride)?)
            });
        matches!((last, element_count(&self.payload_shape)), (Some(last), Some(count)) if last < count)
    }
}

impl Piece {
    /// Makes a piece that is a whole tensor, stored unchanged under its own name.
    pub fn whole(name: &str, dtype: Dtype, shape: &[u64], file: &str) -> Self {
        Self {
            logical_tensor_id: name.to_owned(),
            dtype,
            global_shape: shape.to_vec(),
            local_shape: shape.to_vec(),
            element_offset: vec![0; shape.len()],
            element_extent: shape.to_vec(),
            padding: Padding::none(shape.len()),
            payload_file: file.to_owned(),
            payload_key: name.to_owned(),
            topology_coordinates: vec![("rank".to_owned(), 0)],
            view: None,
        }
    }

    /// Returns this piece narrowed to one region, with no padding.
    pub fn with_region(self, offset: &[u64], extent: &[u64]) -> Self {
        Self {
            local_shape: extent.to_vec(),
            element_offset: offset.to_vec(),
            element_extent: extent.to_vec(),
            padding: Padding::none(extent.len()),
            ..self
        }
    }

    pub fn region(&self) -> Region {
        Region::new(&self.element_offset, &self.element_extent)
    }

    pub fn payload_shape(&self) -> &[u64] {
        self.view
            .as_ref()
            .map_or(&self.local_shape, |view| &view.payload_shape)
    }

    pub fn is_empty(&self) -> bool {
        self.element_extent.contains(&0)
    }

    /// Returns the number of elements in the region, not counting padding.
    pub fn elements(&self) -> u64 {
        element_count(&self.element_extent).unwrap_or(u64::MAX)
    }

    pub fn rank(&self) -> Option<u64> {
        self.topology_coordinates
            .iter()
            .find(|(name, _)| name == "rank")
            .map(|&(_, index)| index)
    }

    /// Returns the position of the region's first element in the stored tensor, and the strides
    /// from there. The result is meaningless for an empty region.
    pub fn stored_at(&self) -> (u64, Vec<u64>) {
        let (offset, strides) = match &self.view {
            Some(view) => (view.offset, view.strides.clone()),
            None => (0, row_major_strides(&self.local_shape)),
        };
        let skipped = (self.padding.before.iter().zip(&strides))
            .fold(0, |sum: u64, (before, stride)| {
                sum.saturating_add(before.saturating_mul(*stride))
            });
        (offset.saturating_add(skipped), strides)
    }

    /// Returns the region's rows in row-major order, computed directly from the format's
    /// definition. The generator and the judge use this, and the engine has its own arithmetic.
    pub fn rows(&self) -> impl Iterator<Item = Row> + use<'_> {
        let (first, strides) = self.stored_at();
        let global_strides = row_major_strides(&self.global_shape);
        let len = self.element_extent.last().copied().unwrap_or(1);
        let count = if self.is_empty() {
            0
        } else {
            self.elements() / len
        };
        (0..count).map(move |number| {
            let mut row = Row {
                global: 0,
                stored: first,
                step: strides.last().copied().unwrap_or(1),
                len,
            };
            let mut rest = number * len;
            for axis in (0..strides.len()).rev() {
                let index = rest % self.element_extent[axis];
                rest /= self.element_extent[axis];
                row.global += (self.element_offset[axis] + index) * global_strides[axis];
                row.stored += index * strides[axis];
            }
            row
        })
    }
}

/// Returns the number of elements in a shape, or `None` if it exceeds `i64::MAX`.
pub fn element_count(shape: &[u64]) -> Option<u64> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape
        .iter()
        .try_fold(1u64, |count, &size| count.checked_mul(size))
        .filter(|&count| count <= i64::MAX as u64)
}

pub fn row_major_strides(shape: &[u64]) -> Vec<u64> {
    let mut strides = vec![1u64; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
    }
    strides
}

/// Returns the index on each axis of a flat row-major position.
pub fn unravel(mut flat: u64, shape: &[u64]) -> Vec<u64> {
    let mut index = vec![0; shape.len()];
    for (position, &size) in index.iter_mut().zip(shape).rev() {
        *position = flat % size.max(1);
        flat /= size.max(1);
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_skip_padding_and_follow_the_view() {
        let mut piece = Piece::whole("w", Dtype::Uint8, &[4, 5], "f").with_region(&[1, 2], &[2, 3]);
        piece.padding.before = vec![1, 0];
        piece.local_shape = vec![3, 3];
        piece.view = Some(View {
            offset: 2,
            payload_shape: vec![11],
            strides: vec![1, 3],
        });
        let rows: Vec<_> = piece
            .rows()
            .map(|row| (row.global, row.stored, row.step, row.len))
            .collect();
        assert_eq!(rows, [(7, 3, 3, 3), (12, 4, 3, 3)]);
    }

    #[test]
    fn a_scalar_is_one_row_and_an_empty_box_none() {
        assert_eq!(Piece::whole("s", Dtype::Uint8, &[], "f").rows().count(), 1);
        assert_eq!(
            Piece::whole("e", Dtype::Uint8, &[3, 0], "f").rows().count(),
            0
        );
    }
}
