//! A tensor seen along two of its axes: source shards, target shards, and where it is wrong.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_format::{Case, Piece, row_major_strides};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Rows and columns of cells. A larger tensor has several elements in each.
const CELLS: [u64; 2] = [16, 24];
const MAX_SHARDS: usize = 128;
const LAYOUT_SHARDS: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Picture {
    pub tensor: String,
    pub shape: Vec<u64>,
    /// The axes shown down and across. A vector has only the second, and a scalar neither.
    pub axes: [Option<usize>; 2],
    /// The lengths of those axes.
    pub size: [u64; 2],
    pub source: Vec<Tile>,
    pub target: Vec<Tile>,
    pub wrong: Vec<Tile>,
}

/// A box on the two axes that are shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tile {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u64>,
    pub offset: [u64; 2],
    pub extent: [u64; 2],
}

/// A picture whose wrong cells are still being marked.
pub(crate) struct Canvas {
    picture: Picture,
    wrong_cells: BTreeSet<[u64; 2]>,
}

/// The record of a damaged case may disagree with itself.
fn is_drawable(piece: &Piece) -> bool {
    let axes = piece.global_shape.len();
    piece.element_offset.len() == axes && piece.element_extent.len() == axes && !piece.is_empty()
}

fn cell_size(size: [u64; 2]) -> [u64; 2] {
    [0, 1].map(|axis| size[axis].div_ceil(CELLS[axis]).max(1))
}

impl Canvas {
    pub(crate) fn new(wrong: &Piece, case: &Case) -> Self {
        let (tensor, shape) = (wrong.logical_tensor_id.clone(), wrong.global_shape.clone());
        let pieces = || {
            case.fragments
                .iter()
                .map(|fragment| &fragment.piece)
                .chain([wrong])
                .filter(|piece| {
                    piece.logical_tensor_id == tensor
                        && piece.global_shape == shape
                        && is_drawable(piece)
                })
        };
        let mut shown: Vec<usize> = (0..shape.len()).collect();
        shown.sort_by_cached_key(|&axis| {
            (
                pieces().all(|piece| piece.element_extent[axis] == shape[axis]),
                shape[axis] == 1,
            )
        });
        shown.truncate(2);
        shown.sort_unstable();
        let across = shown.pop();
        let axes = [shown.pop(), across];
        let size = axes.map(|axis| axis.map_or(1, |axis| shape[axis]));
        let picture = Picture {
            tensor,
            shape,
            axes,
            size,
            source: Vec::new(),
            target: Vec::new(),
            wrong: Vec::new(),
        };
        Self {
            picture,
            wrong_cells: BTreeSet::new(),
        }
    }

    /// Marks where a run of elements, starting at flat `position`, differs.
    pub(crate) fn mark(&mut self, position: u64, expected: &[u8], actual: &[u8], width: usize) {
        let Picture {
            shape, axes, size, ..
        } = &self.picture;
        let (strides, cell) = (row_major_strides(shape), cell_size(*size));
        let mut differing = (position..)
            .zip(expected.chunks(width).zip(actual.chunks(width)))
            .filter(|(_, (a, b))| a != b);
        // One wrong element marks a cell, so a wide cell's other elements need no look.
        let skip = if axes[1].is_some_and(|axis| axis + 1 == shape.len()) {
            cell[1] as usize / 4
        } else {
            0
        };
        let mut next = differing.next();
        while let Some((flat, _)) = next {
            self.wrong_cells.insert([0, 1].map(|at| {
                axes[at].map_or(0, |axis| flat / strides[axis] % shape[axis]) / cell[at]
            }));
            next = differing.nth(skip);
        }
    }

