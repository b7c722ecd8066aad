//! Groups failures by what they share, so that one bug reads as one finding.

use std::collections::BTreeMap;

use reshardcheck_case::FEATURES;
use reshardcheck_core::Detail;
use reshardcheck_support::text::counted;

use super::entry::{CaseReport, Verdict};

/// A feature explains failures only if at least this share of the cases that have it fail.
const LEAST_PRECISION: f64 = 0.25;

/// A feature sets failures apart only if less than this share of the passing cases have it too.
const MOST_PASSING: f64 = 0.5;

pub struct FailureGroup<'a> {
    pub verdict: Verdict,
    /// The failed cases, with the smallest first.
    pub cases: Vec<&'a CaseReport>,
    shared: Option<SharedFeature<'a>>,
}

#[derive(Clone, Copy)]
struct SharedFeature<'a> {
    name: &'a str,
    failing: usize,
    passing: usize,
}

impl FailureGroup<'_> {
    /// Describes the group, as in "all 41 have an integer dtype; no passing case does".
    pub fn heading(&self) -> String {
        let Some(feature) = self.shared else {
            return counted(self.cases.len(), "case");
        };
        let contrast = match feature.passing {
            0 => "no passing case does".to_owned(),
            count => format!("{count} of the passing cases do too"),
        };
        format!(
            "all {} have {}; {contrast}",
            self.cases.len(),
            feature.phrase()
        )
    }
}

impl SharedFeature<'_> {
    fn phrase(&self) -> String {
        let name = self.name;
        if let Some((_, phrase)) = FEATURES.iter().find(|known| known.0 == name) {
            (*phrase).to_owned()
        } else if Detail::from_name(name).is_some() {
            format!("the damage {name}")
        } else if let Some(dtype) = name.strip_prefix("dtype_") {
            format!("the dtype {dtype}")
        } else {
            format!("the feature {name}")
        }
    }

    fn precision(&self) -> f64 {
        self.failing as f64 / (self.failing + self.passing) as f64
    }

    /// Scores a feature. One that few passing cases have beats one that more failures have.
    fn score(&self) -> f64 {
        self.failing as f64 * self.precision().powi(3)
    }
}

/// Groups failures by verdict and by shared feature. `all` is every case of the run.
pub fn group_failures<'a>(
    failures: &[&'a CaseReport],
    all: &'a [CaseReport],
) -> Vec<FailureGroup<'a>> {
    let passing = count_features(all.iter().filter(|case| case.verdict == Verdict::Pass));
    let passes = all
        .iter()
        .filter(|case| case.verdict == Verdict::Pass)
        .count();
    let mut groups = Vec::new();
    for verdict in Verdict::all() {
        let mut rest = failures.to_vec();
        rest.retain(|case| case.verdict == verdict);
        rest.sort_by_key(|case| (case.elements, case.features.len(), &case.id));
        while !rest.is_empty() {
            let shared = most_distinctive_feature(&rest, &passing, passes);
            let belongs = |case: &mut &CaseReport| {
                shared.is_none_or(|feature| case.features.iter().any(|own| own == feature.name))
            };
            groups.push(FailureGroup {
                verdict,
                cases: rest.extract_if(.., belongs).collect(),
                shared,
            });
        }
    }
    groups
}

/// Returns the feature that best sets the failures apart from the passes. A tie goes to the first by name.
fn most_distinctive_feature<'a>(
    failures: &[&'a CaseReport],
    passing: &BTreeMap<&str, usize>,
    passes: usize,
) -> Option<SharedFeature<'a>> {
    let counts = count_features(failures.iter().copied());
    let features = counts.into_iter().map(|(name, failing)| SharedFeature {
        name,
        failing,
        passing: passing.get(name).copied().unwrap_or(0),
    });
    // With no passing case there is nothing to set the failures apart from.
    let is_rare_in_passes =
        |feature: &SharedFeature| (feature.passing as f64) < MOST_PASSING * passes as f64;
    features
        .filter(is_rare_in_passes)
        .filter(|feature| feature.failing > 1 && feature.precision() >= LEAST_PRECISION)
        .min_by(|a, b| b.score().total_cmp(&a.score()))
}

fn count_features<'a>(cases: impl Iterator<Item = &'a CaseReport>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    for feature in cases.flat_map(|case| &case.features) {
        *counts.entry(feature.as_str()).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn case(verdict: &str, features: &[&str]) -> CaseReport {
        let entry = json!({"id": "", "suite": "exact", "features": features, "verdict": verdict, "message": ""});
        serde_json::from_value(entry).unwrap()
    }

    #[test]
    fn a_feature_is_not_named_if_most_passes_have_it_or_nothing_passed() {
        let all = [
            case("wrong", &["merge"]),
            case("wrong", &["merge"]),
            case("pass", &["merge"]),
            case("pass", &["merge"]),
            case("pass", &[]),
        ];
        for run in [&all[..], &all[..2]] {
            let groups = group_failures(&Vec::from_iter(&all[..2]), run);
            assert_eq!(
                Vec::from_iter(groups.iter().map(FailureGroup::heading)),
                ["2 cases"]
            );
        }
    }

    #[test]
    fn the_feature_that_passing_cases_lack_is_named() {
        let all = [
            case("wrong", &["merge", "dtype_int8"]),
            case("wrong", &["merge", "dtype_int8"]),
            case("wrong", &["merge"]),
            case("pass", &["merge"]),
            case("pass", &["merge"]),
        ];
        let groups = group_failures(&Vec::from_iter(&all[..3]), &all);
        let headings: Vec<String> = groups.iter().map(FailureGroup::heading).collect();
        assert_eq!(
            headings,
            ["all 2 have the dtype int8; no passing case does", "1 case"]
        );
    }
}
