//! Judges an output that is a checkpoint in a real format.

use std::collections::{BTreeSet, HashMap};

use rayon::prelude::*;
use reshardcheck_compare::CheckpointReader;
use reshardcheck_core::{Checkpoint, Error, Region};

use super::cut;
use super::finding::{Finding, OutputFault, Signature, Whereabouts};
use super::findings::Observations;
use super::oracles::{OracleReader, Oracles, digest_of};
use super::values::{Pairing, ValueCheck, explain_misshapen, items_per_thread};

/// One set of weights in an output. Its reader has located its chunks, and checked none of them.
#[derive(Default)]
pub struct OutputWeights {
    /// The tensors. Those of a model case are under the names that transformers saves.
    pub checkpoint: Checkpoint,
    pub faults: Vec<OutputFault>,
    /// Whether its chunks are those of a convention's view, whose sizes say how it is cut.
    pub is_view: bool,
    /// Whether the weights are in a format of ranks, and their files are copies of the source's.
    pub is_copy_of_source: bool,
    pub tied_head: Option<TiedHead>,
}

/// A head that may be stored or left out, since it is the embedding.
pub struct TiedHead {
    pub head: String,
    pub embedding: String,
}

/// Compares each set of weights with the oracles. Each must be right by itself, since a loader may choose any.
pub(super) fn observe(
    oracles: &Oracles,
    all: &[OutputWeights],
    is_target_known: bool,
) -> Result<Observations, Error> {
    let mut observations = Observations::default();
    for weights in all {
        observe_one(
            &oracles.reader(),
            weights,
            is_target_known,
            &mut observations,
        )?;
    }
    Ok(observations)
}

fn observe_one(
    oracles: &OracleReader,
    weights: &OutputWeights,
    is_target_known: bool,
    observations: &mut Observations,
) -> Result<(), Error> {
    let findings = &mut observations.findings;
    findings.extend(weights.faults.iter().cloned().map(Finding::Output));
    let checkpoint = &weights.checkpoint;
    let written = CheckpointReader::new(checkpoint);
    let faults = written.faults()?;
    let is_sound = faults.is_empty();
    findings.extend(faults.into_iter().map(Finding::Unsound));

    let mut of_names = Vec::new();
    let pairings = pair_up(oracles, weights, &written, is_sound, &mut of_names)?;
    let case = oracles.oracles.case.record();
    let target = case.full_target().fragments;
    let values = ValueCheck::run(oracles, &written, &pairings)?;
    findings.extend(values.finding(&target, |chunk| place_of(checkpoint, chunk))?);
    findings.extend(of_names);
    if !weights.is_view {
        findings.extend(cut::compare(
            case,
            &target,
            &written,
            &pairings,
            is_target_known,
        ));
    }
    if weights.is_copy_of_source && !cut::is_source_as_target(case, &target) {
        findings.push(Finding::CopyOfSource);
    }

    let chunks = pairings.iter().flat_map(|pairing| {
        written
            .chunks_of(pairing.written)
            .iter()
            .map(|&chunk| (chunk, pairing.oracle))
    });
    let chunks: Vec<_> = chunks.collect();
    let is_all_right = values.is_all_right();
    let digests = chunks
        .par_iter()
        .with_min_len(items_per_thread(oracles))
        .map(|&(chunk, oracle)| {
            digest_of(
                &written.chunk_values(chunk),
                is_all_right.then(|| &case.oracles[oracle]),
            )
        });
    for (&(chunk, _), digest) in chunks.iter().zip(digests.collect::<Result<Vec<_>, _>>()?) {
        observations.record(
            &place_of(checkpoint, chunk).file,
            &key_of(checkpoint, chunk),
            digest,
        );
    }
    Ok(())
}

fn place_of(checkpoint: &Checkpoint, chunk: usize) -> Whereabouts {
    let file = checkpoint.file_name(checkpoint.chunks[chunk].file);
    Whereabouts {
        file: file.into_owned(),
        key: None,
    }
}

/// Returns the tensor's name, and the chunk's region unless that is all of it.
fn key_of(checkpoint: &Checkpoint, chunk: usize) -> String {
    let chunk = &checkpoint.chunks[chunk];
    let tensor = &checkpoint.tensors[chunk.tensor];
    match *chunk.region.extent == *tensor.shape {
        true => tensor.name.clone(),
        false => format!("{} {}", tensor.name, chunk.region),
    }
}

/// Returns the written tensors that can be compared with an oracle. Any other, and any oracle without one, is a
/// finding.
fn pair_up(
    oracles: &OracleReader,
    weights: &OutputWeights,
    written: &CheckpointReader,
    is_sound: bool,
    findings: &mut Vec<Finding>,
) -> Result<Vec<Pairing>, Error> {
    let records = oracles.oracles.records();
    let conversion = oracles.oracles.conversion;
    let names: Vec<String> = records
        .iter()
        .map(|oracle| conversion.name_of(&oracle.logical_tensor_id))
        .collect();
    let mut by_name: HashMap<String, usize> = names.iter().cloned().zip(0..).collect();
    let mut unseen: BTreeSet<usize> = (0..records.len()).collect();
    if let Some(tie) = &weights.tied_head {
        let embedding = oracles.oracles.index_of(&tie.embedding)?;
        let head = by_name.entry(conversion.name_of(&tie.head));
        let head = *head.or_insert(embedding);
        if head != embedding {
            unseen.remove(&head);
        }
    }
    let mut pairings = Vec::new();
    for (index, tensor) in weights.checkpoint.tensors.iter().enumerate() {
        let place = written
            .chunks_of(index)
            .first()
            .map(|&chunk| place_of(&weights.checkpoint, chunk));
        let Some(&oracle) = by_name.get(&tensor.name) else {
            findings.push(Finding::StrayTensor {
                tensor: tensor.name.clone(),
                file: place.map(|place| place.file),
            });
            continue;
        };
        unseen.remove(&oracle);
        let record = &records[oracle];
        if tensor.shape == record.shape
            && oracles
                .oracles
                .allows_dtype(&record.logical_tensor_id, record.dtype, tensor.dtype)
        {
            pairings.push(Pairing {
                written: index,
                oracle,
            });
            continue;
        }
        // Only the first finding is explained.
        let causes = match is_sound && findings.is_empty() {
            true => explain_misshapen(
                oracles,
                oracle,
                &Region::whole(&record.shape),
                written.values(index),
            )?,
            false => Vec::new(),
        };
        findings.push(Finding::Misshapen {
            tensor: tensor.name.clone(),
            place: place.unwrap_or(Whereabouts {
                file: "the output".to_owned(),
                key: None,
            }),
            got: Signature {
                dtype: Some(tensor.dtype),
                shape: tensor.shape.clone(),
            },
            expected: Signature {
                dtype: Some(conversion.dtype_of(&record.logical_tensor_id, record.dtype)),
                shape: record.shape.clone(),
            },
            causes,
        });
    }
    let missing = unseen
        .into_iter()
        .map(|oracle| Finding::MissingTensor(names[oracle].clone()));
    findings.splice(..0, missing);
    Ok(pairings)
}
