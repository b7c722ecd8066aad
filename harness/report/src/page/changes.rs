//! Finds the verdicts that differ between two runs of one backend.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_support::text::printable;
use serde::Serialize;

use crate::Report;

#[derive(Serialize)]
pub(super) struct RunChange {
    pub(super) from: String,
    pub(super) to: String,
    pub(super) cases: Vec<VerdictChange>,
}

#[derive(Serialize)]
pub(super) struct VerdictChange {
    pub(super) id: String,
    pub(super) before: String,
    pub(super) after: String,
}

/// Compares each run with the latest earlier run that has the same backend and the same options.
pub(super) fn changes(reports: &[Report]) -> Vec<RunChange> {
    let mut changes = Vec::new();
    for (position, later) in reports.iter().enumerate() {
        let is_alike = |earlier: &&Report| {
            earlier.backend.name == later.backend.name && earlier.options == later.options
        };
        if let Some(earlier) = reports[..position].iter().rfind(is_alike) {
            changes.push(between(earlier, later));
        }
    }
    changes
}

fn between(earlier: &Report, later: &Report) -> RunChange {
    let before = verdicts(earlier);
    let after = verdicts(later);
    let word = |verdict: Option<&String>| verdict.map_or("not run", String::as_str).to_owned();
    let ids: BTreeSet<&str> = before.keys().chain(after.keys()).copied().collect();
    let mut cases = Vec::new();
    for id in ids {
        if before.get(id) != after.get(id) {
            cases.push(VerdictChange {
                id: printable(id),
                before: word(before.get(id)),
                after: word(after.get(id)),
            });
        }
    }
    RunChange {
        from: earlier.backend.to_string(),
        to: later.backend.to_string(),
        cases,
    }
}

fn verdicts(report: &Report) -> BTreeMap<&str, String> {
    let cases = report.cases.iter();
    cases
        .map(|case| (&*case.id, case.verdict.to_string()))
        .collect()
}
