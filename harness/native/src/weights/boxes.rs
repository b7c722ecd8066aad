//! DCP's sharded safetensors: each file says where its boxes start, and none how large the tensors are.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_format::{Detail, Refusal, element_count};
use reshardcheck_support::text::{quoted, shortened};
use serde::Deserialize;

use super::file::Contents;
use super::names::Numbered;
use crate::builder::{Builder, Tensor};
use crate::folder::Shard;
use crate::stored::Stored;

pub(crate) const SHARDING_KEY: &str = "DCP_SHARDING_INFO";

#[derive(Deserialize)]
struct Placement {
    saved_offsets: Vec<u64>,
}

/// The files that hold a box, by its offset and extent.
type Copies<'a> = BTreeMap<(&'a [u64], &'a [u64]), Vec<(usize, &'a Stored)>>;

/// The offset of each tensor, from the JSON under [`SHARDING_KEY`].
pub(super) fn offsets(json: &str, tensors: &[(String, Stored)]) -> Result<Vec<Vec<u64>>, Refusal> {
    let malformed =
        |why: String| Detail::ShardMalformed.because(format!("bad {SHARDING_KEY}: {why}"));
    let mut placements: BTreeMap<String, Placement> = serde_json::from_str(json)
        .map_err(|error| malformed(shortened(&error.to_string(), 200)))?;
    let offsets = tensors
        .iter()
        .map(|(name, stored)| match placements.remove(name) {
            Some(placement) if placement.saved_offsets.len() == stored.shape.len() => {
                Ok(placement.saved_offsets)
            }
            _ => Err(malformed(format!(
                "no offset fits {} of shape {:?}",
                quoted(name),
                stored.shape
            ))),
        });
    let offsets = offsets.collect::<Result<_, _>>()?;
    match placements.keys().next() {
        Some(name) => Err(Detail::PayloadKeyMissing.because(format!(
            "{SHARDING_KEY} places {}, which is absent",
            quoted(name)
        ))),
        None => Ok(offsets),
    }
}

pub(super) fn add(
    builder: &mut Builder,
    files: &[Shard],
    contents: &[Contents],
) -> Result<(), Refusal> {
    let mut tensors: BTreeMap<&str, Copies> = BTreeMap::new();
    for (file, found) in contents.iter().enumerate() {
        let Some(offsets) = &found.offsets else {
            let why = format!(
                "{} has no {SHARDING_KEY}, unlike the files beside it",
                files[file]
            );
            return Err(Detail::ExtraShard.because(why));
        };
        for ((name, stored), offset) in found.tensors.iter().zip(offsets) {
            tensors
                .entry(name)
                .or_default()
                .entry((offset, &stored.shape))
                .or_default()
                .push((file, stored));
        }
    }
    let absent = first_absent_rank(files);
    for (name, boxes) in &tensors {
        let shape = whole_shape(name, boxes, files)?;
        let held = boxes
            .keys()
            .filter_map(|(_, extent)| element_count(extent))
            .fold(0, u64::saturating_add);
        if let Some(absent) = absent
            .as_ref()
            .filter(|_| Some(held) < element_count(&shape))
        {
            let why = format!(
                "no file is named {absent}, and part of {} is missing",
                quoted(name)
            );
            return Err(Detail::MissingShard.because(why));
        }
        for ((offset, _), copies) in boxes {
            for &(file, stored) in copies {
                builder.add_box(
                    Tensor {
                        name,
                        shape: &shape,
                    },
                    offset,
                    file,
                    stored,
                )?;
                if let Some(chunk) = builder.checkpoint.chunks.last_mut() {
                    chunk.replica_group = Some(0);
                }
            }
        }
    }
    builder.caveats.push(
        "Sharded safetensors store neither whole shapes nor the number of ranks, so a missing last shard may \
         not show: compare the shapes with the model's."
            .to_owned(),
    );
    builder.caveats.extend(absent.map(|name| {
        format!("No file is named {name}: that rank had nothing to write, or whole tensors are lost with it.")
    }));
    Ok(())
}

/// The smallest shape that holds every box, which is what PyTorch's reader takes.
fn whole_shape(name: &str, boxes: &Copies, files: &[Shard]) -> Result<Vec<u64>, Refusal> {
    let mut all = boxes.values().flatten();
    let &(first_file, first) = all.next().expect("a tensor is known by its boxes");
    if let Some(&(file, odd)) =
        all.find(|(_, it)| it.dtype != first.dtype || it.shape.len() != first.shape.len())
    {
        let describe = |stored: &Stored, file: usize| {
            format!("{} {:?} in {}", stored.dtype, stored.shape, files[file])
        };
        let detail = if odd.dtype == first.dtype {
            Detail::PayloadShapeMismatch
        } else {
            Detail::PayloadDtypeMismatch
        };
        return Err(detail.because(format!(
            "{} is {} but {}",
            quoted(name),
            describe(first, first_file),
            describe(odd, file)
        )));
    }
    let end_on = |axis: usize| {
        boxes
            .keys()
            .map(|(offset, extent)| offset[axis].saturating_add(extent[axis]))
            .max()
    };
    Ok((0..first.shape.len()).filter_map(end_on).collect())
}

/// The name pattern of the first rank that has no file although a later one has.
fn first_absent_rank(files: &[Shard]) -> Option<String> {
    let ranks: BTreeSet<u64> = files
        .iter()
        .filter_map(|shard| Numbered::parse(&shard.name)?.rank)
        .collect();
    let absent = (1..*ranks.last()?).find(|rank| !ranks.contains(rank))?;
    Some(quoted(&format!("shard-{absent:05}-model-*")))
}
