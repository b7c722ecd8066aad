//! Checks the CRC-32s that files declare for their own bytes.

use rayon::prelude::*;
use reshardcheck_core::{Checkpoint, Checksum, Chunk, Detail, Error, Refusal};
use reshardcheck_support::text::quoted;

use crate::address::packed_strides;
use crate::storage::FilePool;
use crate::strided;
use crate::sweep::ComputedCrc;

/// Returns, for each chunk, the checksum that covers exactly its bytes in order. A sweep can
/// compute such a checksum while it reads the chunk.
pub(crate) fn checksum_of_each_chunk(checkpoint: &Checkpoint) -> Vec<Option<u32>> {
    let range = |index: u32| {
        let checksum = &checkpoint.checksums[index as usize];
        (checksum.file, checksum.start, checksum.len)
    };
    let mut sorted: Vec<u32> = (0..checkpoint.checksums.len() as u32).collect();
    sorted.sort_unstable_by_key(|&index| range(index));
    let mut found = vec![None; checkpoint.chunks.len()];
    for (chunk, found) in checkpoint.chunks.iter().zip(&mut found) {
        let width = checkpoint.tensors[chunk.tensor].dtype.width() as u64;
        let bytes = (chunk.file, chunk.start, chunk.region.elements() * width);
        if let Ok(position) = sorted.binary_search_by_key(&bytes, |&index| range(index))
            && is_in_order(chunk)
        {
            *found = Some(sorted[position]);
        }
    }
    found
}

fn is_in_order(chunk: &Chunk) -> bool {
    let extent = &chunk.region.extent;
    let axes = strided::plan(extent, &chunk.strides, &packed_strides(extent));
    !chunk.region.is_empty() && strided::is_one_run(&axes)
}

/// Returns a fault for every wrong checksum. Checksums that the sweep did not compute are computed
/// here.
pub(crate) fn faults(
    checkpoint: &Checkpoint,
    files: &FilePool,
    computed: &[ComputedCrc],
) -> Result<Vec<Refusal>, Error> {
    let mut known = vec![None; checkpoint.checksums.len()];
    for crc in computed {
        known[crc.checksum as usize] = Some(crc.value);
    }
    let check = |declared: Checksum, known: Option<u32>| {
        let found = known.map_or_else(|| read_crc(files, &declared), Ok)?;
        Ok((found != declared.crc32).then_some(WrongCrc { declared, found }))
    };
    let pairs = checkpoint.checksums.par_iter().zip(known);
    let wrong = pairs
        .filter_map(|(&declared, known)| check(declared, known).transpose())
        .collect::<Result<Vec<_>, Error>>()?;
    if wrong.is_empty() {
        return Ok(Vec::new());
    }
    let filled = checkpoint
        .chunks
        .iter()
        .filter(|chunk| !chunk.region.is_empty());
    let mut by_position: Vec<&Chunk> = filled.collect();
    by_position.sort_by_key(|chunk| (chunk.file, chunk.start));
    let faults = wrong.iter().map(|crc| crc.fault(checkpoint, &by_position));
    Ok(faults.collect())
}

fn read_crc(files: &FilePool, range: &Checksum) -> Result<u32, Error> {
    let mut crc = crc32fast::Hasher::new();
    files.read_range(range.file, range.start, range.len, |bytes| {
        crc.update(bytes)
    })?;
    Ok(crc.finalize())
}

struct WrongCrc {
    declared: Checksum,
    found: u32,
}

impl WrongCrc {
    fn fault(&self, checkpoint: &Checkpoint, by_position: &[&Chunk]) -> Refusal {
        let Checksum {
            file,
            start,
            len,
            crc32,
        } = self.declared;
        let end = start + len;
        let first = by_position.partition_point(|chunk| (chunk.file, chunk.start) < (file, start));
        let held = by_position
            .get(first)
            .filter(|chunk| chunk.file == file && chunk.start < end);
        let tensor = held.map(|chunk| &checkpoint.tensors[chunk.tensor].name);
        let holding = tensor.map(|name| format!(", which hold {},", quoted(name)));
        let path = &checkpoint.files[file];
        let mut fault = Detail::ChecksumMismatch.because(format!(
            "{} is corrupt: bytes {start}..{end}{} have CRC-32 {:08x}, not {crc32:08x}",
            path.display(),
            holding.unwrap_or_default(),
            self.found
        ));
        fault.tensors.extend(tensor.cloned());
        fault.in_file(path)
    }
}
