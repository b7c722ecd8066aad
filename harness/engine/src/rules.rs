//! Checks that the chunks of one tensor agree in their metadata and replicas, and cover it exactly.

use std::collections::HashMap;
use std::fmt::Debug;

use rayon::prelude::*;
use reshardcheck_case::{Fragment, Schema};
use reshardcheck_core::{Detail, Digest, Refusal, Region};
use reshardcheck_support::text::{counted, quoted};

use crate::assembly::{GroupedCheckpoint, TensorAssembly, about_tensor};
use crate::coverage::{find_gap, find_overlap};

/// The digests of chunks, by chunk index.
pub(crate) type ChunkDigests = HashMap<usize, Digest>;

pub(crate) struct TensorRules<'a> {
    pub(crate) grouped: &'a GroupedCheckpoint<'a>,
    pub(crate) schema: Schema,
    /// The chunks' digests. Replicas that have no digest are not compared.
    pub(crate) digests: &'a ChunkDigests,
}

/// A field in which two records differ.
struct FieldMismatch {
    field: &'static str,
    values: [String; 2],
}

fn differ<T: PartialEq + Debug>(field: &'static str, a: T, b: T) -> Option<FieldMismatch> {
    (a != b).then(|| FieldMismatch {
        field,
        values: [format!("{a:?}"), format!("{b:?}")],
    })
}

