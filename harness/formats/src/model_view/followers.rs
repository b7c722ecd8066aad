//! Takes the codes and scales of quantised weights to where a convention's rules put each weight.
//!
//! The rules know only plain weights. So each quantised weight is first replaced by a *stand-in*,
//! which has the plain weight's name and shape and no data. The codes and the scales then *follow*
//! the rows of the stand-in.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use reshardcheck_core::{Checkpoint, Chunk, Dims, LogicalTensor, Region};
use reshardcheck_models::{Along, Block};

use super::findings::ViewError;
use super::quantised::{Quantisation, QuantisedWeight, StoredWeight};

/// A place where the view has put all or part of a stand-in.
#[derive(Clone, Debug)]
pub(super) struct StandInPlace {
    /// The stand-in's name.
    pub(super) name: String,
    /// The index of the view's tensor.
    pub(super) tensor: usize,
    /// The part of that tensor, or `None` if the stand-in was passed through as it is.
    pub(super) block: Option<Block>,
}

/// Returns `stored` with a stand-in in place of the codes and the scales of each of `weights`.
pub(super) fn with_stand_ins<'a>(
    stored: &'a Checkpoint,
    weights: &[StoredWeight],
) -> Cow<'a, Checkpoint> {
    if weights.is_empty() {
        return Cow::Borrowed(stored);
    }
    let replaced: HashSet<usize> = weights
        .iter()
        .flat_map(|weight| weight.scales.iter().chain([&weight.codes]))
        .map(|(index, _)| *index)
        .collect();
    let mut plain = Checkpoint {
        tensors: Vec::new(),
        chunks: Vec::new(),
        ..stored.clone()
    };
    for (index, chunks) in stored.chunks_by_tensor().into_iter().enumerate() {
        if !replaced.contains(&index) {
            let tensor = plain.tensors.len();
            plain.tensors.push(stored.tensors[index].clone());
            plain.chunks.extend(chunks.into_iter().map(|chunk| Chunk {
                tensor,
                ..stored.chunks[chunk].clone()
            }));
        }
    }
    for weight in weights {
        let mut shape = weight.shape.clone();
        if weight.is_transposed {
            shape.swap(1, 2);
        }
        plain.tensors.push(LogicalTensor::new(
            &weight.name,
            stored.tensors[weight.codes.0].dtype,
            &shape,
        ));
    }
    Cow::Owned(plain)
}

/// Replaces each tensor of `view` that stand-ins were put in with its codes, and adds its scales.
pub(super) fn place_followers(
    view: &mut Checkpoint,
    stored: &Checkpoint,
    weights: &[StoredWeight],
    places: &[StandInPlace],
) -> Result<Vec<QuantisedWeight>, ViewError> {
    let by_name: BTreeMap<&str, &StoredWeight> = weights
        .iter()
        .map(|weight| (&*weight.name, weight))
        .collect();
    let mut sources: BTreeMap<usize, Vec<Source>> = BTreeMap::new();
    for place in places {
        if let Some(weight) = by_name.get(&*place.name) {
            sources
                .entry(place.tensor)
                .or_default()
                .push((weight, place.block.as_ref()));
        }
    }
    let has_plain_data: HashSet<usize> = view.chunks.iter().map(|chunk| chunk.tensor).collect();
    let placer = Placer {
        stored,
        chunks_by_tensor: stored.chunks_by_tensor(),
    };
    let mut placed = Vec::new();
    for (tensor, sources) in sources {
        let name = sources[0].0.name.clone();
        let weight = if has_plain_data.contains(&tensor) {
            None
        } else {
            placer.place(view, tensor, &sources)
        };
        placed.push(weight.ok_or(ViewError::ScalesCannotFollow { name })?);
    }
    Ok(placed)
}

/// A stored weight, and the block of one of the view's tensors that it holds.
type Source<'a> = (&'a StoredWeight, Option<&'a Block>);

