//! Compares two sides of which at least one is only a saved digest.

use std::collections::HashMap;

use reshardcheck_compare::diagnose::Cause;
use reshardcheck_core::Digest;

use super::hints;
use super::report::{
    DiffReport, DiffSide, Difference, DifferenceKind, TensorHeading, TracedTensor,
};
use crate::weights::digests::{CheckpointDigests, TensorSummary};

/// The names of a side's tensors, by their digests.
struct NamesByDigest<'a>(HashMap<Digest, &'a String>);

impl<'a> NamesByDigest<'a> {
    fn of(side: &'a CheckpointDigests) -> Self {
        let filled = side
            .tensors
            .iter()
            .rev()
            .filter(|(_, summary)| !summary.shape.contains(&0));
        Self(
            filled
                .map(|(name, summary)| (summary.sha256, name))
                .collect(),
        )
    }

    fn twin(&self, name: &str, summary: &TensorSummary) -> Option<Cause> {
        let other = self
            .0
            .get(&summary.sha256)
            .filter(|other| **other != name)?;
        Some(Cause::Twin(other.to_string()))
    }
}

pub(super) fn compare(a: CheckpointDigests, b: CheckpointDigests) -> DiffReport {
    let mut report = DiffReport::default();
    report.only_in_a = unmatched(DiffSide::A, &a, &b, &mut report);
    report.only_in_b = unmatched(DiffSide::B, &b, &a, &mut report);
    let names_in_a = NamesByDigest::of(&a);
    let mut shared = Vec::new();
    for (name, ours) in &a.tensors {
        let Some(theirs) = b.tensors.get(name) else {
            continue;
        };
        shared.push(name.as_str());
        if ours == theirs {
            report.equal_tensors += 1;
            continue;
        }
        let is_alike = ours.dtype == theirs.dtype && ours.shape == theirs.shape;
        let twin = names_in_a
            .twin(name, theirs)
            .filter(|_| ours.sha256 != theirs.sha256);
        report.different.push(Difference {
            name: name.clone(),
            a: heading(ours),
            b: heading(theirs),
            kind: if is_alike {
                DifferenceKind::Digests
            } else {
                DifferenceKind::DtypeOrShape
            },
            causes: twin.into_iter().collect(),
        });
    }
    let renaming = hints::of_names(&report, shared, |ours, theirs| {
        a.tensors[ours] == b.tensors[theirs]
    });
    report.hints.extend(renaming);
    report.conclude(a.contents, b.contents)
}

/// The tensors that only `ours` has.
fn unmatched(
    side: DiffSide,
    ours: &CheckpointDigests,
    theirs: &CheckpointDigests,
    report: &mut DiffReport,
) -> Vec<String> {
    let their_names = NamesByDigest::of(theirs);
    let mut names = Vec::new();
    for (name, summary) in &ours.tensors {
        if theirs.tensors.contains_key(name) {
            continue;
        }
        if theirs.passed_over(name, ours) {
            report.not_compared.insert(name.clone());
            continue;
        }
        if let Some(twin) = their_names.twin(name, summary) {
            report.traced.push(TracedTensor {
                name: name.clone(),
                side,
                diagnosis: vec![twin],
            });
        }
        names.push(name.clone());
    }
    names
}

fn heading(summary: &TensorSummary) -> TensorHeading {
    TensorHeading {
        dtype: summary.dtype,
        shape: summary.shape.clone(),
        sha256: Some(summary.sha256),
    }
}
