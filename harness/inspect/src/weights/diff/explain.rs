//! Looks for the causes of the differences that comparing the bits found.

use reshardcheck_compare::TensorPair;
use reshardcheck_compare::diagnose::{CaseClues, Cause, CauseFinder};
use reshardcheck_support::SystemError;

use super::report::{DiffReport, DiffSide, Difference, DifferenceKind, TracedTensor};
use super::unjudged::ByName;
use crate::weights::meter::Meter;

/// Adds a diagnosis to each tensor that differs or that only one side has, where the bytes show one.
pub(super) fn explain<'a>(
    report: &mut DiffReport,
    a: &ByName<'a>,
    b: &ByName<'a>,
    allows_cast: bool,
    meter: &dyn Meter,
) -> Result<(), SystemError> {
    let needs_cause =
        |difference: &Difference| !matches!(difference.kind, DifferenceKind::Found(_));
    if !report.different.iter().any(needs_cause)
        && report.only_in_a.is_empty()
        && report.only_in_b.is_empty()
    {
        return Ok(());
    }
    let all = |side: &ByName<'a>| side.values().copied().cloned().collect();
    let names = report
        .different
        .iter()
        .filter(|difference| needs_cause(difference))
        .map(|difference| &difference.name)
        .chain(&report.only_in_b);
    meter.begin(
        "tracing values",
        names.map(|name| b[name.as_str()].bytes()).sum(),
    );
    let mut tracer = CauseFinder::new(all(a), all(b), allows_cast);
    for difference in report
        .different
        .iter_mut()
        .filter(|difference| needs_cause(difference))
    {
        let name = difference.name.as_str();
        let pair = TensorPair::in_one_dtype(a[name], b[name])
            .filter(|_| allows_cast || a[name].dtype() == b[name].dtype());
        difference.causes = match (pair, &difference.kind) {
            (Some(pair), DifferenceKind::Elements(tally)) => {
                tracer.explain(&pair.a, &pair.b, tally, &CaseClues::default())?
            }
            (Some(pair), _) => tracer.explain_misshapen(&pair.a, &pair.b, &CaseClues::default())?,
            (None, _) => Vec::new(),
        };
        meter.advance(b[name].bytes());
    }
    let mut note = |side, name: &String, diagnosis: Vec<Cause>| {
        if !diagnosis.is_empty() {
            report.traced.push(TracedTensor {
                name: name.clone(),
                side,
                diagnosis,
            });
        }
    };
    let mut in_b = CauseFinder::new(all(b), Vec::new(), allows_cast);
    for name in &report.only_in_a {
        // An adapter may bring a tensor that neither side has.
        let Some(values) = a.get(name.as_str()) else {
            continue;
        };
        let twin = in_b.twin_of(values)?;
        note(
            DiffSide::A,
            name,
            twin.map(|twin| Cause::Twin(twin.name().to_owned()))
                .into_iter()
                .collect(),
        );
    }
    for name in &report.only_in_b {
        let values = b[name.as_str()];
        let diagnosis = match tracer.twin_of(values)? {
            Some(twin) => vec![Cause::Twin(twin.name().to_owned())],
            None => tracer.explain_unexpected(values)?,
        };
        note(DiffSide::B, name, diagnosis);
        meter.advance(values.bytes());
    }
    Ok(())
}
