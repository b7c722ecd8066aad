//! Checks a checkpoint's checksums, coverage, replicas and ties. Tensors are compared directly,
//! without digests.

use std::collections::{BTreeMap, HashSet};

use rayon::prelude::*;
use reshardcheck_core::{Checksum, Detail, Refusal};
use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;

use super::coverage::{CoverageFault, find_fault};
use super::geometry::split_range;
use super::reader::CheckpointReader;

impl CheckpointReader<'_> {
    /// Returns every checksum that fails, and the first fault of each tensor and of each tie.
    pub fn faults(&self) -> Result<Vec<Refusal>, SystemError> {
        let checksums = self.checkpoint.checksums.par_iter();
        let of_files = checksums.map(|checksum| self.checksum_fault(checksum));
        let tensors = (0..self.checkpoint.tensors.len()).into_par_iter();
        let of_tensors = tensors.map(|tensor| self.tensor_fault(tensor));
        let found = of_files.chain(of_tensors).filter_map(Result::transpose);
        let mut faults: Vec<Refusal> = found.collect::<Result<_, _>>()?;
        faults.extend(self.repeated_names());
        // Ties come last, because a gap alone would make a tensor differ from the one it is tied
        // to.
        if faults.is_empty() {
            faults = self.tie_faults()?;
        }
        Ok(faults)
    }

    fn checksum_fault(&self, checksum: &Checksum) -> Result<Option<Refusal>, SystemError> {
        let end = checksum.start + checksum.len;
        let mut hasher = crc32fast::Hasher::new();
        let mut bytes = Vec::new();
        for block in split_range(checksum.start..end, 1 << 18) {
            bytes.resize((block.end - block.start) as usize, 0);
            self.files.read(checksum.file, block.start, &mut bytes)?;
            hasher.update(&bytes);
        }
        let found = hasher.finalize();
        if found == checksum.crc32 {
            return Ok(None);
        }
        let message = format!(
            "{} is corrupt: bytes {}..{end} have CRC-32 {found:08x}, not {:08x}",
            quoted(&self.checkpoint.file_name(checksum.file)),
            checksum.start,
            checksum.crc32
        );
        let file = &self.checkpoint.files[checksum.file];
        Ok(Some(
            Detail::ChecksumMismatch.because(message).in_file(file),
        ))
    }

    fn tensor_fault(&self, index: usize) -> Result<Option<Refusal>, SystemError> {
        let tensor = &self.checkpoint.tensors[index];
        let roles = self.roles(index);
        let originals = &roles.originals;
        let regions: Vec<_> = originals.iter().map(|&at| &self.chunk(at).region).collect();
        let refusal = match find_fault(&tensor.shape, &regions) {
            Some(CoverageFault::Gap(gap)) => {
                Detail::CoverageGap.because(format!("no file holds its elements {gap}"))
            }
            Some(CoverageFault::Overlap {
                first,
                second,
                shared,
            }) => self.fault_between(
                [originals[first], originals[second]],
                Detail::CoverageOverlap,
                &format!("both hold its elements {shared}"),
            ),
            None => match self.unequal_replica(&roles)? {
                Some(pair) => self.fault_between(
                    [pair.original, pair.replica],
                    Detail::ReplicaDigestMismatch,
                    &format!(
                        "hold copies of {} that differ",
                        self.chunk(pair.original).region
                    ),
                ),
                None => return Ok(None),
            },
        };
        let place = format!("tensor {} {:?}", quoted(&tensor.name), tensor.shape);
        Ok(Some(refusal.within(place).of_tensor(&tensor.name)))
    }

    fn fault_between(&self, chunks: [usize; 2], detail: Detail, what: &str) -> Refusal {
        let files = chunks.map(|chunk| self.chunk(chunk).file);
        let [first, second] = files.map(|file| &self.checkpoint.files[file]);
        // Ranks can have files of one name in folders of their own.
        let [first_name, second_name] = match first.file_name() == second.file_name() {
            true => [first, second].map(|path| quoted(&path.to_string_lossy())),
            false => files.map(|file| quoted(&self.checkpoint.file_name(file))),
        };
        let message = match first == second {
            true => format!("two entries of {first_name} {what}"),
            false => format!("{first_name} and {second_name} {what}"),
        };
        detail.because(message).in_file(first).in_file(second)
    }

    fn repeated_names(&self) -> impl Iterator<Item = Refusal> {
        let mut seen = HashSet::new();
        let names = self.checkpoint.tensors.iter().map(|tensor| &tensor.name);
        names.filter(move |name| !seen.insert(*name)).map(|name| {
            let message = format!("two tensors are called {}", quoted(name));
            Detail::LogicalTensorMetadataMismatch
                .because(message)
                .of_tensor(name)
        })
    }

    fn tie_faults(&self) -> Result<Vec<Refusal>, SystemError> {
        let tensors = &self.checkpoint.tensors;
        let mut firsts = BTreeMap::new();
        let mut faults = Vec::new();
        for (index, tensor) in tensors.iter().enumerate() {
            let Some(group) = &tensor.tie_group else {
                continue;
            };
            let first = *firsts.entry(group).or_insert(index);
            if first != index && !self.values(first).equals(&self.values(index))? {
                let other = &tensors[first].name;
                let message = format!(
                    "tensors {} and {} are tied, but differ",
                    quoted(other),
                    quoted(&tensor.name)
                );
                let refusal = Detail::TieGroupContentMismatch.because(message);
                faults.push(refusal.of_tensor(other).of_tensor(&tensor.name));
            }
        }
        Ok(faults)
    }
}
