//! `reshardcheck check`.

use std::path::PathBuf;

use clap::Args;
use indicatif::HumanBytes;
use reshardcheck_inspect::checking::{
    CheckFinding, CheckReport, CheckedPart, FolderCheck, Severity,
};
use reshardcheck_support::text::{counted, one_line};

use super::console::{self, BAD, GOOD, NOTICE};
use super::{LimitFlags, Status};

/// The findings of one cause that are printed. `--json` has them all.
const MOST_SHOWN: usize = 24;

/// Check that a checkpoint folder can be loaded and resumed
#[derive(Args)]
#[command(after_help = "\
Exit status: 0 if there is no error, 1 if there is, 2 if the path could not be checked.

Examples:
  reshardcheck check output/checkpoint-500
  reshardcheck check output --strict --json")]
pub(super) struct Check {
    /// A checkpoint, a step with its optimizer and trainer state, or a run folder with all its steps
    path: PathBuf,
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Check {
    pub(super) fn run(self) -> anyhow::Result<Status> {
        let check = FolderCheck::new(&self.path, self.limits.limits())?;
        let bar = console::byte_bar(check.bytes());
        let report = check.run(&|bytes| bar.inc(bytes))?;
        drop(bar);
        if self.json {
            console::print_json(&report.to_json(self.strict));
        } else {
            print_report(&report, self.strict);
        }
        Ok(Status::finding_if(!report.is_sound(self.strict)))
    }
}

fn print_report(report: &CheckReport, is_strict: bool) {
    let names = report
        .parts
        .iter()
        .map(|part| one_line(&part.name).chars().count());
    let width = names.max().unwrap_or(0);
    for part in &report.parts {
        say!("{:width$}  {}", one_line(&part.name), described(part));
    }
    let mut caveats: Vec<&String> = report.parts.iter().flat_map(|it| &it.caveats).collect();
    caveats.sort();
    caveats.dedup();
    for caveat in caveats {
        say!("note: {}", one_line(caveat));
    }
    for findings in report.findings.chunk_by(|a, b| a.cause == b.cause) {
        print_cause(findings, report.parts.len() + report.unread.len() > 1);
    }
    let (style, verdict) = match report.is_sound(is_strict) {
        true => (GOOD, "sound"),
        false => (BAD, "not sound"),
    };
    say!(
        "\n{style}{verdict}{style:#}: {} and {} in {}",
        counted(report.count(Severity::Error), "error"),
        counted(report.count(Severity::Warning), "warning"),
        counted(report.parts.len(), "part"),
    );
}

fn described(part: &CheckedPart) -> String {
    let mut facts = vec![part.kind.to_string(), part.format.clone()];
    facts.extend(part.tensors.map(|count| counted(count, "tensor")));
    facts.push(HumanBytes(part.bytes).to_string());
    facts.extend(
        part.architecture
            .map(|name| format!("held to its {name} config")),
    );
    facts.join(", ")
}

fn print_cause(findings: &[CheckFinding], names_parts: bool) {
    let cause = findings[0].cause;
    let severity = cause.severity();
    let style = if severity == Severity::Error {
        BAD
    } else {
        NOTICE
    };
    say!("\n{style}{severity}:{style:#} {cause}");
    for finding in findings.iter().take(MOST_SHOWN) {
        let place = finding
            .part
            .as_ref()
            .filter(|name| names_parts && *name != ".");
        let place = place.map(|name| format!("{name}: ")).unwrap_or_default();
        say!("  {}", one_line(&format!("{place}{}", finding.message)));
    }
    if findings.len() > MOST_SHOWN {
        say!(
            "  and {} more, which --json lists",
            findings.len() - MOST_SHOWN
        );
    }
    say!("  -> {}", cause.advice());
}
