//! Prints what `diff` found, for a person at a terminal.

use reshardcheck_inspect::weights::{DiffReport, DiffSide};
use reshardcheck_models::configs::{ConfigComparison, ConfigDifference};
use reshardcheck_support::text::{counted, one_line, shortened};

use super::checkpoint_notes::some_names;
use crate::cli::console::{BAD, GOOD, NOTICE};

pub(crate) fn print(report: &DiffReport) {
    print_unmatched(report, DiffSide::A);
    print_unmatched(report, DiffSide::B);
    for group in report.grouped_differences() {
        let difference = group.first;
        let subject = subject_of(&difference.name, group.all);
        say!("{BAD}differs{BAD:#} {subject}: {}", difference.message());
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
    if let Some(config) = &report.config {
        print_config(config);
    }
    for hint in &report.hints {
        say!("{NOTICE}hint:{NOTICE:#} {}", one_line(&hint.to_string()));
    }
    print_summary(report);
}

fn print_config(config: &ConfigComparison) {
    let describe =
        |it: &ConfigDifference| one_line(&format!("{}: A has {}, B has {}", it.field, it.a, it.b));
    for difference in &config.different {
        say!("{BAD}config differs{BAD:#} {}", describe(difference));
    }
    for difference in &config.harmless {
        say!(
            "{NOTICE}config differs without changing the logits{NOTICE:#} {}",
            describe(difference)
        );
    }
    if !config.not_compared.is_empty() {
        say!(
            "{NOTICE}config fields that only one side gives{NOTICE:#} {}",
            some_names(config.not_compared.iter())
        );
    }
}

/// The clause of the last line that says what became of the configs.
fn config_summary(config: Option<&ConfigComparison>) -> String {
    let Some(config) = config else {
        return "the configs were not compared".to_owned();
    };
    match (config.different.len(), config.not_compared.len()) {
        (0, 0) => "the configs agree".to_owned(),
        (0, left) => format!(
            "the configs agree, but for {} not compared",
            counted(left, "field")
        ),
        (different, _) => format!("the configs differ in {}", counted(different, "field")),
    }
}

fn print_unmatched(report: &DiffReport, side: DiffSide) {
    for group in report.grouped_unmatched(side) {
        let (name, traced) = group.first;
        let origin = traced
            .map(|traced| format!("; {}", traced.diagnosis()))
            .unwrap_or_default();
        say!(
            "{BAD}only in {side}{BAD:#} {}{}",
            subject_of(name, group.all),
            one_line(&origin)
        );
    }
}

/// Names one tensor, or a whole group with one tensor as its example.
fn subject_of(name: &str, all: Option<(usize, String)>) -> String {
    let name = one_line(name);
    match all {
        Some((count, patterns)) => format!(
            "{count} tensors alike: {}\n  for example {name}",
            one_line(&patterns)
        ),
        None => name.to_string(),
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
    if report.within_one_step > 0 {
        summary += &format!(
            "; {} of the equal are quantised and within one step",
            report.within_one_step
        );
    }
    if report.a.has_unaccounted() || report.b.has_unaccounted() {
        summary += "; some tensors are no part of the model";
    }
    if report.a.model.is_some() || report.b.model.is_some() {
        summary += &format!("; {}", config_summary(report.config.as_ref()));
    }
    let unread = report.a.unread.len() + report.b.unread.len();
    if unread > 0 {
        summary += &format!("; {} not read", counted(unread, "other part"));
    }
    let style = if report.equal { GOOD } else { BAD };
    say!("{style}{summary}{style:#}");
}
