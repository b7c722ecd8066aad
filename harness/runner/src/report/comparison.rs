//! Reports side by side: the tables that the Markdown and the HTML both show.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_format::Suite;
use serde::Serialize;

use super::{CaseReport, Report, Verdict};

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Counts {
    pub(super) passed: usize,
    pub(super) failed: usize,
    pub(super) unsupported: usize,
}

#[derive(Serialize)]
pub(super) struct Row {
    pub(super) label: String,
    /// One for each report.
    pub(super) cells: Vec<Counts>,
}

/// What differs between two runs of one backend.
#[derive(Serialize)]
pub(super) struct Changes {
    pub(super) from: String,
    pub(super) to: String,
    /// Id, earlier verdict, later verdict.
    pub(super) cases: Vec<[String; 3]>,
}

#[derive(Serialize)]
pub(super) struct Comparison {
    pub(super) suites: Vec<Row>,
    pub(super) features: Vec<Row>,
    pub(super) refusals: Vec<Row>,
    pub(super) changes: Vec<Changes>,
    pub(super) corpora_differ: bool,
}

impl Comparison {
    pub(super) fn of(reports: &[Report]) -> Self {
        let is_valid = |case: &CaseReport| matches!(case.suite, Suite::Exact | Suite::Large);
        let is_detail =
            |feature: &&String| reshardcheck_format::Detail::from_name(feature).is_some();
        let later_runs = reports.iter().enumerate().filter_map(|(position, later)| {
            Some(changes(
                reports[..position]
                    .iter()
                    .rfind(|earlier| earlier.backend.name == later.backend.name)?,
                later,
            ))
        });
        Self {
            suites: rows(reports, |case| vec![case.suite.to_string()]),
            features: rows(reports, |case| {
                if is_valid(case) {
                    case.features.clone()
                } else {
                    Vec::new()
                }
            }),
            refusals: rows(reports, |case| {
                case.features
                    .iter()
                    .filter(|_| case.suite == Suite::Refuse)
                    .filter(is_detail)
                    .cloned()
                    .collect()
            }),
            changes: later_runs.collect(),
            corpora_differ: reports
                .iter()
                .any(|report| report.corpus_digest != reports[0].corpus_digest),
        }
    }
}

fn rows(reports: &[Report], labels: impl Fn(&CaseReport) -> Vec<String>) -> Vec<Row> {
    let mut rows: BTreeMap<String, Vec<Counts>> = BTreeMap::new();
    for (column, report) in reports.iter().enumerate() {
        for case in &report.cases {
            for label in labels(case) {
                let counts = &mut rows
                    .entry(label)
                    .or_insert_with(|| vec![Counts::default(); reports.len()])[column];
                match case.verdict {
                    Verdict::Pass => counts.passed += 1,
                    Verdict::Unsupported => counts.unsupported += 1,
                    _ => counts.failed += 1,
                }
            }
        }
    }
    rows.into_iter()
        .map(|(label, cells)| Row { label, cells })
        .collect()
}

fn changes(earlier: &Report, later: &Report) -> Changes {
    let [before, after] = [earlier, later].map(|report| {
        report
            .cases
            .iter()
            .map(|case| (&case.id, case.verdict.name()))
            .collect::<BTreeMap<_, _>>()
    });
    let ids: BTreeSet<_> = before
        .keys()
        .chain(after.keys())
        .filter(|&id| before.get(id) != after.get(id))
        .collect();
    let row = |id: &&String| {
        [
            id,
            *before.get(id).unwrap_or(&"not run"),
            *after.get(id).unwrap_or(&"not run"),
        ]
        .map(str::to_owned)
    };
    Changes {
        from: earlier.backend.to_string(),
        to: later.backend.to_string(),
        cases: ids.into_iter().map(row).collect(),
    }
}
