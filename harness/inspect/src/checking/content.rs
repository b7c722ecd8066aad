//! Checks the bytes of a part's tensors.

use std::collections::{BTreeSet, HashMap};

use reshardcheck_compare::CheckpointReader;
use reshardcheck_core::{Checkpoint, Error};
use reshardcheck_engine::{Progress, Source};
use reshardcheck_formats::PartKind;

use super::finding::{CheckCause, CheckFinding};
use super::head::differing_head;
use super::values::{ValueSummary, non_finite};
use super::zeros::zeros;

/// Reads every tensor once, and returns what is wrong with the values.
pub(super) fn content_findings(
    source: &Source,
    kind: PartKind,
    head_differs: Option<CheckCause>,
    progress: Progress,
) -> Result<Vec<CheckFinding>, Error> {
    let tensors = &source.checkpoint().tensors;
    let summaries: Vec<ValueSummary> = tensors.iter().map(|_| ValueSummary::default()).collect();
    let summarise =
        |index: usize, _: &_, bytes: &[u8]| summaries[index].add(tensors[index].dtype, bytes);
    let faults = source.inspect(&summarise, progress)?;
    let mut findings: Vec<CheckFinding> = faults.into_iter().map(CheckFinding::from).collect();
    if kind != PartKind::TrainerState {
        findings.extend(non_finite(tensors, &summaries));
    }
    if kind == PartKind::Model {
        let reader = CheckpointReader::new(source.checkpoint());
        findings.extend(zeros(&reader, &summaries)?);
        if let Some(cause) = head_differs {
            findings.extend(differing_head(&reader, &summaries, cause)?);
        }
    }
    Ok(findings)
}

/// Fills in the files of each finding that names none, from the files that hold its tensors.
pub(super) fn name_files(checkpoint: &Checkpoint, findings: &mut [CheckFinding]) {
    if findings.is_empty() {
        return;
    }
    let mut files_of: HashMap<&str, BTreeSet<usize>> = HashMap::new();
    for chunk in &checkpoint.chunks {
        let name = &checkpoint.tensors[chunk.tensor].name;
        files_of.entry(name).or_default().insert(chunk.file);
    }
    for finding in findings.iter_mut().filter(|it| it.files.is_empty()) {
        let files = finding.tensors.iter().filter_map(|it| files_of.get(&**it));
        let files: BTreeSet<usize> = files.flatten().copied().collect();
        finding.files = files
            .into_iter()
            .map(|it| checkpoint.files[it].clone())
            .collect();
    }
}
