//! Finds the `--cast` and `--rename` with which a wrong output would be right.

use reshardcheck_compare::{Cast, Conversion, NameMismatch, is_castable};
use reshardcheck_core::Error;

use super::finding::Finding;
use super::findings::Observations;

/// Returns the flags that must be added to `given`, but only if judging again with them finds nothing wrong.
pub(super) fn explaining(
    given: &Conversion,
    first: &Observations,
    observe: impl Fn(&Conversion) -> Result<Observations, Error>,
) -> Option<Conversion> {
    let mut added = Conversion {
        cast: guess_cast(&first.findings),
        ..Conversion::default()
    };
    let mut whole = given.clone();
    if let Some(mismatch) = name_mismatch(first) {
        added.renames = mismatch.guess(|_, _| true);
        whole.renames.extend(added.renames.iter().cloned());
        // Dtypes can be compared only once the names agree.
        added.cast = guess_cast(&observe(&whole).ok()?.findings);
    }
    if added.cast.is_none() && added.renames.is_empty() {
        return None;
    }
    whole.cast = added.cast.or(given.cast);
    observe(&whole).ok()?.findings.is_empty().then_some(added)
}

fn guess_cast(findings: &[Finding]) -> Option<Cast> {
    findings.iter().find_map(|finding| match finding {
        Finding::Misshapen { got, expected, .. } if got.dtype != expected.dtype => {
            Cast::to(got.dtype?).filter(|_| expected.dtype.is_some_and(is_castable))
        }
        _ => None,
    })
}

fn name_mismatch(observations: &Observations) -> Option<NameMismatch<'_>> {
    let mut mismatch = NameMismatch {
        lost: Vec::new(),
        found: Vec::new(),
        kept: Vec::new(),
    };
    for finding in &observations.findings {
        match finding {
            Finding::MissingKey { key: name, .. } | Finding::MissingTensor(name) => {
                mismatch.lost.push(name)
            }
            Finding::StrayKey { key: name, .. } | Finding::StrayTensor { tensor: name, .. } => {
                mismatch.found.push(name)
            }
            _ => {}
        }
    }
    let names = observations
        .outputs
        .values()
        .flat_map(|digests| digests.keys());
    mismatch.kept = names.map(String::as_str).collect();
    (!mismatch.lost.is_empty() && !mismatch.found.is_empty()).then_some(mismatch)
}
