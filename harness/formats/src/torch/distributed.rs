//! One rank's part of a `DTensor` or a `ShardedTensor`, and where it lies in the whole.

use reshardcheck_core::{Detail, Dims, Dtype, Limits, Refusal};

use super::archive::Archive;
use super::placement::{MeshCut, held_ranges, in_cutting_order};
use super::tensor::{dense_tensor, dtype_of, malformed, sizes_of, unsupported};
use crate::pickle::Pickled;
use crate::stored::StoredTensor;

/// The most regions that strided shards may cut a local tensor into.
const MOST_REGIONS: u64 = 1024;

pub(crate) struct DistributedTensor {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Dims,
    pub(crate) regions: Vec<LocalRegion>,
    /// The rank's own tensor, if it has exactly one.
    pub(crate) local: Option<StoredTensor>,
    /// The rank that saved the tensor, where that is recorded.
    pub(crate) rank: Option<u64>,
    /// The least number of ranks that the save can have had.
    pub(crate) ranks: u64,
}

pub(crate) struct LocalRegion {
    pub(crate) offset: Dims,
    pub(crate) stored: StoredTensor,
}

/// Reads a `DTensor`. `arguments` are those of its wrapper, which start with the class, the dtype
/// and the whole shape.
pub(super) fn dtensor(
    arguments: Pickled,
    state: Pickled,
    archive: &Archive,
) -> Result<DistributedTensor, Refusal> {
    let dtype = dtype_of(arguments.item(1))?;
    let shape = sizes_of(arguments.item(2), "shape")?;
    let local = state
        .field("_local_tensor")
        .ok_or_else(|| malformed("local tensor"))?;
    let local = dense_tensor(local, archive)?;
    let spec = state.field("_spec").ok_or_else(|| malformed("spec"))?;
    let mesh = spec.attribute("mesh").ok_or_else(|| malformed("mesh"))?;
    let sizes = mesh_sizes(mesh, archive)?;
    // A rank that is outside the mesh holds nothing.
    let regions = match mesh.attribute("_coordinate_on_dim") {
        Some(coordinates) => {
            let coordinates = sizes_of(Some(coordinates), "place in the mesh")?;
            let cuts = cuts_by_axis(spec, &sizes, &coordinates, shape.len())?;
            check_dtype(&local, dtype)?;
            regions_of(&local, &shape, &cuts)?
        }
        None => Vec::new(),
    };
    let world = mesh.attribute("_flatten_rank_map").and_then(Pickled::items);
    let in_mesh = sizes.iter().copied().fold(1, u64::saturating_mul);
    Ok(DistributedTensor {
        dtype,
        shape,
        regions,
        local: Some(local),
        rank: mesh.attribute("_rank").and_then(Pickled::count),
        ranks: in_mesh.max(world.map_or(0, |ranks| ranks.len() as u64)),
    })
}

/// Reads the size of each axis of a mesh. Up to PyTorch 2.9 a mesh has a tensor of its ranks. Later
/// it has a layout, in one of two forms.
fn mesh_sizes(mesh: Pickled, archive: &Archive) -> Result<Dims, Refusal> {
    if let Some(ranks) = mesh.attribute("mesh") {
        return Ok(Dims::from_vec(dense_tensor(ranks, archive)?.shape));
    }
    let unknown = || unsupported("a DTensor whose mesh is pickled in this way");
    let layout = mesh.attribute("_layout").ok_or_else(unknown)?;
    let axes = layout
        .attribute("axes")
        .or_else(|| layout.attribute("shape"));
    let axes = axes.ok_or_else(unknown)?;
    let Some(axes) = axes.items() else {
        return Ok(Dims::from_slice(&[axes.count().ok_or_else(unknown)?]));
    };
    let mut sizes = Dims::new();
    for axis in axes.take(Limits::DIMENSIONS) {
        // A flattened axis is the product of those that it joins.
        let factors = match axis.count() {
            Some(size) => Dims::from_slice(&[size]),
            None => sizes_of(axis.attribute("shape").or(Some(axis)), "mesh")?,
        };
        sizes.push(factors.into_iter().fold(1, u64::saturating_mul));
    }
    Ok(sizes)
}

