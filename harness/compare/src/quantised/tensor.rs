//! Reads the codes and scales of a quantised tensor, a few rows at a time.

use std::fmt;
use std::ops::Range;

use reshardcheck_core::{Dtype, GgmlType};
use reshardcheck_support::SystemError;

use super::codes::{BlockScale, CodeSpacing, FLOAT4_VALUES, to_floats};
use super::ggml_blocks::{BLOCK_VALUES, BlockType, NibbleOrder};
use crate::TensorValues;

/// A quantised tensor, seen as a stack of matrices that are each tiled by blocks.
#[derive(Clone)]
pub struct QuantisedTensor<'a> {
    /// The shape of the values, with blocks lying along the last axis.
    pub(super) shape: Vec<u64>,
    /// The rows and columns of a block. Blocks at the end of a matrix may be smaller.
    pub(super) block: [u64; 2],
    pub(super) spacing: CodeSpacing,
    stored: TensorValues<'a>,
    pub(super) encoding: Encoding,
    /// The scales in row-major order of their blocks, or `None` if they are stored among the codes.
    pub(super) scales: Option<TensorValues<'a>>,
    /// Whether the original has its last two axes the other way round.
    pub(super) is_transposed: bool,
    /// The order in which 4-bit codes are read. Only a diagnosis changes it.
    pub(super) nibble_order: NibbleOrder,
    /// A function that is applied to each scale as it is read. Only a diagnosis sets it.
    pub(super) scale_change: Option<fn(f32) -> f32>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Float8,
    Float4Pairs,
    Ggml { blocks: BlockType, bytes: usize },
}

/// Says that a tensor of scales does not have one scale for each block of its weight.
#[derive(Clone, Debug)]
pub struct UnfitScales {
    found: Vec<u64>,
    weight: Vec<u64>,
    block: Option<[u64; 2]>,
    is_transposed: bool,
}

/// The codes of some rows, and the scales of the blocks that those rows cross.
#[derive(Default)]
pub(super) struct DecodedRows {
    pub(super) codes: Vec<f32>,
    pub(super) scales: Vec<BlockScale>,
    bytes: Vec<u8>,
    factors: Vec<f32>,
    /// The value of each byte as an 8-bit float, once it has been needed.
    float8_values: Option<Box<[f32; 256]>>,
}

impl<'a> QuantisedTensor<'a> {
    /// Returns whether `dtype` is an 8-bit float that weights are quantised to.
    pub fn is_float8(dtype: Dtype) -> bool {
        CodeSpacing::of_float8(dtype).is_some()
    }

    /// Returns whether a value of this GGUF type can be held to a bound.
    pub fn can_decode(stored: GgmlType) -> bool {
        BlockType::of(stored).is_some()
    }

    /// Pairs 8-bit floats with their scales. Without a declared `block`, its size follows from the
    /// shape of the scales.
    pub fn float8(
        codes: &TensorValues<'a>,
        scales: &TensorValues<'a>,
        block: Option<[u64; 2]>,
    ) -> Result<Self, UnfitScales> {
        let spacing = CodeSpacing::of_float8(codes.dtype()).expect("the codes are 8-bit floats");
        Self::new(codes, codes.shape().to_vec(), Encoding::Float8, spacing)
            .with_scales(scales, block)
    }

    /// Pairs bytes of two 4-bit floats with one scale for every 32 values. `shape` is that of the
    /// values, and must have twice as many elements as `packed`.
    pub fn mxfp4(
        packed: &TensorValues<'a>,
        shape: &[u64],
        scales: &TensorValues<'a>,
    ) -> Result<Self, UnfitScales> {
        Self::new(
            packed,
            shape.to_vec(),
            Encoding::Float4Pairs,
            CodeSpacing::FLOAT4,
        )
        .with_scales(scales, Some([1, 32]))
    }

    /// Reads a GGUF tensor whose last axis is the bytes of a row. Returns `None` unless
    /// [`Self::can_decode`] its type.
    pub fn ggml(bytes: &TensorValues<'a>, stored: GgmlType) -> Option<Self> {
        let blocks = BlockType::of(stored)?;
        let mut shape = bytes.shape().to_vec();
        let row = shape.last_mut()?;
        *row = *row / stored.block_bytes * stored.block_values;
        let encoding = Encoding::Ggml {
            blocks,
            bytes: stored.block_bytes as usize,
        };
        Some(Self::new(bytes, shape, encoding, blocks.spacing()))
    }

    fn new(
        stored: &TensorValues<'a>,
        shape: Vec<u64>,
        encoding: Encoding,
        spacing: CodeSpacing,
    ) -> Self {
        Self {
            shape,
            block: [1, BLOCK_VALUES as u64],
            spacing,
            stored: stored.clone(),
            encoding,
            scales: None,
            is_transposed: false,
            nibble_order: NibbleOrder::default(),
            scale_change: None,
        }
    }

