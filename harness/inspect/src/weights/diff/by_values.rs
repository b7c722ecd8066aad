//! Compares two checkpoints element by element, and explains what differs.

use std::collections::BTreeMap;

use rayon::prelude::*;
use reshardcheck_compare::diagnose::{CaseClues, Cause, CauseFinder, ElementDifferences};
use reshardcheck_compare::{CheckpointReader, TensorPair, TensorValues};
use reshardcheck_support::SystemError;

use super::hints;
use super::report::{
    DiffReport, DiffSide, Difference, DifferenceKind, TensorHeading, TracedTensor,
};
use crate::weights::meter::Meter;
use crate::weights::open::Weights;

type ByName<'a> = BTreeMap<&'a str, &'a TensorValues<'a>>;

/// The sides are A and B, and have been checked.
pub(super) fn compare(
    sides: [&Weights; 2],
    allows_cast: bool,
    wants_digests: bool,
    meter: &dyn Meter,
) -> Result<DiffReport, SystemError> {
    let readers = sides.map(|side| CheckpointReader::new(side.source.checkpoint()));
    let mut tensors = readers.each_ref().map(CheckpointReader::all_values);
    for (own, other) in [(0, 1), (1, 0)] {
        let head = tied_head(sides[own], &tensors[own], &tensors[other]);
        tensors[own].extend(head);
    }
    let [a, b]: [ByName; 2] = tensors
        .each_ref()
        .map(|side| side.iter().map(|values| (values.name(), values)).collect());
    let only_in = |ours: &ByName, theirs: &ByName| {
        let names = ours.keys().filter(|name| !theirs.contains_key(*name));
        names.map(ToString::to_string).collect()
    };
    let shared: Vec<&str> = a
        .keys()
        .copied()
        .filter(|name| b.contains_key(name))
        .collect();

    meter.begin("comparing", shared.iter().map(|name| b[name].bytes()).sum());
    let compared = shared
        .par_iter()
        .map(|name| difference(a[name], b[name], allows_cast, meter));
    let different: Vec<Difference> = compared
        .filter_map(Result::transpose)
        .collect::<Result<_, _>>()?;
    let mut report = DiffReport {
        equal_tensors: shared.len() - different.len(),
        only_in_a: only_in(&a, &b),
        only_in_b: only_in(&b, &a),
        different,
        ..DiffReport::default()
    };
    if wants_digests {
        report.different.par_iter_mut().try_for_each(|difference| {
            difference.a.sha256 = Some(a[&*difference.name].digest()?);
            difference.b.sha256 = Some(b[&*difference.name].digest()?);
            Ok::<_, SystemError>(())
        })?;
    }
    explain(&mut report, &a, &b, allows_cast, meter)?;

    report.hints.extend(hints::of_casts(&report));
    let is_pair = |ours: &str, theirs: &str| {
        let pair = TensorPair::in_one_dtype(a[ours], b[theirs]);
        pair.is_some_and(|pair| pair.is_equal(&|_| ()).unwrap_or(false))
    };
    report
        .hints
        .extend(hints::of_names(&report, shared, is_pair));
    Ok(report)
}

/// The embedding under the head's name, if a model ties the two and the other side has a head of its own.
fn tied_head<'a>(
    side: &Weights,
    ours: &[TensorValues<'a>],
    theirs: &[TensorValues],
) -> Option<TensorValues<'a>> {
    let config = &side.config.as_ref()?.config;
    let head = config.head_name();
    let has_head = |tensors: &[TensorValues]| tensors.iter().any(|values| values.name() == head);
    if !config.is_tied() || has_head(ours) || !has_head(theirs) {
        return None;
    }
    let embedding = config.embedding_name();
    let values = ours.iter().find(|values| values.name() == embedding)?;
    Some(values.clone().named(&head))
}

fn difference(
    a: &TensorValues,
    b: &TensorValues,
    allows_cast: bool,
    meter: &dyn Meter,
) -> Result<Option<Difference>, SystemError> {
    let is_allowed = allows_cast || a.dtype() == b.dtype();
    let kind = match TensorPair::in_one_dtype(a, b).filter(|_| a.shape() == b.shape()) {
        Some(pair) if pair.is_equal(&|bytes| meter.advance(bytes))? => match is_allowed {
            true => return Ok(None),
            false => DifferenceKind::OnlyDtype,
        },
        Some(pair) if is_allowed => {
            DifferenceKind::Elements(Box::new(ElementDifferences::of(&pair.a, &pair.b)?))
        }
        _ => DifferenceKind::DtypeOrShape,
    };
    let [a_heading, b_heading] = [a, b].map(|values| TensorHeading {
        dtype: values.dtype(),
        shape: values.shape().to_vec(),
        sha256: None,
    });
    Ok(Some(Difference {
        name: a.name().to_owned(),
        a: a_heading,
        b: b_heading,
        kind,
        causes: Vec::new(),
    }))
}

fn explain<'a>(
    report: &mut DiffReport,
    a: &ByName<'a>,
    b: &ByName<'a>,
    allows_cast: bool,
    meter: &dyn Meter,
) -> Result<(), SystemError> {
    if report.different.is_empty() && report.only_in_a.is_empty() && report.only_in_b.is_empty() {
        return Ok(());
    }
    let all = |side: &ByName<'a>| side.values().copied().cloned().collect();
    let names = report
        .different
        .iter()
        .map(|difference| &difference.name)
        .chain(&report.only_in_b);
    meter.begin(
        "tracing values",
        names.map(|name| b[name.as_str()].bytes()).sum(),
    );
    let mut tracer = CauseFinder::new(all(a), all(b), allows_cast);
    for difference in &mut report.different {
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
        let twin = in_b.twin_of(a[name.as_str()])?;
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
