//! Hashes every row and every column of a tensor, and indexes those hashes. A "line" is a row or a
//! column.

use reshardcheck_support::SystemError;

use super::elements::{add_to_hash, bit_patterns, common_len, hash_bytes};
use super::grid::{Direction, Grid};
use crate::TensorValues;
use crate::read::geometry::split_range;

/// At most this many equal lines are tried as the start of a matching run.
const MOST_RUN_STARTS: usize = 16;

/// The hash of each row and of each column of one tensor.
#[derive(Clone, Default)]
pub(super) struct LineHashes {
    rows: Vec<u64>,
    columns: Vec<u64>,
}

impl LineHashes {
    /// Hashes the rows and columns of `values`. The result is empty for a tensor that has no
    /// [`Grid`].
    pub(super) fn of(values: &TensorValues) -> Result<Self, SystemError> {
        let Some(grid) = Grid::of(values) else {
            return Ok(Self::default());
        };
        let width = values.dtype().width();
        let mut hashes = Self {
            rows: Vec::with_capacity(grid.rows as usize),
            columns: vec![0; grid.columns as usize],
        };
        let block = (values.block_len() / grid.columns).max(1) * grid.columns;
        let mut bytes = Vec::new();
        for range in split_range(0..values.elements(), block) {
            values.read(range, &mut bytes)?;
            for row in bytes.chunks_exact(grid.columns as usize * width) {
                hashes.rows.push(hash_bytes(row));
                for (hash, element) in hashes.columns.iter_mut().zip(bit_patterns(row, width)) {
                    *hash = add_to_hash(*hash, element);
                }
            }
        }
        Ok(hashes)
    }

    /// Returns the hash of a row or column in which every element is `element`.
    pub(super) fn of_constant(grid: Grid, direction: Direction, element: &[u8]) -> u64 {
        match direction {
            Direction::Rows => hash_bytes(&element.repeat(grid.columns as usize)),
            Direction::Columns => {
                let bits = bit_patterns(element, element.len())[0];
                (0..grid.rows).fold(0, |hash, _| add_to_hash(hash, bits))
            }
        }
    }

    pub(super) fn along(&self, direction: Direction) -> &[u64] {
        match direction {
            Direction::Rows => &self.rows,
            Direction::Columns => &self.columns,
        }
    }
}

/// An index that finds the rows and columns of several tensors by their hashes.
pub(super) struct LineIndex {
    tensors: Vec<LineHashes>,
    /// The rows and the columns, each sorted by hash.
    lines: [Vec<Line>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    hash: u64,
    tensor: u32,
    number: u32,
}

/// A [`LineIndex`] together with the tensors that its numbers refer to.
pub(super) struct IndexedTensors<'s, 'a> {
    pub(super) index: &'s LineIndex,
    pub(super) tensors: &'s [TensorValues<'a>],
}

/// A run of consecutive rows or columns in one tensor of an index.
pub(super) struct LineMatch {
    pub(super) tensor: usize,
    pub(super) first: u64,
    pub(super) len: u64,
}

impl LineIndex {
    pub(super) fn new(tensors: Vec<LineHashes>) -> Self {
        let lines = Direction::BOTH.map(|direction| sorted_lines(&tensors, direction));
        Self { tensors, lines }
    }

    pub(super) fn len(&self, direction: Direction) -> u64 {
        self.lines[direction as usize].len() as u64
    }

    /// Returns the longest run of lines that matches a prefix of `hashes`. The first run wins a
    /// tie.
    pub(super) fn longest_match(&self, direction: Direction, hashes: &[u64]) -> Option<LineMatch> {
        let lines = &self.lines[direction as usize];
        let from = lines.partition_point(|line| line.hash < hashes[0]);
        let starts = lines[from..]
            .iter()
            .take(MOST_RUN_STARTS)
            .take_while(|line| line.hash == hashes[0]);
        let matches = starts.map(|line| {
            let theirs = self.tensors[line.tensor as usize].along(direction);
            LineMatch {
                tensor: line.tensor as usize,
                first: line.number.into(),
                len: common_len(hashes, &theirs[line.number as usize..]) as u64,
            }
        });
        matches.min_by_key(|found| std::cmp::Reverse(found.len))
    }
}

fn sorted_lines(tensors: &[LineHashes], direction: Direction) -> Vec<Line> {
    let mut lines = Vec::new();
    for (tensor, hashes) in (0..).zip(tensors) {
        let numbered = (0..).zip(hashes.along(direction));
        lines.extend(numbered.map(|(number, &hash)| Line {
            hash,
            tensor,
            number,
        }));
    }
    lines.sort_unstable();
    lines
}
