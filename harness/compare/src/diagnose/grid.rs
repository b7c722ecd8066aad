//! A tensor of any shape as rows and columns.

use std::ops::Range;

use crate::TensorValues;

/// A row shorter than this says little, so it takes in the axis before it where there is one to spare.
const SHORTEST_ROW_BYTES: u64 = 16;
/// A tensor with more is only searched as one long row, which bounds the memory for fingerprints.
const MOST_LINES: u64 = 1 << 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Rows,
    Columns,
}

#[derive(Clone, Copy)]
pub(super) struct Grid {
    /// The axes before this one count rows, and the others columns.
    pub(super) split: usize,
    pub(super) rows: u64,
    pub(super) columns: u64,
}

/// Elements of a tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Patch {
    /// In its grid.
    Block {
        rows: Range<u64>,
        columns: Range<u64>,
    },
    /// By their flat positions.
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
    /// `None` for a scalar, a vector, and a tensor that is empty or has too many rows or columns.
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

    /// Whole rows or whole columns.
    pub(super) fn lines(self, direction: Direction, lines: Range<u64>) -> Patch {
        match direction {
            Direction::Rows => Patch::Block {
                rows: lines,
                columns: 0..self.columns,
            },
            Direction::Columns => Patch::Block {
                rows: 0..self.rows,
                columns: lines,
            },
        }
    }
}

impl Patch {
    pub(super) fn elements(&self) -> u64 {
        match self {
            Self::Block { rows, columns } => {
                (rows.end - rows.start) * (columns.end - columns.start)
            }
            Self::Run(run) => run.end - run.start,
        }
    }

    /// If it holds the element at `position`, the first position after that which it may not hold.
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
