//! Prints failures for a person at a terminal.

use std::collections::BTreeMap;

use reshardcheck_report::{CaseReport, group_failures};
use reshardcheck_runner::{Outcome, Reproduction};
use reshardcheck_support::text::{counted, one_line, printable, shortened};

use crate::cli::console::BAD;

/// Up to this many failures are all shown in full.
pub(crate) const FEW: usize = 5;
/// After a group's smallest failure, up to this many others get a line each.
const LISTED: usize = 8;

fn print_indented(text: &str, by: &str) {
    for line in printable(text).lines() {
        say!("{by}{line}");
    }
}

pub(crate) fn print_in_full(outcome: &Outcome, reproduction: Option<&Reproduction>, rerun: &str) {
    let report = &outcome.report;
    say!("{BAD}{}{BAD:#} {}", report.verdict, one_line(&report.id));
    for text in report.description.iter().chain(&outcome.lines) {
        print_indented(text, "  ");
    }
    if let Some(picture) = &report.picture {
        print_indented(&picture.to_text(), "    ");
    }
    for (stream, text) in [
        ("stdout", &outcome.printed.stdout),
        ("stderr", &outcome.printed.stderr),
    ] {
        if !text.is_empty() {
            say!("  its last lines on {stream}:");
            print_indented(text, "    | ");
        }
    }
    if let Some(folder) = &outcome.kept {
        say!("  kept in: {}", one_line(&folder.to_string_lossy()));
    }
    match reproduction {
        None | Some(Reproduction::Alone) => {}
        Some(Reproduction::After(jobs)) => say!(
            "  It passes in a new process, and fails after {}: the backend keeps state between jobs.",
            counted(jobs.len(), "earlier job")
        ),
        Some(Reproduction::NotReproduced) => {
            say!(
                "  It did not fail again, alone or after the same jobs: the backend is not deterministic."
            );
        }
    }
    say!("  rerun: {rerun}\n");
}

/// Prints failures in groups. `all` is every case of the run, and `show` prints one failure in full.
pub(crate) fn print_grouped(
    failures: &[&Outcome],
    all: &[CaseReport],
    verbose: bool,
    show: impl Fn(&Outcome),
) {
    let entries: Vec<&CaseReport> = failures.iter().map(|outcome| &outcome.report).collect();
    let by_id: BTreeMap<&str, &Outcome> = failures
        .iter()
        .map(|&outcome| (&*outcome.report.id, outcome))
        .collect();
    let shows_all = verbose || failures.len() <= FEW;
    for group in group_failures(&entries, all) {
        if failures.len() > 1 {
            say!(
                "{BAD}== {}: {}{BAD:#}",
                group.verdict,
                one_line(&group.heading())
            );
        }
        let (in_full, in_brief) =
            group
                .cases
                .split_at(if shows_all { group.cases.len() } else { 1 });
        for case in in_full {
            show(by_id[&*case.id]);
        }
        print_in_brief(in_brief);
    }
}

fn print_in_brief(cases: &[&CaseReport]) {
    for case in cases.iter().take(LISTED) {
        let gist = shortened(case.diagnosis.first().unwrap_or(&case.message), 120);
        say!("  {}: {}", one_line(&case.id), one_line(&gist));
    }
    if cases.len() > LISTED {
        say!(
            "  and {} more; --verbose shows them all",
            cases.len() - LISTED
        );
    }
    if !cases.is_empty() {
        say!("");
    }
}
