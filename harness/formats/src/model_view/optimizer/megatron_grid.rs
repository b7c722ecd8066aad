//! Gives the moments of Megatron's `fully_sharded_model_space` the axes of their weights.
//!
//! That was the default form up to Megatron Core 0.13. The ranks cut a weight into a grid of equal blocks, and its
//! moment has the axes of the grid and then one axis for the elements of a block.

use std::collections::HashMap;

use reshardcheck_core::{Checkpoint, Chunk, Region, element_count};

use super::entry_names::{EntryName, STEP};
use super::flat_vector::{FlatVector, NamedMoments};

/// Returns `source` with such moments in the shapes of `model`'s weights, or `None` if it has none.
pub(super) fn unfold_grids(source: &Checkpoint, model: &Checkpoint) -> Option<Checkpoint> {
    let shapes: HashMap<&str, &[u64]> = model
        .tensors
        .iter()
        .map(|it| (&*it.name, &it.shape[..]))
        .collect();
    let mut grids = HashMap::new();
    for (tensor, chunks) in source.tensors.iter().zip(source.chunks_by_tensor()) {
        let Some(entry) = EntryName::parse(&tensor.name).filter(|entry| entry.state != STEP) else {
            continue;
        };
        let chunks: Vec<&Chunk> = chunks
            .into_iter()
            .map(|index| &source.chunks[index])
            .collect();
        let is_in_one_block = |chunk: &&Chunk| {
            chunk
                .region
                .extent
                .iter()
                .rev()
                .skip(1)
                .all(|&len| len == 1)
        };
        if let Some(&shape) = shapes.get(entry.parameter)
            && let Some(block) = block_of(&tensor.shape, shape)
            && chunks.iter().all(is_in_one_block)
        {
            grids.insert(&*tensor.name, (tensor.dtype, shape, block, chunks));
        }
    }
    if grids.is_empty() {
        return None;
    }
    let mut named = NamedMoments::beside(source, |name| !grids.contains_key(name));
    for tensor in &source.tensors {
        let Some((dtype, shape, block, chunks)) = grids.get(&*tensor.name) else {
            continue;
        };
        for chunk in chunks {
            let corner: Vec<u64> = chunk
                .region
                .offset
                .iter()
                .zip(block)
                .map(|(index, len)| index * len)
                .collect();
            let vector = FlatVector::of_last_axis(*dtype, chunk);
            named.fill(
                tensor.name.clone(),
                shape,
                &Region::new(&corner, block),
                &vector,
                0,
            );
        }
    }
    Some(named.into_checkpoint())
}

/// Returns the shape of one block, if `stored` is that of a grid over a weight of `shape`.
fn block_of(stored: &[u64], shape: &[u64]) -> Option<Vec<u64>> {
    let (&elements, grid) = stored
        .split_last()
        .filter(|(_, grid)| grid.len() == shape.len())?;
    let divided = |(len, count): (&u64, &u64)| {
        len.checked_div(*count)
            .filter(|_| len.is_multiple_of(*count))
    };
    let block: Vec<u64> = shape.iter().zip(grid).map(divided).collect::<Option<_>>()?;
    (element_count(&block) == Some(elements)).then_some(block)
}
