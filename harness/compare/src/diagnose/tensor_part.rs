//! Names a part of a tensor as a person would.

use std::fmt;
use std::ops::Range;

use reshardcheck_core::Region;

use super::grid::ElementRange;
use crate::read::geometry::regions_of;

/// A part of a tensor, in the simplest terms that describe it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TensorPart {
    Scalar,
    /// A range of a vector's elements.
    Elements(Range<u64>),
    /// A range on the first axis.
    Rows(Range<u64>),
    /// A range on the last axis.
    Columns(Range<u64>),
    Region(Region),
    /// A range of positions in row-major order.
    Flat(Range<u64>),
    /// A block of the matrix that results from merging the leading axes into one.
    Flattened {
        rows: Range<u64>,
        columns: Range<u64>,
    },
}

impl TensorPart {
    pub(super) fn of_region(region: &Region, shape: &[u64]) -> Self {
        let range = |axis: usize| region.offset[axis]..region.end(axis);
        match shape.len() {
            0 => Self::Scalar,
            1 => Self::Elements(range(0)),
            _ if region.extent[1..] == shape[1..] => Self::Rows(range(0)),
            axes if region.extent[..axes - 1] == shape[..axes - 1] => {
                Self::Columns(range(axes - 1))
            }
            _ => Self::Region(region.clone()),
        }
    }

    /// Names `range` in a tensor of `shape`. `split` is the first column axis of the tensor's grid.
    pub(super) fn of_range(range: &ElementRange, shape: &[u64], split: usize) -> Self {
        match range.clone() {
            ElementRange::Run(run) => match one_region(shape, &run) {
                Some(region) => Self::of_region(&region, shape),
                None => Self::Flat(run),
            },
            ElementRange::Block { rows, columns } => {
                let (row_shape, column_shape) = shape.split_at(split);
                match one_region(row_shape, &rows).zip(one_region(column_shape, &columns)) {
                    Some((mut region, across)) => {
                        region.offset.extend(across.offset);
                        region.extent.extend(across.extent);
                        Self::of_region(&region, shape)
                    }
                    None => Self::Flattened { rows, columns },
                }
            }
        }
    }
}

fn one_region(shape: &[u64], range: &Range<u64>) -> Option<Region> {
    let mut regions = regions_of(shape, range.clone());
    regions.next().filter(|_| regions.next().is_none())
}

impl fmt::Display for TensorPart {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar => write!(formatter, "the scalar"),
            Self::Elements(range) => write!(formatter, "elements {range:?}"),
            Self::Rows(range) => write!(formatter, "rows {range:?}"),
            Self::Columns(range) => write!(formatter, "columns {range:?}"),
            Self::Region(region) => write!(formatter, "elements {region}"),
            Self::Flat(range) => write!(formatter, "flat elements {range:?}"),
            Self::Flattened { rows, columns } => {
                write!(formatter, "flattened rows {rows:?}, columns {columns:?}")
            }
        }
    }
}
