//! What `diff` found, for a person at a terminal.

use std::collections::HashMap;

use reshardcheck_inspect::weights::{DiffReport, DiffSide};
use reshardcheck_support::text::{counted, one_line, shortened};

use super::console::{BAD, GOOD, NOTICE};
use super::weight_flags::some_names;

pub(super) fn print(report: &DiffReport) {
    print_unmatched(report, DiffSide::A, &report.only_in_a);
    print_unmatched(report, DiffSide::B, &report.only_in_b);
    for difference in &report.different {
        say!(
            "{BAD}differs{BAD:#} {}: {}",
            one_line(&difference.name),
            difference.message()
        );
        for cause in difference.diagnosis() {
            say!("  diagnosis: {}", one_line(&cause));
        }
    }
    for value in &report.different_values {
        let [a, b] = [&value.a, &value.b].map(|text| one_line(&shortened(text, 120)));
        say!(
            "{NOTICE}value differs{NOTICE:#} {}: A has {a}, B has {b}",
            one_line(&value.name)
        );
    }
    if !report.not_compared.is_empty() {
        say!(
            "{NOTICE}not compared{NOTICE:#} {}",
            some_names(report.not_compared.iter())
        );
    }
    for hint in &report.hints {
        say!("{NOTICE}hint:{NOTICE:#} {}", one_line(&hint.to_string()));
    }
    print_summary(report);
}

fn print_unmatched(report: &DiffReport, side: DiffSide, names: &[String]) {
    let traced = report.traced.iter().filter(|traced| traced.side == side);
    let traced: HashMap<_, _> = traced.map(|traced| (&traced.name, traced)).collect();
    for name in names {
        let origin = traced
            .get(name)
            .map(|traced| format!("; {}", traced.diagnosis()));
        say!(
            "{BAD}only in {side}{BAD:#} {}",
            one_line(&format!("{name}{}", origin.unwrap_or_default()))
        );
    }
}

fn print_summary(report: &DiffReport) {
    let mut summary = format!(
        "{} equal, {} different, {} only in A, {} only in B",
        counted(report.equal_tensors, "tensor"),
        report.different.len(),
        report.only_in_a.len(),
        report.only_in_b.len()
    );
    if report.a.has_unaccounted() || report.b.has_unaccounted() {
        summary += "; some tensors are no part of the model";
    }
    let unread = report.a.unread.len() + report.b.unread.len();
    if unread > 0 {
        summary += &format!("; {} not read", counted(unread, "other part"));
    }
    let style = if report.equal { GOOD } else { BAD };
    say!("{style}{summary}{style:#}");
}
