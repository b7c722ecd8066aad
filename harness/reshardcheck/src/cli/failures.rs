//! Failures, for a person at a terminal.

use reshardcheck_runner::Outcome;
use reshardcheck_runner::report::{CaseReport, Report, group_failures};
use reshardcheck_support::text::{one_line, printable, shortened};

use super::console::BAD;

/// Up to this many failures are all shown in full.
const FEW: usize = 5;
/// The others of a group get a line each, up to this many.
const LISTED: usize = 8;

fn indented(text: &str, by: &str) -> String {
    printable(text)
        .lines()
        .map(|line| format!("{by}{line}"))
        .collect::<Vec<_>>()
        .join("\n")
}

pub(super) fn print_in_full(
    Outcome {
        report,
        stderr,
        kept,
    }: &Outcome,
    rerun: &str,
) {
    say!("{BAD}{}{BAD:#} {}", report.verdict, one_line(&report.id));
    report
        .description
        .iter()
        .for_each(|description| say!("{}", indented(description, "  ")));
    say!(
        "{}",
        indented(
            &report
                .message
                .replace("; at [", "\n  at [")
                .replace(". Diagnosis: ", "\ndiagnosis: ")
                .replace(". Also: ", "\nalso: "),
            "  "
        )
    );
    report
        .picture
        .iter()
        .for_each(|picture| say!("{}", indented(&picture.to_text(), "    ")));
    if !stderr.is_empty() {
        say!(
            "  its last lines on stderr:\n{}",
            indented(stderr, "    | ")
        );
    }
    kept.iter()
        .for_each(|folder| say!("  kept in: {}", one_line(&folder.to_string_lossy())));
    say!("  rerun: {rerun}\n");
}

/// `outcomes` are sorted by id.
pub(super) fn print_grouped(
    failures: &[&CaseReport],
    report: &Report,
    outcomes: &[Outcome],
    verbose: bool,
    rerun: &dyn Fn(&CaseReport) -> String,
) {
    for group in group_failures(failures, &report.cases) {
        if failures.len() > 1 {
            say!(
                "{BAD}== {}: {}{BAD:#}",
                group.verdict,
                one_line(&group.heading())
            );
        }
        let (in_full, brief) = group.cases.split_at(if verbose || failures.len() <= FEW {
            group.cases.len()
        } else {
            1
        });
        for case in in_full {
            let found = outcomes.binary_search_by_key(&&case.id, |outcome| &outcome.report.id);
            found
                .into_iter()
                .for_each(|position| print_in_full(&outcomes[position], &rerun(case)));
        }
        for case in brief.iter().take(LISTED) {
            say!(
                "  {}: {}",
                one_line(&case.id),
                one_line(&shortened(
                    case.diagnosis.first().unwrap_or(&case.message),
                    120
                ))
            );
        }
        match brief.len().saturating_sub(LISTED) {
            0 if brief.is_empty() => {}
            0 => say!(""),
            more => say!("  and {more} more; --verbose shows them all\n"),
        }
    }
}
