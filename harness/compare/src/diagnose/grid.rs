//! Views a tensor of any shape as a matrix of rows and columns.

use std::ops::Range;

use crate::TensorValues;

/// A row shorter than this identifies little, so the axis before it is merged into it if one is to
/// spare.
const SHORTEST_ROW_BYTES: u64 = 16;
/// A tensor with more rows or columns than this is searched only as one flat run, which bounds the
/// memory for hashes.
const MOST_LINES: u64 = 1 << 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Rows,
    Columns,
}

/// The rows and columns of a tensor when it is viewed as a matrix.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    /// The axes before this one number the rows, and the remaining axes number the columns.
    pub(super) split: usize,
    pub(super) rows: u64,
    pub(super) columns: u64,
}

/// A set of a tensor's elements that a search has matched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ElementRange {
    /// A rectangle in the tensor's [`Grid`].
    Block {
        rows: Range<u64>,
        columns: Range<u64>,
    },
    /// A range of flat positions.
    Run(Range<u64>),
}

impl Direction {
    pub(super) const BOTH: [Self; 2] = [Self::Rows, Self::Columns];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Rows => "rows",
            Self::Columns => "columns",
        }
    }
}

impl Grid {
    /// Returns the grid of `values`. A scalar, a vector, an empty tensor and a tensor with too many
    /// rows or columns have none.
    pub(super) fn of(values: &TensorValues) -> Option<Self> {
        let shape = values.shape();
        if shape.len() < 2 || values.elements() == 0 {
            return None;
        }
        let columns_from = |axis: usize| shape[axis..].iter().product::<u64>();
        let is_long = |&axis: &usize| {
            columns_from(axis) * values.dtype().width() as u64 >= SHORTEST_ROW_BYTES
        };
        let split = (1..shape.len()).rev().find(is_long).unwrap_or(1);
        let columns = columns_from(split);
        let rows = values.elements() / columns;
        (rows.max(columns) <= MOST_LINES).then_some(Self {
            split,
            rows,
            columns,
        })
    }

    /// Returns the range that covers the whole rows or whole columns numbered `lines`.
    pub(super) fn lines(self, direction: Direction, lines: Range<u64>) -> ElementRange {
        match direction {
            Direction::Rows => ElementRange::Block {
                rows: lines,
                columns: 0..self.columns,
            },
            Direction::Columns => ElementRange::Block {
                rows: 0..self.rows,
                columns: lines,
            },
        }
    }
}

impl ElementRange {
    pub(super) fn elements(&self) -> u64 {
        match self {
            Self::Block { rows, columns } => {
                (rows.end - rows.start) * (columns.end - columns.start)
            }
            Self::Run(run) => run.end - run.start,
        }
    }

    /// If this range holds the element at `position`, returns the next position that it may not
    /// hold.
    pub(super) fn end_from(&self, position: u64, grid: Option<Grid>) -> Option<u64> {
        match self {
            Self::Run(run) => run.contains(&position).then_some(run.end),
            Self::Block { rows, columns } => {
                let column = position % grid?.columns;
                let is_inside =
                    rows.contains(&(position / grid?.columns)) && columns.contains(&column);
                is_inside.then(|| position - column + columns.end)
            }
        }
    }
}