impl TensorRules<'_> {
    /// Returns the first fault of each faulty tensor, in the order of the tensors' names.
    pub(crate) fn faults(&self) -> Vec<Refusal> {
        let assemblies = self.grouped.assemblies.par_iter().with_min_len(16);
        let faults = assemblies.filter_map(|assembly| {
            let fault = self.check_tensor(assembly).err()?;
            Some(about_tensor(fault, &assembly.tensor.name))
        });
        faults.collect()
    }

    fn check_tensor(&self, assembly: &TensorAssembly) -> Result<(), Refusal> {
        self.check_metadata(assembly)?;
        for copies in &assembly.groups {
            self.check_replicas(copies)?;
        }
        self.check_coverage(assembly)
    }

    fn refuse(&self, detail: Detail, chunks: [usize; 2], mismatch: FieldMismatch) -> Refusal {
        let [first, other] = chunks.map(|chunk| self.grouped.named(chunk));
        let [ours, theirs] = mismatch.values;
        let why = format!(
            "{first} has {} {ours}, but {other} has {theirs}",
            mismatch.field
        );
        self.grouped.in_files_of(detail.because(why), chunks)
    }

    fn check_metadata(&self, assembly: &TensorAssembly) -> Result<(), Refusal> {
        let Some(first) = assembly.chunks().next() else {
            return Ok(());
        };
        let checkpoint = self.grouped.checkpoint;
        let fqn = |chunk: usize| self.grouped.records.get(chunk).map(|record| &record.fqn);
        let ours = assembly.tensor;
        for other in assembly.chunks() {
            let theirs = &checkpoint.tensors[checkpoint.chunks[other].tensor];
            let mismatch = (fqn(first).zip(fqn(other)))
                .and_then(|(a, b)| differ("fqn", a, b))
                .or_else(|| differ("dtype", ours.dtype.name(), theirs.dtype.name()))
                .or_else(|| differ("global shape", &ours.shape, &theirs.shape))
                .or_else(|| differ("tie group", &ours.tie_group, &theirs.tie_group));
            if let Some(mismatch) = mismatch {
                let detail = Detail::LogicalTensorMetadataMismatch;
                return Err(self.refuse(detail, [first, other], mismatch));
            }
        }
        Ok(())
    }

    fn check_replicas(&self, copies: &[usize]) -> Result<(), Refusal> {
        let record = self.grouped.records.get(copies[0]);
        match record.and_then(|record| record.replica.group_id.as_ref()) {
            Some(id) => self
                .check_replica_records(copies)
                .and_then(|()| self.check_replica_bytes(copies))
                .map_err(|fault| fault.within(format_args!("replica group {}", quoted(id)))),
            None => self.check_replica_bytes(copies),
        }
    }

    fn check_replica_records(&self, copies: &[usize]) -> Result<(), Refusal> {
        let records = self.grouped.records;
        let first = copies[0];
        let count = records[first].replica.member_count;
        for &other in copies {
            let theirs = records[other].replica.member_count;
            if let Some(mismatch) = differ("member count", count, theirs) {
                return Err(self.refuse(Detail::ReplicaCountMismatch, [first, other], mismatch));
            }
        }
        let members = copies
            .iter()
            .map(|&copy| records[copy].replica.member_index);
        let mut members: Vec<u64> = members.collect();
        members.sort_unstable();
        if !members.iter().copied().eq(0..count) {
            members.truncate(16);
            return Err(Detail::ReplicaMembersMissing.because(format!(
                "{} declares members 0..{count}, but those present are {members:?}",
                self.grouped.named(first)
            )));
        }
        for &other in copies {
            if let Some(mismatch) = replica_mismatch(&records[first], &records[other]) {
                return Err(self.refuse(Detail::ReplicaMetadataMismatch, [first, other], mismatch));
            }
        }
        Ok(())
    }

    fn check_replica_bytes(&self, copies: &[usize]) -> Result<(), Refusal> {
        let first = copies[0];
        let differs = |other: &&usize| self.digests.get(other) != self.digests.get(&first);
        let Some(&other) = copies[1..].iter().find(differs) else {
            return Ok(());
        };
        let fault = Detail::ReplicaDigestMismatch.because(format!(
            "{} and {} hold different bytes",
            self.grouped.named(first),
            self.grouped.named(other)
        ));
        Err(self.grouped.in_files_of(fault, [first, other]))
    }

    fn check_coverage(&self, assembly: &TensorAssembly) -> Result<(), Refusal> {
        let chunks = &self.grouped.checkpoint.chunks;
        let groups = &assembly.groups;
        let regions: Vec<&Region> = groups
            .iter()
            .map(|group| &chunks[group[0]].region)
            .collect();
        if let Some(overlap) = find_overlap(&regions) {
            let holders = overlap.holders.map(|group| groups[group][0]);
            let [first, second] = holders.map(|chunk| self.grouped.named(chunk));
            let fault = Detail::CoverageOverlap.because(format!(
                "{first} and {second} both hold {}, and are not replicas of each other",
                overlap.shared
            ));
            return Err(self.grouped.in_files_of(fault, holders));
        }
        let shape = &assembly.tensor.shape;
        if let Some(gap) = find_gap(shape, &regions) {
            let holder = match self.grouped.records {
                [] => "file",
                _ => "fragment",
            };
            return Err(Detail::CoverageGap.because(format!(
                "no {holder} holds {}; its shape {shape:?} lacks {} in all",
                gap.example,
                counted(gap.missing, "element")
            )));
        }
        if self.schema == Schema::Base && assembly.tensor.bytes() == 0 && regions.len() > 1 {
            return Err(Detail::ZeroTensorRepresentationAmbiguous.because(format!(
                "it has no elements, so the base schema allows it one fragment, not {}",
                regions.len()
            )));
        }
        Ok(())
    }
}

fn replica_mismatch(a: &Fragment, b: &Fragment) -> Option<FieldMismatch> {
    differ("component", &a.component_id, &b.component_id)
        .or_else(|| differ("role", a.role, b.role))
        .or_else(|| differ("local shape", &a.piece.local_shape, &b.piece.local_shape))
        .or_else(|| differ("padding", &a.piece.padding, &b.piece.padding))
        .or_else(|| differ("partition axes", &a.partition_axes, &b.partition_axes))
        .or_else(|| differ("storage id", &a.shared_storage_id, &b.shared_storage_id))
}
