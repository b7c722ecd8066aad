//! Recognises the pieces of a model's weights among float32 master weights, by their first and last values.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use reshardcheck_core::{Checkpoint, Chunk, Dtype, Error, row_major_strides};
use reshardcheck_models::name_guesses::is_training_state;
use reshardcheck_support::files::read_at;

use super::flat_vector::FlatVector;
use crate::folder::NamedFile;

/// The number of values that are compared at each end of a piece.
const SAMPLE: u64 = 64;
const WEIGHT_DTYPES: [Dtype; 3] = [Dtype::Bfloat16, Dtype::Float16, Dtype::Float32];

/// A region of a weight that one rank held, and that was therefore one run in its buffers.
pub(super) struct WeightPiece<'a> {
    pub(super) chunk: &'a Chunk,
    /// The bits of its first values, and of its last.
    ends: [Vec<u32>; 2],
}

pub(super) struct WeightSamples<'a> {
    pub(super) pieces: Vec<WeightPiece<'a>>,
    /// The positions in `pieces`, by dtype and by the bits of the first value.
    by_first_value: HashMap<(Dtype, u32), Vec<usize>>,
}

impl<'a> WeightSamples<'a> {
    /// Samples each distinct region of the model's weights.
    pub(super) fn of(model: &'a Checkpoint) -> Result<Self, Error> {
        let mut samples = Self {
            pieces: Vec::new(),
            by_first_value: HashMap::new(),
        };
        let mut seen = HashSet::new();
        for chunk in model.chunks.iter().filter(|chunk| is_one_run(chunk)) {
            let tensor = &model.tensors[chunk.tensor];
            let is_weight =
                WEIGHT_DTYPES.contains(&tensor.dtype) && !is_training_state(&tensor.name);
            if !is_weight || !seen.insert((chunk.tensor, &chunk.region)) {
                continue;
            }
            let (len, width) = (chunk.region.elements(), tensor.dtype.width());
            let count = len.min(SAMPLE);
            let read = |first: u64| {
                let start = chunk.start + first * width as u64;
                read_bits(&model.files[chunk.file], start, count, width)
            };
            let ends = [read(0)?, read(len - count)?];
            let alike = samples.by_first_value.entry((tensor.dtype, ends[0][0]));
            alike.or_default().push(samples.pieces.len());
            samples.pieces.push(WeightPiece { chunk, ends });
        }
        Ok(samples)
    }

    /// Returns the pieces to which the master weights from `first` on round. `files` are those of `masters`.
    pub(super) fn found_at(
        &self,
        masters: &FlatVector,
        files: &[PathBuf],
        first: u64,
    ) -> Result<Vec<usize>, Error> {
        let start = read_masters(masters, files, first, SAMPLE)?;
        // Hundreds of norms may be equal, so the end is read once for each length.
        let mut ends: HashMap<u64, Vec<u32>> = HashMap::new();
        let mut found = Vec::new();
        for dtype in WEIGHT_DTYPES {
            let round = |values: &[u32]| -> Vec<u32> {
                values.iter().map(|&it| rounded(it, dtype)).collect()
            };
            let start = round(&start);
            let alike = start
                .first()
                .and_then(|&it| self.by_first_value.get(&(dtype, it)));
            for &index in alike.into_iter().flatten() {
                let WeightPiece {
                    chunk,
                    ends: [head, tail],
                } = &self.pieces[index];
                if !start.starts_with(head) {
                    continue;
                }
                let (len, count) = (chunk.region.elements(), tail.len() as u64);
                let end = match ends.entry(len) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(unread) => {
                        unread.insert(read_masters(masters, files, first + len - count, count)?)
                    }
                };
                if round(end) == *tail {
                    found.push(index);
                }
            }
        }
        Ok(found)
    }
}

/// Whether the chunk has elements, and stores them row by row without gaps.
fn is_one_run(chunk: &Chunk) -> bool {
    let extent = &chunk.region.extent;
    let mut axes = row_major_strides(extent)
        .into_iter()
        .zip(&chunk.strides)
        .zip(extent);
    !chunk.region.is_empty() && axes.all(|((plain, &stride), &len)| len == 1 || plain == stride)
}

fn rounded(master: u32, dtype: Dtype) -> u32 {
    match dtype {
        Dtype::Bfloat16 => bf16::from_f32(f32::from_bits(master)).to_bits().into(),
        Dtype::Float16 => f16::from_f32(f32::from_bits(master)).to_bits().into(),
        _ => master,
    }
}

/// Reads up to `count` master weights. It stops where the vector ends or has a gap.
fn read_masters(
    masters: &FlatVector,
    files: &[PathBuf],
    first: u64,
    count: u64,
) -> Result<Vec<u32>, Error> {
    let mut values = Vec::new();
    for run in masters.runs(first..first + count) {
        if run.region.offset[0] != values.len() as u64 || !is_one_run(&run) {
            break;
        }
        values.extend(read_bits(
            &files[run.file],
            run.start,
            run.region.elements(),
            4,
        )?);
    }
    Ok(values)
}

fn read_bits(path: &Path, start: u64, count: u64, width: usize) -> Result<Vec<u32>, Error> {
    let (file, _) = NamedFile::at(path).open()?;
    let mut bytes = vec![0; count as usize * width];
    read_at(&file, &mut bytes, start).map_err(Error::io("read", path))?;
    Ok(bytes
        .chunks(width)
        .map(|it| Dtype::bits(it) as u32)
        .collect())
}