    fn with_scales(
        mut self,
        scales: &TensorValues<'a>,
        declared: Option<[u64; 2]>,
    ) -> Result<Self, UnfitScales> {
        let found = scales.shape();
        self.scales = Some(scales.clone());
        self.block = declared.unwrap_or_else(|| self.block_implied_by(found));
        self.block = self.block.map(|len| len.max(1));

        let [matrices, ..] = self.stack_shape();
        let [down, across] = self.grid();
        let without_ones =
            |shape: &[u64]| Vec::from_iter(shape.iter().copied().filter(|&len| len != 1));
        let stack = &self.shape[..self.shape.len().saturating_sub(2)];
        let is_grid =
            |grid: [u64; 2]| without_ones(found) == without_ones(&[stack, &grid].concat());
        // A vector of scales is per row or per column according to the axis that it lies along.
        let lies_across = matches!(found, [.., 1, (2..)]) && found.len() == self.shape.len();
        if is_grid([down, across]) && !(lies_across && across == 1) && matrices > 0 {
            return Ok(self);
        }
        Err(UnfitScales {
            found: found.to_vec(),
            is_transposed: declared.is_some() && is_grid([across, down]),
            weight: self.shape,
            block: declared,
        })
    }

    /// Returns the block size that scales of this shape have, if they fit at all.
    fn block_implied_by(&self, scales: &[u64]) -> [u64; 2] {
        let [_, rows, columns] = self.stack_shape();
        let stack_axes = self.shape.len().saturating_sub(2);
        let [down, across] = match *scales.get(stack_axes..).unwrap_or_default() {
            [down, across] => [down, across],
            [down] => [down, 1],
            _ => [1, 1],
        };
        [rows / down.max(1), columns / across.max(1)]
    }

    /// Declares that the original has its last two axes the other way round, as gpt-oss's experts do.
    pub fn of_transposed(self) -> Self {
        Self {
            is_transposed: self.shape.len() >= 2,
            ..self
        }
    }

    pub fn name(&self) -> &str {
        self.stored.name()
    }

    /// Returns the shape that the original must have.
    pub fn original_shape(&self) -> Vec<u64> {
        self.in_original_order(self.shape.clone())
    }

    /// Reorders a shape or an index from the stored order of axes to the original's.
    pub(super) fn in_original_order(&self, mut per_axis: Vec<u64>) -> Vec<u64> {
        if self.is_transposed {
            per_axis.swap(self.shape.len() - 2, self.shape.len() - 1);
        }
        per_axis
    }

    /// Returns the number of matrices, and the rows and columns of each.
    pub(super) fn stack_shape(&self) -> [u64; 3] {
        match self.shape[..] {
            [] => [1, 1, 1],
            [columns] => [1, 1, columns],
            [ref stack @ .., rows, columns] => [stack.iter().product(), rows, columns],
        }
    }

    /// Returns the number of blocks down and across one matrix.
    pub(super) fn grid(&self) -> [u64; 2] {
        let [_, rows, columns] = self.stack_shape();
        [
            rows.div_ceil(self.block[0]),
            columns.div_ceil(self.block[1]),
        ]
    }

    /// Reads `rows` of one matrix into `out`.
    pub(super) fn decode(
        &self,
        matrix: u64,
        rows: Range<u64>,
        out: &mut DecodedRows,
    ) -> Result<(), SystemError> {
        let [matrices, height, _] = self.stack_shape();
        let row_bytes = self.stored.elements() / (matrices * height);
        let start_of = |row: u64| (matrix * height + row) * row_bytes;
        self.stored
            .read(start_of(rows.start)..start_of(rows.end), &mut out.bytes)?;

        out.codes.clear();
        out.scales.clear();
        match self.encoding {
            Encoding::Float8 => {
                let value_of = |byte: usize| self.stored.dtype().number(byte as u64) as f32;
                let values = out
                    .float8_values
                    .get_or_insert_with(|| Box::new(std::array::from_fn(value_of)));
                out.codes
                    .extend(out.bytes.iter().map(|&byte| values[usize::from(byte)]));
            }
            Encoding::Float4Pairs => {
                let codes = out
                    .bytes
                    .iter()
                    .flat_map(|&byte| self.nibble_order.split(byte));
                out.codes
                    .extend(codes.map(|code| FLOAT4_VALUES[usize::from(code)]));
            }
            Encoding::Ggml { blocks, bytes } => {
                for block in out.bytes.chunks_exact(bytes) {
                    out.scales
                        .push(blocks.decode(block, self.nibble_order, &mut out.codes));
                }
            }
        }

        if let Some(scales) = &self.scales {
            let [down, across] = self.grid();
            let first = matrix * down + rows.start / self.block[0];
            let end = matrix * down + rows.end.div_ceil(self.block[0]);
            scales.read(first * across..end * across, &mut out.bytes)?;
            // Exponents are often stored as plain bytes.
            let dtype = if scales.dtype() == Dtype::Uint8 {
                Dtype::Float8E8m0fnu
            } else {
                scales.dtype()
            };
            to_floats(dtype, &out.bytes, &mut out.factors);
            out.scales.extend(
                out.factors
                    .iter()
                    .map(|&factor| BlockScale::new(factor, dtype)),
            );
        }
        if let Some(change) = self.scale_change {
            for scale in &mut out.scales {
                let changed = change(scale.factor);
                if scale.factor != 0.0 {
                    scale.factor_error *= (changed / scale.factor).abs();
                }
                scale.factor = changed;
            }
        }
        Ok(())
    }
}

impl UnfitScales {
    /// Returns whether the scales would fit with their last two axes exchanged.
    pub fn is_transposed(&self) -> bool {
        self.is_transposed
    }
}

impl fmt::Display for UnfitScales {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { found, weight, .. } = self;
        write!(
            formatter,
            "scales of shape {found:?} do not fit values of shape {weight:?}"
        )?;
        match self.block {
            Some([rows, columns]) => write!(formatter, " in blocks of {rows} x {columns}"),
            None => Ok(()),
        }
    }
}
