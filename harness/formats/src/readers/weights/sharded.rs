//! DCP's sharded safetensors: each file says where its regions start, and none how large the tensors are.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::{Detail, Refusal, element_count};
use reshardcheck_support::text::quoted;

use super::file::FileContents;
use super::names::NumberedName;
use super::regions::SHARDING_KEY;
use crate::builder::Builder;
use crate::folder::NamedFile;
use crate::stored::StoredTensor;

struct PlacedRegion<'a> {
    file: usize,
    offset: &'a [u64],
    stored: &'a StoredTensor,
}

/// Adds the readable tensors of these files, which the builder must have in the same order.
pub(super) fn add(
    builder: &mut Builder,
    files: &[NamedFile],
    contents: &[FileContents],
) -> Result<(), Refusal> {
    let mut tensors: BTreeMap<&str, Vec<PlacedRegion>> = BTreeMap::new();
    for (file, found) in contents.iter().enumerate() {
        let Some(offsets) = &found.offsets else {
            let why = format!("has no {SHARDING_KEY}, unlike the files beside it");
            return Err(files[file].fault(Detail::ExtraShard, why));
        };
        for (entry, offset) in found.entries.iter().zip(offsets) {
            if let Some(stored) = entry.dense() {
                tensors.entry(&entry.name).or_default().push(PlacedRegion {
                    file,
                    offset,
                    stored,
                });
            }
        }
    }
    let absent = first_absent_rank(files);
    for (&name, regions) in &tensors {
        let shape = whole_shape(regions);
        if let Some(absent) = &absent
            && Some(elements_held(regions)) < element_count(&shape)
        {
            let why = format!(
                "no file is named {absent}, and part of {} is missing",
                quoted(name)
            );
            return Err(Detail::MissingShard.because(why).of_tensor(name));
        }
        for region in regions {
            builder.add_region(name, &shape, region.offset, region.file, region.stored)?;
        }
    }
    let caveat = "Sharded safetensors store neither whole shapes nor the number of ranks, so a \
                  missing last shard may not show: compare the shapes with the model's.";
    builder.caveats.push(caveat.to_owned());
    if let Some(name) = absent {
        builder.caveats.push(format!(
            "No file is named {name}: that rank had nothing to write, or whole tensors are lost with it."
        ));
    }
    Ok(())
}

/// Returns the smallest shape that holds every region, which is what PyTorch's reader takes.
fn whole_shape(regions: &[PlacedRegion]) -> Vec<u64> {
    let mut shape = vec![0; regions[0].offset.len()];
    for region in regions {
        for ((size, offset), len) in shape
            .iter_mut()
            .zip(region.offset)
            .zip(&region.stored.shape)
        {
            *size = offset.saturating_add(*len).max(*size);
        }
    }
    shape
}

fn elements_held(regions: &[PlacedRegion]) -> u64 {
    let distinct: BTreeSet<_> = regions
        .iter()
        .map(|it| (it.offset, &it.stored.shape))
        .collect();
    let counts = distinct
        .iter()
        .filter_map(|(_, extent)| element_count(extent));
    counts.fold(0, u64::saturating_add)
}

/// Returns the name pattern of the first rank that has no file although a later one has.
fn first_absent_rank(files: &[NamedFile]) -> Option<String> {
    let ranks = files
        .iter()
        .filter_map(|file| NumberedName::parse(&file.name)?.rank);
    let ranks: BTreeSet<u64> = ranks.collect();
    let absent = (1..*ranks.last()?).find(|rank| !ranks.contains(rank))?;
    Some(quoted(&format!("shard-{absent:05}-model-*")))
}
