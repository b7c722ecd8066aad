//! A hash of every row and every column, and an index of them.

use reshardcheck_support::SystemError;

use super::elements::{common_len, hash_bytes, mix, patterns};
use super::grid::{Direction, Grid};
use crate::TensorValues;
use crate::read::geometry::steps;

/// Of equal lines, this many are tried as the start of a run.
const STARTS: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Fingerprints {
    rows: Vec<u64>,
    columns: Vec<u64>,
}

impl Fingerprints {
    /// Those of a tensor without a grid are empty.
    pub(super) fn of(values: &TensorValues) -> Result<Self, SystemError> {
        let Some(grid) = Grid::of(values) else {
            return Ok(Self::default());
        };
        let width = values.dtype().width();
        let mut prints = Self {
            rows: Vec::with_capacity(grid.rows as usize),
            columns: vec![0; grid.columns as usize],
        };
        let block = (values.block_len() / grid.columns).max(1) * grid.columns;
        let mut bytes = Vec::new();
        for range in steps(0..values.elements(), block) {
            values.read(range, &mut bytes)?;
            for row in bytes.chunks_exact(grid.columns as usize * width) {
                prints.rows.push(hash_bytes(row));
                for (hash, element) in prints.columns.iter_mut().zip(patterns(row, width)) {
                    *hash = mix(*hash, element);
                }
            }
        }
        Ok(prints)
    }

    /// That of a line in which every element is the same.
    pub(super) fn of_constant(grid: Grid, direction: Direction, element: &[u8]) -> u64 {
        match direction {
            Direction::Rows => hash_bytes(&element.repeat(grid.columns as usize)),
            Direction::Columns => {
                let bits = patterns(element, element.len())[0];
                (0..grid.rows).fold(0, |hash, _| mix(hash, bits))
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

/// The rows and columns of some tensors, by their fingerprints.
pub(super) struct LineIndex {
    tensors: Vec<Fingerprints>,
    /// Sorted, for each direction.
    lines: [Vec<Line>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    hash: u64,
    tensor: u32,
    number: u32,
}

/// An index, and the tensors that it numbers.
pub(super) struct Indexed<'s, 'a> {
    pub(super) index: &'s LineIndex,
    pub(super) tensors: &'s [TensorValues<'a>],
}

/// Consecutive lines of one of an index's tensors.
pub(super) struct LineMatch {
    pub(super) tensor: usize,
    pub(super) first: u64,
    pub(super) len: u64,
}

impl LineIndex {
    pub(super) fn new(tensors: Vec<Fingerprints>) -> Self {
        let lines = Direction::BOTH.map(|direction| sorted_lines(&tensors, direction));
        Self { tensors, lines }
    }

    pub(super) fn len(&self, direction: Direction) -> u64 {
        self.lines[direction as usize].len() as u64
    }

    /// The longest run of lines that `hashes` starts with. Of equal ones, the first.
    pub(super) fn longest_match(&self, direction: Direction, hashes: &[u64]) -> Option<LineMatch> {
        let lines = &self.lines[direction as usize];
        let from = lines.partition_point(|line| line.hash < hashes[0]);
        let starts = lines[from..]
            .iter()
            .take(STARTS)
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

fn sorted_lines(tensors: &[Fingerprints], direction: Direction) -> Vec<Line> {
    let mut lines = Vec::new();
    for (tensor, prints) in (0..).zip(tensors) {
        let numbered = (0..).zip(prints.along(direction));
        lines.extend(numbered.map(|(number, &hash)| Line {
            hash,
            tensor,
            number,
        }));
    }
    lines.sort_unstable();
    lines
}