struct Placer<'a> {
    stored: &'a Checkpoint,
    chunks_by_tensor: Vec<Vec<usize>>,
}

impl Placer<'_> {
    fn place(
        &self,
        view: &mut Checkpoint,
        index: usize,
        sources: &[Source],
    ) -> Option<QuantisedWeight> {
        let (first, first_block) = sources[0];
        let target = view.tensors[index].clone();
        let is_alike = |(other, _): &Source| other.quantisation == first.quantisation;
        if !sources.iter().all(is_alike) {
            return None;
        }
        let is_unchanged =
            sources.len() == 1 && first_block.is_none_or(|block| is_identity(block, first));
        let mut weight = QuantisedWeight {
            name: target.name.clone(),
            codes: format!("{}{}", target.name, first.codes.1),
            scales: first
                .scales
                .as_ref()
                .map(|(_, suffix)| format!("{}{suffix}", target.name)),
            quantisation: first.quantisation,
            shape: first.shape.clone(),
            is_transposed: first.is_transposed,
        };
        if !is_unchanged {
            weight.shape = target.shape.clone();
            weight.is_transposed = column_axis(first, first_block?)? + 1 != target.shape.len();
            if weight.is_transposed {
                weight
                    .shape
                    .swap(target.shape.len() - 2, target.shape.len() - 1);
            }
        }

        let codes_of: fn(&StoredWeight) -> Option<usize> = |weight| Some(weight.codes.0);
        let scales_of: fn(&StoredWeight) -> Option<usize> =
            |weight| Some(weight.scales.as_ref()?.0);
        let scales = weight
            .scales
            .as_ref()
            .map(|name| (name, view.tensors.len(), scales_of));
        for (name, tensor, follower_of) in
            [(&weight.codes, index, codes_of)].into_iter().chain(scales)
        {
            let follower = follower_of(first)?;
            let (shape, chunks) = if is_unchanged {
                (
                    self.stored.tensors[follower].shape.clone(),
                    self.chunks_of(follower).collect(),
                )
            } else {
                self.follow_all(&target.shape, sources, follower_of)?
            };
            let made = LogicalTensor::new(name, self.stored.tensors[follower].dtype, &shape);
            match view.tensors.get_mut(tensor) {
                Some(stand_in) => *stand_in = made,
                None => view.tensors.push(made),
            }
            view.chunks
                .extend(chunks.into_iter().map(|chunk| Chunk { tensor, ..chunk }));
        }
        Some(weight)
    }

    fn chunks_of(&self, tensor: usize) -> impl Iterator<Item = Chunk> {
        self.chunks_by_tensor[tensor]
            .iter()
            .map(|&chunk| self.stored.chunks[chunk].clone())
    }

    /// Returns the shape and the chunks of one follower of a tensor that is put together from `sources`.
    fn follow_all(
        &self,
        target: &[u64],
        sources: &[Source],
        follower_of: fn(&StoredWeight) -> Option<usize>,
    ) -> Option<(Vec<u64>, Vec<Chunk>)> {
        let has_one_weight = sources
            .iter()
            .all(|(weight, _)| weight.name == sources[0].0.name);
        let dtype = self.stored.tensors[follower_of(sources[0].0)?].dtype;
        let mut shape = None;
        let mut chunks = Vec::new();
        for &(weight, block) in sources {
            let index = follower_of(weight)?;
            let follower = &self.stored.tensors[index];
            // One scale for a whole matrix has no axis of rows, so it is given one of length 1.
            let mut padded = follower.shape.clone();
            padded.resize(padded.len().max(weight.shape.len() - 1), 1);
            let (own_shape, block) = follow(weight, block?, target, &padded, has_one_weight)?;
            if *shape.get_or_insert_with(|| own_shape.clone()) != own_shape
                || follower.dtype != dtype
            {
                return None;
            }
            for mut chunk in self.chunks_of(index) {
                chunk.region.offset.resize(padded.len(), 0);
                chunk.region.extent.resize(padded.len(), 1);
                chunk.strides.resize(padded.len(), 0);
                chunks.extend(block.within(&chunk.region).map(|part| Chunk {
                    start: chunk.start + part.start(&chunk.strides) * dtype.width() as u64,
                    strides: part.strides(&chunk.strides),
                    region: part.region,
                    ..chunk.clone()
                }));
            }
        }
        Some((shape?, chunks))
    }
}

