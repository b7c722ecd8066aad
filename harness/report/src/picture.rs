//! Pictures a tensor along two of its axes: its source shards, its target shards, and where it is wrong.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_case::Case;
use reshardcheck_core::{Piece, row_major_strides};
use serde::{Deserialize, Serialize};

/// A picture has at most this many rows and columns of cells. A larger tensor has several elements in each cell.
const CELLS: [u64; 2] = [16, 24];
const MAX_SHARDS: usize = 128;
const LAYOUT_SHARDS: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Picture {
    pub tensor: String,
    pub shape: Vec<u64>,
    /// The axes shown down and across. A vector has only the second, and a scalar neither.
    pub axes: [Option<usize>; 2],
    /// The lengths of the two axes that are shown.
    pub size: [u64; 2],
    pub source: Vec<Tile>,
    pub target: Vec<Tile>,
    pub wrong: Vec<Tile>,
    /// The places where two different regions of the source cover the same elements.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overlaps: Vec<Tile>,
    /// How many further tiles of the source and of the target there are, which were too many to keep.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: [usize; 2],
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A box on the two axes that are shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Tile {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u64>,
    pub offset: [u64; 2],
    pub extent: [u64; 2],
    /// The further ranks that hold this box: replicas, or parts that differ only on an axis that is not shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_ranks: Vec<u64>,
    /// The padding that is stored before the box on the two axes, and the padding after it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub padding: [[u64; 2]; 2],
}

/// A picture whose wrong cells are still being marked.
pub struct Canvas {
    picture: Picture,
    wrong_cells: BTreeSet<[u64; 2]>,
}

/// Tells whether a piece can be drawn. The record of a damaged case may disagree with itself.
fn is_drawable(piece: &Piece) -> bool {
    let axes = piece.global_shape.len();
    piece.element_offset.len() == axes && piece.element_extent.len() == axes && !piece.is_empty()
}

fn cell_size(size: [u64; 2]) -> [u64; 2] {
    [0, 1].map(|axis| size[axis].div_ceil(CELLS[axis]).max(1))
}

impl Canvas {
    /// Starts a picture of the two axes that are cut, or failing that of the first two that are longer than 1.
    pub fn new(tensor: &str, shape: &[u64], case: &Case, target: &[Piece]) -> Self {
        let is_own = |piece: &&Piece| {
            piece.logical_tensor_id == tensor && piece.global_shape == shape && is_drawable(piece)
        };
        let source: Vec<&Piece> = case
            .fragments
            .iter()
            .map(|fragment| &fragment.piece)
            .filter(is_own)
            .collect();
        let target: Vec<&Piece> = target.iter().filter(is_own).collect();
        let is_uncut = |axis: usize| {
            source
                .iter()
                .chain(&target)
                .all(|piece| piece.element_extent[axis] == shape[axis])
        };
        let mut shown: Vec<usize> = (0..shape.len()).collect();
        shown.sort_by_cached_key(|&axis| (is_uncut(axis), shape[axis] == 1));
        shown.truncate(2);
        shown.sort_unstable();
        let across = shown.pop();
        let axes = [shown.pop(), across];
        let mut picture = Picture {
            tensor: tensor.to_owned(),
            shape: shape.to_vec(),
            axes,
            size: axes.map(|axis| axis.map_or(1, |axis| shape[axis])),
            source: tiles(axes, &source),
            target: tiles(axes, &target),
            wrong: Vec::new(),
            overlaps: overlaps(axes, &source),
            left_out: [0, 0],
        };
        picture.keep_first(MAX_SHARDS);
        Self {
            picture,
            wrong_cells: BTreeSet::new(),
        }
    }

    /// Marks where a run of elements, starting at flat `position`, differs.
    pub fn mark(&mut self, position: u64, expected: &[u8], actual: &[u8], width: usize) {
        if expected == actual {
            return;
        }
        let Picture {
            shape, axes, size, ..
        } = &self.picture;
        let strides = row_major_strides(shape);
        let cell = cell_size(*size);
        let mut at = 0;
        while at < expected.len() {
            let flat = position + (at / width) as u64;
            let mut step = 1;
            if expected[at..at + width] != actual[at..at + width] {
                let index =
                    axes.map(|axis| axis.map_or(0, |axis| flat / strides[axis] % shape[axis]));
                self.wrong_cells
                    .insert([index[0] / cell[0], index[1] / cell[1]]);
                // One wrong element marks a cell, so the cell's next elements need no look.
                if axes[1].is_some_and(|axis| axis + 1 == shape.len()) {
                    step = (cell[1] - index[1] % cell[1]).min(size[1] - index[1]);
                }
            }
            at += step as usize * width;
        }
    }

    /// Joins the wrong cells into tiles.
    pub fn finish(self) -> Picture {
        let mut picture = self.picture;
        let cell = cell_size(picture.size);
        let cells: Vec<[u64; 2]> = self.wrong_cells.into_iter().collect();
        for run in cells.chunk_by(|a, b| [a[0], a[1] + 1] == *b) {
            let last = run[run.len() - 1];
            let offset = [0, 1].map(|at| run[0][at] * cell[at]);
            let extent =
                [0, 1].map(|at| ((last[at] + 1) * cell[at]).min(picture.size[at]) - offset[at]);
            let is_above = |tile: &&mut Tile| {
                [tile.offset[0] + tile.extent[0], tile.offset[1]] == offset
                    && tile.extent[1] == extent[1]
            };
            match picture.wrong.iter_mut().find(is_above) {
                Some(above) => above.extent[0] += extent[0],
                None => picture.wrong.push(Tile {
                    offset,
                    extent,
                    ..Tile::default()
                }),
            }
        }
        picture
    }
}

/// Returns the values on the two axes that are shown. An axis that the tensor lacks has the value `absent`.
fn shown(axes: [Option<usize>; 2], values: &[u64], absent: u64) -> [u64; 2] {
    axes.map(|axis| {
        axis.and_then(|axis| values.get(axis).copied())
            .unwrap_or(absent)
    })
}

/// Turns pieces into tiles. Regions that look alike along these axes make one tile, which names all their ranks.
fn tiles(axes: [Option<usize>; 2], pieces: &[&Piece]) -> Vec<Tile> {
    let mut tiles: Vec<Tile> = Vec::new();
    let mut positions = BTreeMap::new();
    for piece in pieces {
        let offset = shown(axes, &piece.element_offset, 0);
        let extent = shown(axes, &piece.element_extent, 1);
        let position = *positions.entry((offset, extent)).or_insert(tiles.len());
        match tiles.get_mut(position) {
            Some(tile) => tile
                .other_ranks
                .extend(piece.rank().filter(|&rank| Some(rank) != tile.rank)),
            None => tiles.push(Tile {
                rank: piece.rank(),
                offset,
                extent,
                other_ranks: Vec::new(),
                padding: [&piece.padding.before, &piece.padding.after]
                    .map(|side| shown(axes, side, 0)),
            }),
        }
    }
    for tile in &mut tiles {
        tile.other_ranks.sort_unstable();
        tile.other_ranks.dedup();
    }
    tiles
}

/// Finds where different regions meet on every axis. Only the first regions are compared, as only those are drawn.
fn overlaps(axes: [Option<usize>; 2], pieces: &[&Piece]) -> Vec<Tile> {
    let mut seen = BTreeSet::new();
    let distinct = pieces
        .iter()
        .filter(|piece| seen.insert((&piece.element_offset, &piece.element_extent)));
    let distinct: Vec<&Piece> = distinct.copied().take(MAX_SHARDS).collect();
    let mut boxes = BTreeSet::new();
    for (position, first) in distinct.iter().enumerate() {
        for second in &distinct[position + 1..] {
            let start = |axis: usize| first.element_offset[axis].max(second.element_offset[axis]);
            let end = |piece: &Piece, axis: usize| {
                piece.element_offset[axis].saturating_add(piece.element_extent[axis])
            };
            let length = |axis: usize| {
                end(first, axis)
                    .min(end(second, axis))
                    .saturating_sub(start(axis))
            };
            if (0..first.global_shape.len()).all(|axis| length(axis) > 0) {
                boxes.insert((
                    axes.map(|axis| axis.map_or(0, start)),
                    axes.map(|axis| axis.map_or(1, length)),
                ));
            }
        }
    }
    let tile = |(offset, extent)| Tile {
        offset,
        extent,
        ..Tile::default()
    };
    boxes.into_iter().take(MAX_SHARDS).map(tile).collect()
}

impl Tile {
    fn holds(&self, index: [u64; 2]) -> bool {
        (0..2).all(|at| index[at].wrapping_sub(self.offset[at]) < self.extent[at])
    }

    /// Returns the last digit of the tile's rank in base 36.
    fn symbol(&self) -> Option<char> {
        char::from_digit((self.rank? % 36) as u32, 36)
    }
}

impl Picture {
    /// Pictures a tensor with nothing marked as wrong: `wanted` if the case has it, and otherwise the tensor that is
    /// cut into the most regions.
    pub fn of_layout(case: &Case, wanted: Option<&str>) -> Option<Self> {
        let target = case.full_target().fragments;
        let source = case.fragments.iter().map(|fragment| &fragment.piece);
        let mut regions: BTreeMap<&str, (&Piece, BTreeSet<_>)> = BTreeMap::new();
        for piece in source.chain(&target).filter(|piece| is_drawable(piece)) {
            let entry = regions.entry(&piece.logical_tensor_id);
            let (_, seen) = entry.or_insert_with(|| (piece, BTreeSet::new()));
            seen.insert((&piece.element_offset, &piece.element_extent));
        }
        let most_cut = || regions.values().rev().max_by_key(|(_, seen)| seen.len());
        let (piece, _) = wanted
            .and_then(|name| regions.get(name))
            .or_else(most_cut)?;
        let mut picture =
            Canvas::new(&piece.logical_tensor_id, &piece.global_shape, case, &target).finish();
        picture.keep_first(LAYOUT_SHARDS);
        Some(picture)
    }

    /// Drops all but the first `count` tiles of the source and of the target, and notes how many it dropped.
    fn keep_first(&mut self, count: usize) {
        for (tiles, left_out) in [&mut self.source, &mut self.target]
            .into_iter()
            .zip(&mut self.left_out)
        {
            *left_out += tiles.len().saturating_sub(count);
            tiles.truncate(count);
        }
    }

    /// Returns the tensor's name and shape, and says which axes are shown.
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

    /// Draws three small maps side by side, with a character for each cell.
    pub fn to_text(&self) -> String {
        let cell = cell_size(self.size);
        let [rows, columns] = [0, 1].map(|axis| self.size[axis].div_ceil(cell[axis]));
        let line = |tiles: &[Tile], row: u64, mark: char| -> String {
            let symbol = |column: u64| {
                let holder = tiles
                    .iter()
                    .find(|tile| tile.holds([row * cell[0], column * cell[1]]));
                holder.map_or('.', |tile| tile.symbol().unwrap_or(mark))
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
