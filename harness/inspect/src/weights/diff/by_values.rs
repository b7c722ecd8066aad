//! Compares two checkpoints element by element, and explains what differs.

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;
use reshardcheck_compare::diagnose::ElementDifferences;
use reshardcheck_compare::{CheckpointReader, TensorPair, TensorValues};
use reshardcheck_engine::Rounding;
use reshardcheck_support::SystemError;

use super::explain::explain;
use super::merged::OpenAdapter;
use super::options::DiffOptions;
use super::overflow::{Overflow, has_non_finite};
use super::report::{DiffReport, Difference, DifferenceKind};
use super::unjudged::{ByName, Unjudged};
use super::{hints, quantised};
use crate::weights::error::WeightsError;
use crate::weights::meter::Meter;
use crate::weights::open::Weights;

/// Compares the tensors of A and B, which have been checked.
pub(super) fn compare(
    sides: [&Weights; 2],
    options: &DiffOptions,
    adapter: Option<&OpenAdapter>,
    meter: &dyn Meter,
) -> Result<DiffReport, WeightsError> {
    let readers = sides.map(|side| CheckpointReader::new(side.source.checkpoint()));
    let mut tensors = readers.each_ref().map(CheckpointReader::all_values);
    for (own, other) in [(0, 1), (1, 0)] {
        let other = Some(&*tensors[other])
            .filter(|_| !adapter.is_some_and(OpenAdapter::touches_vocabulary));
        let head = tied_head(sides[own], &tensors[own], other);
        tensors[own].extend(head);
    }
    let [a, b]: [ByName; 2] = tensors
        .each_ref()
        .map(|side| side.iter().map(|values| (values.name(), values)).collect());
    let mut report = DiffReport::default();
    let mut unjudged = Unjudged {
        a: a.clone(),
        b: b.clone(),
    };
    // Each other way of comparing goes here. It takes its tensors out of `unjudged`, counts those that are
    // right in `equal_tensors`, and reports the others as `DifferenceKind::Found`.
    if let Some(adapter) = adapter {
        adapter.compare(
            sides[0],
            &mut unjudged,
            options.allows_cast,
            &mut report,
            meter,
        )?;
    }
    if options.allows_cast {
        quantised::compare(sides, &mut unjudged, &mut report, meter)?;
    }
    let shared = compare_bits(&unjudged, options.allows_cast, &mut report, meter)?;
    report
        .different
        .sort_by(|one, other| one.name.cmp(&other.name));

    if options.wants_digests {
        report.different.par_iter_mut().try_for_each(|difference| {
            let digest_in = |side: &ByName| {
                side.get(&*difference.name)
                    .map(|values| values.digest())
                    .transpose()
            };
            (difference.a.sha256, difference.b.sha256) = (digest_in(&a)?, digest_in(&b)?);
            Ok::<_, SystemError>(())
        })?;
    }
    explain(&mut report, &a, &b, options.allows_cast, meter)?;

    report.hints.extend(hints::of_casts(&report));
    if !options.allows_cast {
        report.hints.extend(hints::of_quantised(sides));
    }
    let is_pair = |ours: &str, theirs: &str| {
        let pair = a
            .get(ours)
            .and_then(|ours| TensorPair::in_one_dtype(ours, b[theirs]));
        pair.is_some_and(|pair| pair.is_equal(&|_| ()).unwrap_or(false))
    };
    report
        .hints
        .extend(hints::of_names(&report, shared, is_pair));
    Ok(report)
}

/// Compares the tensors bit for bit, and returns the names that both sides have.
fn compare_bits<'a>(
    Unjudged { a, b }: &Unjudged<'a>,
    allows_cast: bool,
    report: &mut DiffReport,
    meter: &dyn Meter,
) -> Result<Vec<&'a str>, SystemError> {
    let only_in = |ours: &ByName, theirs: &ByName| -> Vec<String> {
        let names = ours.keys().filter(|name| !theirs.contains_key(*name));
        names.map(ToString::to_string).collect()
    };
    report.only_in_a.extend(only_in(a, b));
    report.only_in_b.extend(only_in(b, a));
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
    report.equal_tensors += shared.len() - different.len();
    report.different.extend(different);
    Ok(shared)
}

/// Whether B has the tensors that A has after `rounding`, and no others.
pub(in crate::weights) fn has_same_tensors(
    a: &Weights,
    b: &Weights,
    rounding: &dyn Rounding,
    meter: &dyn Meter,
) -> Result<bool, SystemError> {
    let readers = [a, b].map(|side| CheckpointReader::new(side.source.checkpoint()));
    let [ours, theirs] = readers.each_ref().map(CheckpointReader::all_values);
    let by_name: ByName = theirs
        .iter()
        .map(|values| (values.name(), values))
        .collect();
    meter.begin("comparing", b.source.bytes());
    for values in &ours {
        let dtype = rounding.dtype_of(values.name(), values.dtype());
        let twin = by_name
            .get(values.name())
            .filter(|twin| twin.dtype() == dtype);
        match twin.and_then(|twin| TensorPair::in_one_dtype(values, twin)) {
            Some(pair) if pair.is_equal(&|bytes| meter.advance(bytes))? => {}
            _ => return Ok(false),
        }
    }
    Ok(ours.len() == theirs.len())
}

/// The embedding under the head's name, if a model ties the two and the other side has a head of its own.
/// Without the other side's tensors, the head is always wanted.
fn tied_head<'a>(
    side: &Weights,
    ours: &[TensorValues<'a>],
    theirs: Option<&[TensorValues]>,
) -> Option<TensorValues<'a>> {
    let config = &side.config.as_ref()?.config;
    let head = config.head_name();
    let has_head = |tensors: &[TensorValues]| tensors.iter().any(|values| values.name() == head);
    if !config.is_tied() || has_head(ours) || !theirs.is_none_or(has_head) {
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
    let is_cast = a.dtype() != b.dtype();
    let is_allowed = allows_cast || !is_cast;
    let may_overflow = AtomicBool::new(false);
    let visit = |dtype, block: &[u8]| {
        meter.advance(block.len() as u64);
        may_overflow.fetch_or(is_cast && has_non_finite(dtype, block), Ordering::Relaxed);
    };
    let kind = match TensorPair::in_one_dtype(a, b).filter(|_| a.shape() == b.shape()) {
        Some(pair) if pair.is_equal_visiting(&visit)? => {
            let overflow = if may_overflow.load(Ordering::Relaxed) {
                Overflow::between(a, b)?
            } else {
                None
            };
            match overflow {
                Some(overflow) => DifferenceKind::Found(Box::new(overflow)),
                None if is_allowed => return Ok(None),
                None => DifferenceKind::OnlyDtype,
            }
        }
        Some(pair) if is_allowed => {
            DifferenceKind::Elements(Box::new(ElementDifferences::of(&pair.a, &pair.b)?))
        }
        _ => DifferenceKind::DtypeOrShape,
    };
    Ok(Some(Difference::new(a, b, kind)))
}