/// Returns whether `block` is the whole stand-in of `weight`, with its axes and rows in order.
fn is_identity(block: &Block, weight: &StoredWeight) -> bool {
    let mut axes = block.axes.iter().enumerate();
    block.axes.len() == weight.shape.len()
        && block.region.elements() == weight.shape.iter().product::<u64>()
        && axes.all(|(axis, along)| *along == Some(Along { axis, step: 1 }))
}

/// Returns the axis of the block's tensor along which the rows of the codes run, if it has them whole.
fn column_axis(weight: &StoredWeight, block: &Block) -> Option<usize> {
    let axis = weight.shape.len().checked_sub(1)?;
    let found = block
        .axes
        .iter()
        .position(|along| *along == Some(Along { axis, step: 1 }))?;
    let is_whole = block.region.extent[found] == weight.shape[axis];
    (is_whole && found + 2 >= block.axes.len() && !weight.is_transposed).then_some(found)
}

/// Maps a block of a weight to the block of a follower that has the shape `follower`. Also returns the
/// shape of the follower in the view, whose weight has the shape `target`. Returns `None` if the block
/// starts or ends among rows that share a scale.
fn follow(
    weight: &StoredWeight,
    block: &Block,
    target: &[u64],
    follower: &[u64],
    may_share: bool,
) -> Option<(Vec<u64>, Block)> {
    let columns = column_axis(weight, block)?;
    let row_axes = weight.shape.len() - 1;
    let rows_per_item = |axis: usize| {
        let (rows, items) = (weight.shape[axis], follower[axis]);
        match weight.quantisation {
            Quantisation::Float8 {
                block: Some([len @ (1..), _]),
            } if axis + 1 == row_axes && rows.div_ceil(len) == items => Some(len),
            _ => (items > 0 && rows > 0 && rows.is_multiple_of(items)).then(|| rows / items),
        }
    };

    let mut shape = Vec::new();
    let mut made = Block {
        weight: block.weight,
        region: Region::default(),
        at: Dims::from_elem(0, follower.len()),
        axes: Vec::new(),
    };
    for axis in 0..row_axes {
        made.at[axis] = block.at[axis] / rows_per_item(axis)?;
    }
    for own in (0..target.len()).filter(|&own| own != columns) {
        let [mut len, mut offset, mut extent] = [
            target[own],
            block.region.offset[own],
            block.region.extent[own],
        ];
        let mut along = block.axes[own];
        if let Some(Along { axis, step }) = along {
            let rows = rows_per_item(axis)?;
            let is_aligned = step == 1
                && block.at[axis].is_multiple_of(rows)
                && offset.is_multiple_of(rows)
                && (extent.is_multiple_of(rows) || offset + extent == len);
            if rows > 1 && follower[axis] == 1 && may_share {
                [len, offset, extent] = [1, 0, 1];
                along = Some(Along { axis, step: 1 });
            } else if rows == 1 || is_aligned {
                [len, offset, extent] = [len.div_ceil(rows), offset / rows, extent.div_ceil(rows)];
            } else {
                return None;
            }
        }
        shape.push(len);
        made.region.offset.push(offset);
        made.region.extent.push(extent);
        made.axes.push(along);
    }
    for (axis, &len) in follower.iter().enumerate().skip(row_axes) {
        shape.push(len);
        made.region.offset.push(0);
        made.region.extent.push(len);
        made.axes.push(Some(Along { axis, step: 1 }));
    }
    Some((shape, made))
}
