//! Makes a stored tied head one more copy of the embedding.

use std::collections::BTreeSet;

use reshardcheck_core::{Checkpoint, Chunk, Region};

/// Copies must have equal regions, so where head and embedding are cut apart, each is cut as the other too.
pub(super) fn add_tied_head(checkpoint: &mut Checkpoint, head: Vec<Chunk>) {
    let Some(tensor) = head.first().map(|chunk| chunk.tensor) else {
        return;
    };
    let embedding: Vec<Chunk> = checkpoint
        .chunks
        .extract_if(.., |chunk| chunk.tensor == tensor)
        .collect();
    let width = checkpoint.tensors[tensor].dtype.width() as u64;
    if embedding.is_empty() {
        checkpoint.chunks.extend(head);
        return;
    }
    for (own, other) in [(&embedding, &head), (&head, &embedding)] {
        let regions: BTreeSet<&Region> = other.iter().map(|chunk| &chunk.region).collect();
        for chunk in own {
            checkpoint.chunks.extend(
                regions
                    .iter()
                    .filter_map(|region| narrowed(chunk, region, width)),
            );
        }
    }
}

fn narrowed(chunk: &Chunk, region: &Region, width: u64) -> Option<Chunk> {
    let mut part = chunk.clone();
    for axis in 0..region.axes() {
        let first = chunk.region.offset[axis].max(region.offset[axis]);
        let end = chunk.region.end(axis).min(region.end(axis));
        part.region.offset[axis] = first;
        part.region.extent[axis] = end.checked_sub(first).filter(|&len| len > 0)?;
        part.start += (first - chunk.region.offset[axis]) * chunk.strides[axis] * width;
    }
    Some(part)
}