    pub(crate) fn finish(self, case: &Case, target: &[Piece]) -> Picture {
        let Self {
            mut picture,
            wrong_cells,
        } = self;
        picture.source = picture.tiles(case.fragments.iter().map(|fragment| &fragment.piece));
        picture.target = picture.tiles(target.iter());
        let cell = cell_size(picture.size);
        let cells: Vec<[u64; 2]> = wrong_cells.into_iter().collect();
        for run in cells.chunk_by(|a, b| [a[0], a[1] + 1] == *b) {
            let offset = [0, 1].map(|at| run[0][at] * cell[at]);
            let extent = [0, 1].map(|at| {
                ((run[run.len() - 1][at] + 1) * cell[at]).min(picture.size[at]) - offset[at]
            });
            let is_above = |tile: &&mut Tile| {
                (
                    tile.offset[0] + tile.extent[0],
                    tile.offset[1],
                    tile.extent[1],
                ) == (offset[0], offset[1], extent[1])
            };
            match picture.wrong.iter_mut().find(is_above) {
                Some(above) => above.extent[0] += extent[0],
                None => picture.wrong.push(Tile {
                    rank: None,
                    offset,
                    extent,
                }),
            }
        }
        picture
    }
}

impl Picture {
    /// The case's most cut tensor, with nothing marked as wrong.
    pub fn of_layout(case: &Case) -> Option<Self> {
        let target = case.full_target().fragments;
        let source = case.fragments.iter().map(|fragment| &fragment.piece);
        let mut regions: BTreeMap<&str, (&Piece, BTreeSet<_>)> = BTreeMap::new();
        for piece in source.chain(&target).filter(|piece| is_drawable(piece)) {
            let entry = regions.entry(&piece.logical_tensor_id);
            let (_, seen) = entry.or_insert_with(|| (piece, BTreeSet::new()));
            seen.insert((&piece.element_offset, &piece.element_extent));
        }
        let (piece, _) = regions.values().rev().max_by_key(|(_, seen)| seen.len())?;
        let mut picture = Canvas::new(piece, case).finish(case, &target);
        picture.source.truncate(LAYOUT_SHARDS);
        picture.target.truncate(LAYOUT_SHARDS);
        Some(picture)
    }

    /// Of boxes that look alike from here, the first stands for all.
    fn tiles<'a>(&self, pieces: impl Iterator<Item = &'a Piece>) -> Vec<Tile> {
        let mut seen = BTreeSet::new();
        let tile = |piece: &Piece| Tile {
            rank: piece.rank(),
            offset: self
                .axes
                .map(|axis| axis.map_or(0, |axis| piece.element_offset[axis])),
            extent: self
                .axes
                .map(|axis| axis.map_or(1, |axis| piece.element_extent[axis])),
        };
        let own = pieces.filter(|piece| {
            piece.logical_tensor_id == self.tensor
                && piece.global_shape == self.shape
                && is_drawable(piece)
        });
        own.map(tile)
            .filter(|tile| seen.insert((tile.offset, tile.extent)))
            .take(MAX_SHARDS)
            .collect()
    }

    /// Which axes are shown, in words.
    pub fn caption(&self) -> String {
        let axes = match self.axes {
            [Some(down), Some(across)] if self.shape.len() > 2 => {
                format!(", axis {down} down and axis {across} across")
            }
            _ => String::new(),
        };
        format!(
            "{} {:?}{axes}",
            reshardcheck_support::text::quoted(&self.tensor),
            self.shape
        )
    }

    /// Three small maps side by side, with a character for each cell.
    pub fn to_text(&self) -> String {
        let cell = cell_size(self.size);
        let [rows, columns] = [0, 1].map(|axis| self.size[axis].div_ceil(cell[axis]));
        let line = |tiles: &[Tile], row: u64, mark: char| -> String {
            let symbol = |column: u64| {
                let holds = |tile: &&Tile| {
                    (0..2).all(|at| {
                        ([row, column][at] * cell[at]).wrapping_sub(tile.offset[at])
                            < tile.extent[at]
                    })
                };
                tiles.iter().find(holds).map_or('.', |tile| {
                    tile.rank
                        .and_then(|rank| char::from_digit((rank % 36) as u32, 36))
                        .unwrap_or(mark)
                })
            };
            (0..columns).map(symbol).collect()
        };
        let width = (columns as usize).max(12) + 2;
        let mut lines = vec![format!(
            "{:width$}{:width$}wrong (X) in {}",
            "source ranks",
            "target ranks",
            self.caption()
        )];
        for row in 0..rows {
            lines.push(format!(
                "{:width$}{:width$}{}",
                line(&self.source, row, '#'),
                line(&self.target, row, '#'),
                line(&self.wrong, row, 'X')
            ));
        }
        lines.join("\n")
    }
}
