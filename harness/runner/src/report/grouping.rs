//! Groups failures by what they share, so that one bug reads as one finding.

use std::collections::BTreeMap;

use reshardcheck_format::{Detail, FEATURES};
use reshardcheck_support::text::counted;

use super::entry::{CaseReport, Verdict};
use super::record::Report;

pub struct Group<'a> {
    pub verdict: Verdict,
    /// The smallest first.
    pub cases: Vec<&'a CaseReport>,
    /// A feature of them all, and how many passing cases have it too.
    shared: Option<(&'a str, usize)>,
}

impl Group<'_> {
    /// "all 41 have an integer dtype, and no passing case does".
    pub fn heading(&self) -> String {
        let Some((feature, passing)) = self.shared else {
            return counted(self.cases.len(), "case");
        };
        let phrase = match (
            FEATURES.iter().find(|known| known.0 == feature),
            feature.strip_prefix("dtype_"),
        ) {
            (Some((_, phrase)), _) => (*phrase).to_owned(),
            _ if Detail::from_name(feature).is_some() => format!("the damage {feature}"),
            (_, Some(dtype)) => format!("the dtype {dtype}"),
            _ => format!("the feature {feature}"),
        };
        let contrast = if passing == 0 {
            "no passing case does".to_owned()
        } else {
            format!("{passing} of the passing cases do too")
        };
        format!("all {} have {phrase}; {contrast}", self.cases.len())
    }
}

impl Report {
    pub fn failure_groups(&self) -> Vec<Group<'_>> {
        let failures = self.cases.iter().filter(|case| case.verdict.fails());
        group_failures(&failures.collect::<Vec<_>>(), &self.cases)
    }
}

/// `all` is the whole run; a feature explains failures better the fewer passing cases have it.
pub fn group_failures<'a>(failures: &[&'a CaseReport], all: &'a [CaseReport]) -> Vec<Group<'a>> {
    let passing = count_features(all.iter().filter(|case| case.verdict == Verdict::Pass));
    let mut groups = Vec::new();
    for verdict in Verdict::all() {
        let mut rest: Vec<&CaseReport> = failures
            .iter()
            .copied()
            .filter(|case| case.verdict == verdict)
            .collect();
        rest.sort_by_key(|case| (case.elements, case.features.len(), &case.id));
        while !rest.is_empty() {
            let score = |&(feature, failing): &(&str, usize)| {
                let precision =
                    failing as f64 / (failing + passing.get(feature).unwrap_or(&0)) as f64;
                (precision >= 0.25 && failing > 1).then_some(failing as f64 * precision.powi(3))
            };
            let scored = count_features(rest.iter().copied())
                .into_iter()
                .filter_map(|counted| Some((score(&counted)?, counted.0)));
            let feature = scored
                .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1)))
                .map(|(_, feature)| feature);
            let (cases, others) = rest.iter().partition(|case| {
                feature.is_none_or(|feature| case.features.iter().any(|own| own == feature))
            });
            rest = others;
            groups.push(Group {
                verdict,
                cases,
                shared: feature
                    .map(|feature| (feature, passing.get(feature).copied().unwrap_or(0))),
            });
        }
    }
    groups
}

fn count_features<'a>(cases: impl Iterator<Item = &'a CaseReport>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    for feature in cases.flat_map(|case| &case.features) {
        *counts.entry(feature.as_str()).or_default() += 1;
    }
    counts
}