/// Returns the cuts of each axis of the tensor, in the order in which they apply.
fn cuts_by_axis(
    spec: Pickled,
    sizes: &[u64],
    coordinates: &[u64],
    axes: usize,
) -> Result<Vec<Vec<MeshCut>>, Refusal> {
    let invalid = || malformed("placements");
    let placements = spec.attribute("placements").and_then(Pickled::items);
    let placements = placements.ok_or_else(invalid)?;
    if placements.len() != sizes.len() || coordinates.len() != sizes.len() {
        return Err(invalid());
    }
    let mut cuts = vec![Vec::new(); axes];
    let mut regions = 1u64;
    for ((placement, &ranks), &coordinate) in placements.zip(sizes).zip(coordinates) {
        let split_factor = match placement.class().ok_or_else(invalid)?.name {
            "Replicate" => continue,
            "Shard" => Some(1),
            "_StridedShard" => placement.attribute("split_factor").and_then(Pickled::count),
            other => {
                return Err(unsupported(&format!(
                    "a DTensor with the placement {other}"
                )));
            }
        };
        let split_factor = split_factor.filter(|&factor| factor > 0 && coordinate < ranks);
        let split_factor = split_factor.ok_or_else(invalid)?;
        regions = regions.saturating_mul(split_factor);
        if regions > MOST_REGIONS {
            return Err(unsupported(&format!("a split factor above {MOST_REGIONS}")));
        }
        let axis = placement
            .attribute("dim")
            .and_then(Pickled::int)
            .ok_or_else(invalid)?;
        let axis = if axis < 0 { axis + axes as i64 } else { axis };
        let of_axis = usize::try_from(axis)
            .ok()
            .and_then(|axis| cuts.get_mut(axis));
        of_axis.ok_or_else(invalid)?.push(MeshCut {
            ranks,
            coordinate,
            split_factor,
        });
    }
    let is_order = spec
        .attribute("use_strided_shard_as_shard_order")
        .and_then(Pickled::bool);
    if is_order != Some(false) {
        for of_axis in &mut cuts {
            if let Some(ordered) = in_cutting_order(of_axis) {
                *of_axis = ordered;
            }
        }
    }
    Ok(cuts)
}

fn regions_of(
    local: &StoredTensor,
    shape: &[u64],
    cuts: &[Vec<MeshCut>],
) -> Result<Vec<LocalRegion>, Refusal> {
    let held = shape
        .iter()
        .zip(cuts)
        .map(|(&size, cuts)| held_ranges(size, cuts));
    let held: Vec<_> = held.collect();
    let lengths = held
        .iter()
        .map(|ranges| ranges.iter().map(|range| range.end - range.start));
    let expected: Vec<u64> = lengths.map(Iterator::sum).collect();
    // PyTorch gives an empty shard any shape without elements.
    if expected.contains(&0) && local.elements() == 0 {
        return Ok(Vec::new());
    }
    if local.shape != expected {
        return Err(Detail::PayloadShapeMismatch.because(format!(
            "its local tensor has shape {:?}, but this rank's part of {shape:?} is {expected:?}",
            local.shape
        )));
    }
    let mut regions = vec![LocalRegion {
        offset: Dims::new(),
        stored: local.clone(),
    }];
    for (axis, ranges) in held.iter().enumerate() {
        let mut finer = Vec::new();
        for region in &regions {
            let mut first = 0;
            for range in ranges {
                let len = range.end - range.start;
                finer.push(LocalRegion {
                    offset: region.offset.iter().copied().chain([range.start]).collect(),
                    stored: region.stored.narrow(axis, first, len),
                });
                first += len;
            }
        }
        regions = finer;
    }
    Ok(regions)
}

/// Reads a `ShardedTensor`, whose state has the local shards, the metadata of all ranks, and the
/// state of the process group.
pub(super) fn sharded_tensor(
    state: Pickled,
    archive: &Archive,
) -> Result<DistributedTensor, Refusal> {
    let shards = state.item(0).and_then(Pickled::items);
    let shards = shards.ok_or_else(|| malformed("shards"))?;
    let metadata = state.item(1).ok_or_else(|| malformed("metadata"))?;
    let properties = metadata
        .attribute("tensor_properties")
        .and_then(Pickled::state);
    let dtype = dtype_of(properties.and_then(|state| state.item(0)))?;
    let mut regions = Vec::new();
    for shard in shards {
        let stored = shard
            .attribute("tensor")
            .ok_or_else(|| malformed("shards"))?;
        let stored = dense_tensor(stored, archive)?;
        let place = shard
            .attribute("metadata")
            .ok_or_else(|| malformed("shards"))?;
        let extent = sizes_of(place.attribute("shard_sizes"), "shard size")?;
        if stored.shape[..] != extent[..] {
            let why = format!(
                "its shard has shape {:?}, but is listed as {extent:?}",
                stored.shape
            );
            return Err(Detail::PayloadShapeMismatch.because(why));
        }
        check_dtype(&stored, dtype)?;
        let offset = sizes_of(place.attribute("shard_offsets"), "shard offset")?;
        regions.push(LocalRegion { offset, stored });
    }
    let of_group = |name| state.item(2)?.attribute(name)?.count();
    Ok(DistributedTensor {
        dtype,
        shape: sizes_of(metadata.attribute("size"), "size")?,
        local: (regions.len() == 1).then(|| regions[0].stored.clone()),
        regions,
        rank: of_group("global_rank"),
        ranks: of_group("local_world_size").unwrap_or(1),
    })
}

fn check_dtype(local: &StoredTensor, dtype: Dtype) -> Result<(), Refusal> {
    if local.dtype != dtype {
        let why = format!(
            "its local tensor is {}, but the whole is {dtype}",
            local.dtype
        );
        return Err(Detail::PayloadDtypeMismatch.because(why));
    }
    Ok(())
}
