//! Runs the checks of a checkpoint, and reports their faults in the format's order of precedence.

use std::collections::HashSet;

use rayon::prelude::*;
use reshardcheck_case::{Fragment, Schema};
use reshardcheck_core::{Checkpoint, Detail, Error, Refusal};

use crate::assembly::{GroupedCheckpoint, about_tensor};
use crate::checksums::{self, checksum_of_each_chunk};
use crate::reader::ChunkReader;
use crate::rules::{ChunkDigests, TensorRules};
use crate::storage::FilePool;
use crate::sweep::{ComputedHashes, DiscardSink, Progress, Sweep, WindowSink};
use crate::ties::{TensorDigests, TieGroups};

/// Runs the checks of one checkpoint.
pub(crate) struct Verifier<'a> {
    pub(crate) grouped: GroupedCheckpoint<'a>,
    files: FilePool<'a>,
    schema: Schema,
    /// Whether declared digests and checksums are checked. Replicas and ties always are.
    check_sums: bool,
    /// Whether each chunk's digest is needed.
    hashed: Vec<bool>,
}

/// What a sweep produces besides the results of the checks.
#[derive(Clone, Copy)]
pub(crate) enum SweepPurpose<'a> {
    /// The sweep produces nothing else, so a tensor is read only if a check needs it.
    Checks,
    Windows(&'a dyn WindowSink),
    WindowsAndDigests(&'a dyn WindowSink),
}

impl<'a> Verifier<'a> {
    pub(crate) fn new(
        checkpoint: &'a Checkpoint,
        records: &'a [Fragment],
        schema: Schema,
        check_sums: bool,
    ) -> Self {
        let grouped = GroupedCheckpoint::new(checkpoint, records);
        let mut hashed = vec![false; checkpoint.chunks.len()];
        for (is_hashed, record) in hashed.iter_mut().zip(records) {
            *is_hashed = check_sums && record.fragment_digest.is_some();
        }
        let groups = grouped
            .assemblies
            .iter()
            .flat_map(|assembly| &assembly.groups);
        for &chunk in groups.filter(|copies| copies.len() > 1).flatten() {
            hashed[chunk] = true;
        }
        Self {
            grouped,
            files: FilePool::for_reading(&checkpoint.files),
            schema,
            check_sums,
            hashed,
        }
    }

    fn rule_faults(&self, digests: &ChunkDigests) -> Vec<Refusal> {
        let rules = TensorRules {
            grouped: &self.grouped,
            schema: self.schema,
            digests,
        };
        let mut faults = rules.faults();
        faults.extend(TieGroups::of(&self.grouped.assemblies).declaration_faults());
        faults
    }

    /// Checks everything that the records alone show. A sweep may start only after this has passed.
    pub(crate) fn check_structure(&self) -> Result<(), Error> {
        let faults = self.rule_faults(&ChunkDigests::new());
        if faults.is_empty() || self.grouped.records.is_empty() {
            return first(faults);
        }
        // In a case or a job, a fault in the bytes may take precedence.
        let digests = self.check_chunks_alone()?;
        first(self.rule_faults(&digests))
    }

    /// Checks the declared digests without assembling any tensor.
    pub(crate) fn check_chunks_alone(&self) -> Result<ChunkDigests, Error> {
        let reader = || ChunkReader::new(self.grouped.checkpoint, &self.files);
        let digests = (0..self.hashed.len())
            .into_par_iter()
            .filter(|&chunk| self.hashed[chunk])
            .map_init(reader, |reader, chunk| Ok((chunk, reader.digest(chunk)?)))
            .collect::<Result<ChunkDigests, Error>>()?;
        first(self.declared_digest_fault(&digests))?;
        Ok(digests)
    }

    /// Sweeps the tensors, then checks what was computed on the way.
    pub(crate) fn check_content(
        &self,
        purpose: SweepPurpose,
        progress: Progress,
    ) -> Result<TensorDigests, Error> {
        let hashes = self.sweep(purpose, |_| true, progress)?;
        first(self.declared_digest_fault(&hashes.chunks))?;
        first(self.checksum_faults(&hashes)?)?;
        if !self.replicas_agree(&hashes.chunks) {
            first(self.rule_faults(&hashes.chunks))?;
        }
        first(TieGroups::of(&self.grouped.assemblies).content_faults(&hashes.tensors))?;
        Ok(hashes.tensors)
    }

    /// Returns every fault that can be found. A tensor whose chunks do not tile it is not read.
    pub(crate) fn all_faults(
        &self,
        sink: &dyn WindowSink,
        progress: Progress,
    ) -> Result<Vec<Refusal>, Error> {
        let structural = self.rule_faults(&ChunkDigests::new());
        let unsound: HashSet<&str> = structural
            .iter()
            .flat_map(|fault| fault.tensors.iter().map(String::as_str))
            .collect();
        let is_sound = |name: &str| !unsound.contains(name);
        let hashes = self.sweep(SweepPurpose::Windows(sink), is_sound, progress)?;
        let mut faults = Vec::from_iter(self.declared_digest_fault(&hashes.chunks));
        faults.extend(self.checksum_faults(&hashes)?);
        faults.extend(self.rule_faults(&hashes.chunks));
        faults.extend(TieGroups::of(&self.grouped.assemblies).content_faults(&hashes.tensors));
        Ok(faults)
    }

    fn sweep(
        &self,
        purpose: SweepPurpose,
        is_sound: impl Fn(&str) -> bool,
        progress: Progress,
    ) -> Result<ComputedHashes, Error> {
        let checksums = match self.check_sums {
            true => checksum_of_each_chunk(self.grouped.checkpoint),
            false => vec![None; self.hashed.len()],
        };
        let sweep = Sweep {
            grouped: &self.grouped,
            files: &self.files,
            hashed: &self.hashed,
            checksums: &checksums,
            hash_all_tensors: matches!(purpose, SweepPurpose::WindowsAndDigests(_)),
            sink: match purpose {
                SweepPurpose::Checks => &DiscardSink,
                SweepPurpose::Windows(sink) | SweepPurpose::WindowsAndDigests(sink) => sink,
            },
            progress,
        };
        let is_wanted = |&position: &usize| {
            let assembly = &self.grouped.assemblies[position];
            let is_needed = !matches!(purpose, SweepPurpose::Checks)
                || assembly.tensor.tie_group.is_some()
                || assembly.chunks().any(|chunk| self.hashed[chunk]);
            is_needed && is_sound(&assembly.tensor.name)
        };
        sweep.run((0..self.grouped.assemblies.len()).filter(is_wanted))
    }

    fn replicas_agree(&self, digests: &ChunkDigests) -> bool {
        let assemblies = self.grouped.assemblies.iter();
        let groups = assemblies.flat_map(|assembly| &assembly.groups);
        groups
            .flat_map(|copies| copies.windows(2))
            .all(|pair| digests.get(&pair[0]) == digests.get(&pair[1]))
    }

    fn checksum_faults(&self, hashes: &ComputedHashes) -> Result<Vec<Refusal>, Error> {
        match self.check_sums {
            true => checksums::faults(self.grouped.checkpoint, &self.files, &hashes.crcs),
            false => Ok(Vec::new()),
        }
    }

    fn declared_digest_fault(&self, digests: &ChunkDigests) -> Option<Refusal> {
        if !self.check_sums {
            return None;
        }
        for (chunk, record) in self.grouped.records.iter().enumerate() {
            if let (Some(declared), Some(&found)) = (record.fragment_digest, digests.get(&chunk))
                && declared != found
            {
                let fault = Detail::FragmentDigestMismatch.because(format!(
                    "{} declares {declared}, but its bytes give {found}",
                    self.grouped.named(chunk)
                ));
                return Some(about_tensor(fault, &record.piece.logical_tensor_id));
            }
        }
        None
    }
}

fn first(faults: impl IntoIterator<Item = Refusal>) -> Result<(), Error> {
    match faults.into_iter().next() {
        Some(fault) => Err(fault.into()),
        None => Ok(()),
    }
}
