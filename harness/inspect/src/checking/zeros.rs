//! Matrices of zeros, and files in which every part of a matrix is zeros.

use std::collections::HashSet;

use reshardcheck_compare::{CheckpointReader, TensorValues};
use reshardcheck_core::{Checkpoint, LogicalTensor};
use reshardcheck_support::SystemError;
use reshardcheck_support::text::{counted, quoted};

use super::finding::{CheckCause, CheckFinding};
use super::names;
use super::values::{ValueTally, is_zero};
use super::wording::name_patterns;

/// Whether it is a matrix that training never leaves at zero.
fn is_telling(tensor: &LogicalTensor) -> bool {
    let last = names::last_component(&tensor.name);
    let is_weight = tensor.dtype.is_float() || last.contains("weight") || last.ends_with("blocks");
    let long_axes = tensor.shape.iter().filter(|&&len| len > 1).count();
    is_weight && long_axes >= 2 && !names::may_be_zero(&tensor.name)
}

pub(super) fn zeros(
    reader: &CheckpointReader,
    tallies: &[ValueTally],
) -> Result<Vec<CheckFinding>, SystemError> {
    let checkpoint = reader.checkpoint();
    let mut findings = Vec::new();
    let mut explained = HashSet::new();
    for (file, chunks) in telling_chunks(checkpoint, tallies).iter().enumerate() {
        if checkpoint.files.len() == 1 || !is_zero_file(reader, chunks)? {
            continue;
        }
        let tensors = chunks.iter().map(|&it| checkpoint.chunks[it].tensor);
        let mut names: Vec<&str> = tensors.map(|it| &*checkpoint.tensors[it].name).collect();
        names.sort_unstable();
        names.dedup();
        let message = format!(
            "{} holds only zeros for its matrices: {}",
            quoted(&checkpoint.file_name(file)),
            name_patterns(&names)
        );
        let finding = CheckCause::ZeroFile.because(message).of_tensors(&names);
        findings.push(finding.in_file(&checkpoint.files[file]));
        explained.extend(names);
    }
    let tensors = checkpoint.tensors.iter().zip(tallies);
    let zero = tensors.filter(|(tensor, tally)| tally.is_zero() && is_telling(tensor));
    let names = zero.map(|(tensor, _)| &*tensor.name);
    let names: Vec<&str> = names.filter(|name| !explained.contains(name)).collect();
    if !names.is_empty() {
        let count = counted(names.len(), "tensor");
        let message = format!("nothing but zeros in {count}: {}", name_patterns(&names));
        findings.push(CheckCause::ZeroMatrices.because(message).of_tensors(&names));
    }
    Ok(findings)
}

/// For each file, its chunks that should not be zeros.
fn telling_chunks(checkpoint: &Checkpoint, tallies: &[ValueTally]) -> Vec<Vec<usize>> {
    let is_counted = |(tensor, tally): (&LogicalTensor, &ValueTally)| {
        // A rank's part of the vocabulary can be all padding.
        let may_be_padded = names::is_embedding(&tensor.name) || names::is_head(&tensor.name);
        tally.is_read() && is_telling(tensor) && (!may_be_padded || tally.is_zero())
    };
    let counted: Vec<bool> = checkpoint
        .tensors
        .iter()
        .zip(tallies)
        .map(is_counted)
        .collect();
    let mut files = vec![Vec::new(); checkpoint.files.len()];
    for (index, chunk) in checkpoint.chunks.iter().enumerate() {
        if counted[chunk.tensor] && !chunk.region.is_empty() {
            files[chunk.file].push(index);
        }
    }
    files
}

/// In a healthy file this stops at the first few elements.
fn is_zero_file(reader: &CheckpointReader, chunks: &[usize]) -> Result<bool, SystemError> {
    for &chunk in chunks {
        if !is_all_zero(&reader.chunk_values(chunk))? {
            return Ok(false);
        }
    }
    Ok(!chunks.is_empty())
}

fn is_all_zero(values: &TensorValues) -> Result<bool, SystemError> {
    let mut bytes = Vec::new();
    let mut start = 0;
    while start < values.elements() {
        let end = values.elements().min(start + start.clamp(64, 1 << 20));
        values.read(start..end, &mut bytes)?;
        if !is_zero(&bytes) {
            return Ok(false);
        }
        start = end;
    }
    Ok(true)
}
