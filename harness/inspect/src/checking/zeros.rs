//! Finds matrices of zeros, and files in which every part of a matrix is zeros.

use std::collections::HashSet;

use reshardcheck_compare::{CheckpointReader, TensorValues};
use reshardcheck_core::{Checkpoint, LogicalTensor};
use reshardcheck_models::name_guesses;
use reshardcheck_support::SystemError;
use reshardcheck_support::text::{counted, quoted};

use super::finding::{CheckCause, CheckFinding};
use super::values::{ValueSummary, is_zero};
use crate::wording::name_patterns;

/// Returns whether a tensor is a matrix that training does not usually leave at zero.
fn is_trained_matrix(tensor: &LogicalTensor) -> bool {
    let last = name_guesses::last_component(&tensor.name);
    let is_weight = tensor.dtype.is_float() || last.contains("weight") || last.ends_with("blocks");
    let long_axes = tensor.shape.iter().filter(|&&len| len > 1).count();
    is_weight && long_axes >= 2 && !name_guesses::may_be_zero(&tensor.name)
}

pub(super) fn zeros(
    reader: &CheckpointReader,
    summaries: &[ValueSummary],
) -> Result<Vec<CheckFinding>, SystemError> {
    let checkpoint = reader.checkpoint();
    let mut findings = Vec::new();
    let mut explained = HashSet::new();
    for (file, chunks) in matrix_chunks(checkpoint, summaries).iter().enumerate() {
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
    let tensors = checkpoint.tensors.iter().zip(summaries);
    let zero = tensors.filter(|(tensor, summary)| summary.is_zero() && is_trained_matrix(tensor));
    let names = zero.map(|(tensor, _)| &*tensor.name);
    let names: Vec<&str> = names.filter(|name| !explained.contains(name)).collect();
    let (unfilled, others): (Vec<&str>, Vec<&str>) =
        names.iter().partition(|it| never_starts_at_zero(it));
    for (cause, names) in [
        (CheckCause::UnfilledWeights, unfilled),
        (CheckCause::ZeroMatrices, others),
    ] {
        if !names.is_empty() {
            let count = counted(names.len(), "tensor");
            let message = format!("nothing but zeros in {count}: {}", name_patterns(&names));
            findings.push(cause.because(message).of_tensors(&names));
        }
    }
    Ok(findings)
}

/// A block's output projection, a gate or an adapter may start at zero, and pruning may clear an expert. The
/// embedding and the projections into a block never do, since no gradient would reach them.
fn never_starts_at_zero(name: &str) -> bool {
    let is_input = name_guesses::guess_module(name).is_some() && !name_guesses::is_head(name);
    is_input && name_guesses::expert_number(name).is_none() && !name_guesses::is_adapter(name)
}

/// Returns, for each file, those of its chunks that should not be zeros.
fn matrix_chunks(checkpoint: &Checkpoint, summaries: &[ValueSummary]) -> Vec<Vec<usize>> {
    let is_counted = |(tensor, summary): (&LogicalTensor, &ValueSummary)| {
        // A rank's part of the vocabulary can be all padding.
        let may_be_padded =
            name_guesses::is_embedding(&tensor.name) || name_guesses::is_head(&tensor.name);
        summary.is_read() && is_trained_matrix(tensor) && (!may_be_padded || summary.is_zero())
    };
    let counted: Vec<bool> = checkpoint
        .tensors
        .iter()
        .zip(summaries)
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

/// Returns whether all these chunks are zeros. In a healthy file it stops at the first few elements.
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
