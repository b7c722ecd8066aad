//! Finds the flags that would explain a difference.

use std::collections::HashSet;

use reshardcheck_compare::{NameMismatch, Rename};

use super::report::{DiffReport, DifferenceKind, Hint};
use crate::weights::open::Weights;

pub(super) fn of_casts(report: &DiffReport) -> Option<Hint> {
    let kinds = report.different.iter().map(|difference| &difference.kind);
    let tensors = kinds
        .filter(|kind| matches!(kind, DifferenceKind::OnlyDtype))
        .count();
    (tensors > 0).then_some(Hint::AllowCast { tensors })
}

/// `shared` is the names on both sides, and `is_pair` says whether a tensor of A is one of B.
pub(super) fn of_names(
    report: &DiffReport,
    shared: Vec<&str>,
    is_pair: impl FnMut(&str, &str) -> bool,
) -> Option<Hint> {
    let mismatch = NameMismatch {
        lost: report.only_in_a.iter().map(String::as_str).collect(),
        found: report.only_in_b.iter().map(String::as_str).collect(),
        kept: shared,
    };
    let renames = mismatch.guess(is_pair);
    let found: HashSet<&str> = mismatch.found.into_iter().collect();
    let is_found = |name: &&str| found.contains(&*Rename::apply_all(&renames, name));
    let tensors = mismatch.lost.into_iter().filter(is_found).count();
    (tensors > 0).then_some(Hint::Rename { renames, tensors })
}

/// Whether names or shapes differ, which is all that a convention can explain by itself.
pub(super) fn may_be_one_model(report: &DiffReport) -> bool {
    let is_reshaped = report
        .different
        .iter()
        .any(|difference| difference.a.shape != difference.b.shape);
    is_reshaped || !report.only_in_a.is_empty() || !report.only_in_b.is_empty()
}

/// Suggests dequantising if one of two models has quantised weights and the other has none.
pub(super) fn of_quantised(sides: [&Weights; 2]) -> Option<Hint> {
    match sides.map(|side| side.quantised.len()) {
        [0, weights @ (1..)] | [weights @ (1..), 0] => Some(Hint::Dequantise { weights }),
        _ => None,
    }
}

/// Suggests `--model` if the two sides, read as models, have the same names and shapes.
pub(super) fn of_models(a: &Weights, b: &Weights) -> Option<Hint> {
    let [ours, theirs] = [a, b].map(|weights| {
        let tensors = weights.source.checkpoint().tensors.iter();
        tensors
            .map(|tensor| (&tensor.name, &tensor.shape))
            .collect::<HashSet<_>>()
    });
    of_quantised([a, b]).or((ours == theirs).then_some(Hint::Model))
}
