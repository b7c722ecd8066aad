//! Runs the checks that need the tensors' bytes, and reports faults in the format's order.

use std::collections::HashMap;

use rayon::prelude::*;
use reshardcheck_format::{
    Checkpoint, Checksum, Detail, Digest, Error, Piece, Refusal, Schema, row_major_strides,
};
use reshardcheck_support::text::quoted;

use crate::reader::fragment_digest;
use crate::rules::{self, named};
use crate::storage::Files;
use crate::strided;
use crate::sweep::{Consumer, Progress, Sweep};
use crate::tensor::Tensor;

pub(crate) struct Verifier<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    pub(crate) tensors: Vec<Tensor<'a>>,
    pub(crate) files: Files<'a>,
    schema: Schema,
    /// Whether declared digests and checksums are checked. Replicas and ties always are.
    check_sums: bool,
}

impl<'a> Verifier<'a> {
    pub(crate) fn new(checkpoint: &'a Checkpoint, schema: Schema, check_sums: bool) -> Self {
        let (tensors, files) = (
            Tensor::all(&checkpoint.fragments),
            Files::new(&checkpoint.files, false),
        );
        Self {
            checkpoint,
            tensors,
            files,
            schema,
            check_sums,
        }
    }

    fn needs_digest(&self, index: usize) -> bool {
        let fragment = &self.checkpoint.fragments[index];
        self.check_sums && fragment.fragment_digest.is_some() || fragment.replica.group_id.is_some()
    }

    /// Everything that the records alone show. A sweep may start only after this.
    pub(crate) fn check_structure(&self) -> Result<(), Error> {
        let fragments = &self.checkpoint.fragments;
        let Err(fault) = rules::check(fragments, &self.tensors, self.schema, None) else {
            return Ok(());
        };
        // A fault in the bytes may come earlier in the order.
        let digests = self.check_fragments_alone()?;
        rules::check(fragments, &self.tensors, self.schema, Some(&digests))?;
        Err(fault.into())
    }

    /// Checks the declared digests without assembling any tensor.
    pub(crate) fn check_fragments_alone(&self) -> Result<Vec<Option<Digest>>, Error> {
        let digest = |index| {
            self.needs_digest(index)
                .then(|| fragment_digest(self.checkpoint, &self.files, index))
                .transpose()
        };
        let digests = (0..self.checkpoint.fragments.len())
            .into_par_iter()
            .map(digest)
            .collect::<Result<Vec<_>, _>>()?;
        self.check_declared(&digests)?;
        Ok(digests)
    }

    /// Sweeps all tensors past `consumer`, then checks what was computed. Returns the tensors' digests.
    pub(crate) fn check_content<'c>(
        &self,
        hash_all_tensors: bool,
        progress: Progress,
        consumer: &(dyn Fn(usize) -> (Consumer<'c>, &'c [&'c Piece]) + Sync),
    ) -> Result<Vec<Option<Digest>>, Error> {
        let (checkpoint, fragments) = (self.checkpoint, &self.checkpoint.fragments);
        let hashed: Vec<bool> = (0..fragments.len())
            .map(|index| self.needs_digest(index))
            .collect();
        let checksums = &self.checksums_by_fragment();
        let sweep = Sweep {
            checkpoint,
            files: &self.files,
            hashed: &hashed,
            checksums,
            hash_all_tensors,
            progress,
        };
        let sums = sweep.run(&self.tensors, consumer)?;
        let digests = by_position(fragments.len(), sums.fragments);
        self.check_declared(&digests)?;
        if self.check_sums {
            self.check_checksums(&by_position(checkpoint.checksums.len(), sums.checksums))?;
        }
        if !rules::replicas_agree(&self.tensors, &digests) {
            rules::check(fragments, &self.tensors, self.schema, Some(&digests))?;
        }
        let tensor_digests = by_position(self.tensors.len(), sums.tensors);
        rules::check_tie_contents(&self.tensors, &tensor_digests)?;
        Ok(tensor_digests)
    }

    fn check_declared(&self, digests: &[Option<Digest>]) -> Result<(), Refusal> {
        for (fragment, found) in self
            .checkpoint
            .fragments
            .iter()
            .zip(digests)
            .filter(|_| self.check_sums)
        {
            if let (Some(declared), Some(found)) = (fragment.fragment_digest, *found)
                && declared != found
            {
                let (tensor, fragment) =
                    (quoted(&fragment.piece.logical_tensor_id), named(fragment));
                let why = format!(
                    "tensor {tensor}: {fragment} declares {declared}, but its bytes give {found}"
                );
                return Err(Detail::FragmentDigestMismatch.because(why));
            }
        }
        Ok(())
    }

    /// The checksums that can be computed on the way, since one fragment is exactly their bytes in order.
    fn checksums_by_fragment(&self) -> HashMap<usize, usize> {
        let Checkpoint {
            fragments,
            payloads,
            checksums,
            ..
        } = self.checkpoint;
        let mut ranges: HashMap<_, _> = checksums
            .iter()
            .enumerate()
            .map(|(index, sum)| ((sum.file, sum.start, sum.len), index))
            .collect();
        let candidates = if self.check_sums && !ranges.is_empty() {
            0..fragments.len()
        } else {
            0..0
        };
        let pair = |index: usize| {
            let (piece, payload) = (
                Some(&fragments[index].piece).filter(|piece| !piece.is_empty())?,
                payloads[index],
            );
            let ((first, strides), width, extent) = (
                piece.stored_at(),
                piece.dtype.width() as u64,
                &piece.element_extent,
            );
            let in_order =
                strided::simplify(&strided::axes(extent, &strides, &row_major_strides(extent)));
            let range = (
                payload.file,
                payload.start + first * width,
                piece.elements() * width,
            );
            Some((
                index,
                strided::is_one_run(&in_order).then(|| ranges.remove(&range))??,
            ))
        };
        candidates.filter_map(pair).collect()
    }

    fn check_checksums(&self, computed: &[Option<u32>]) -> Result<(), Error> {
        let check = |(declared, &computed): (&Checksum, &Option<u32>)| {
            let found = computed.map_or_else(|| self.crc32(declared), Ok)?;
            if found == declared.crc32 {
                return Ok(());
            }
            let (file, end) = (
                self.checkpoint.files[declared.file].display(),
                declared.start + declared.len,
            );
            Err(Error::from(Detail::ChecksumMismatch.because(format!(
                "{file} is corrupt: bytes {}..{end}, which hold {}, have CRC-32 {found:08x}, not {:08x}",
                declared.start, declared.holds, declared.crc32
            ))))
        };
        self.checkpoint
            .checksums
            .par_iter()
            .zip(computed)
            .find_map_first(|pair| check(pair).err())
            .map_or(Ok(()), Err)
    }

    fn crc32(&self, range: &Checksum) -> Result<u32, Error> {
        let mut crc = crc32fast::Hasher::new();
        self.files
            .read_range(range.file, range.start, range.len, |bytes| {
                crc.update(bytes)
            })?;
        Ok(crc.finalize())
    }
}

/// For a sweep that only checks.
pub(crate) fn discard<'c>(_tensor: usize) -> (Consumer<'c>, &'c [&'c Piece]) {
    (Box::new(|_, _, _| Ok(())), &[])
}

fn by_position<T: Copy>(len: usize, found: Vec<(usize, T)>) -> Vec<Option<T>> {
    let mut all = vec![None; len];
    found
        .into_iter()
        .for_each(|(position, value)| all[position] = Some(value));
    all
}
