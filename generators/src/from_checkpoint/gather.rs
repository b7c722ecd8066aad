//! Assembles a checkpoint's chunks row by row. It does not use the resharder, which must have no
//! part in making an oracle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use reshardcheck_core::{Checkpoint, Chunk};
use reshardcheck_support::files::{open_regular, read_at};

use crate::joined_writes::JoinedWrites;
use crate::streamed::steps;

/// Returns each tensor's chunks, without their replicas.
pub(super) fn distinct_chunks(checkpoint: &Checkpoint) -> BTreeMap<&str, Vec<&Chunk>> {
    let mut seen = BTreeSet::new();
    let mut chunks: BTreeMap<&str, Vec<&Chunk>> = BTreeMap::new();
    for chunk in &checkpoint.chunks {
        if !chunk.region.is_empty() && seen.insert((chunk.tensor, &chunk.region)) {
            let name = &checkpoint.tensors[chunk.tensor].name;
            chunks.entry(name).or_default().push(chunk);
        }
    }
    chunks
}

/// Copies a chunk into its whole tensor, which starts at byte `whole_start` of the file `whole`.
pub(super) fn copy_chunk(
    checkpoint: &Checkpoint,
    chunk: &Chunk,
    whole: &File,
    whole_start: u64,
) -> io::Result<()> {
    let piece = checkpoint.piece_of(chunk);
    let file = open_regular(&checkpoint.files[chunk.file])?;
    let width = piece.dtype.width();
    // Where a row is not stored in one run, reading each element by itself would be too slow.
    let mut stored = Vec::new();
    if chunk.strides.last() != Some(&1) && chunk.region.extent.last() > Some(&1) {
        stored.resize(chunk.span() as usize * width, 0);
        read_at(&file, &mut stored, chunk.start)?;
    }
    let mut writes = JoinedWrites::to(whole);
    let mut bytes = Vec::new();
    for row in piece.rows() {
        for step in steps(row.len * width as u64) {
            bytes.resize(step.len, 0);
            if stored.is_empty() {
                read_at(
                    &file,
                    &mut bytes,
                    chunk.start + row.stored * width as u64 + step.start,
                )?;
            } else {
                for (number, element) in (step.start / width as u64..).zip(bytes.chunks_mut(width))
                {
                    let at = (row.stored + number * row.step) as usize * width;
                    element.copy_from_slice(&stored[at..][..width]);
                }
            }
            chunk.lazy.apply(piece.dtype, &mut bytes);
            writes.write(&bytes, whole_start + row.global * width as u64 + step.start)?;
        }
    }
    writes.finish()
}
