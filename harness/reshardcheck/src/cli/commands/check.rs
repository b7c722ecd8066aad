//! `reshardcheck check`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use indicatif::HumanBytes;
use reshardcheck_inspect::checking::{
    CheckFinding, CheckReport, CheckVerdict, CheckedPart, FolderCheck, Reference, Severity,
};
use reshardcheck_support::text::{counted, one_line, quoted};

use super::console::{self, BAD, GOOD, NOTICE};
use super::{LimitFlags, Status};
use crate::cli::flags::description::DescriptionFlags;
use crate::cli::flags::json_copy::JsonCopyFlag;

/// The most findings of one kind that are printed. `--json` has them all.
const MOST_SHOWN: usize = 24;

/// Check that a checkpoint folder can be loaded and resumed
#[derive(Args)]
#[command(after_help = "\
Exit status: 0 if there is no error, 1 if there is, 2 if the path could not be checked.

Examples:
  reshardcheck check output/checkpoint-500
  reshardcheck check output --strict --json
  reshardcheck check --like base-model export")]
pub(super) struct Check {
    /// A checkpoint, a step with its optimizer and trainer state, or a run folder with all its steps
    path: PathBuf,
    /// Also report every tensor that this checkpoint has, and that PATH lacks or has in another shape
    #[arg(long, value_name = "REFERENCE")]
    like: Option<PathBuf>,
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    description: DescriptionFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    json_copy: JsonCopyFlag,
}

impl Check {
    pub(super) fn run(self) -> anyhow::Result<Status> {
        let limits = self.limits.limits();
        let reference = self
            .like
            .as_deref()
            .map(|path| Reference::open(path, limits));
        let reference = reference.transpose().context("--like")?;
        let check = FolderCheck::new(&self.path, limits, self.description.describer()?, reference)?;
        let bar = console::byte_bar(check.bytes());
        let report = check.run(&|bytes| bar.inc(bytes))?;
        drop(bar);
        self.json_copy.write(&report.to_json(self.strict))?;
        if self.json {
            console::print_json(&report.to_json(self.strict));
        } else {
            print_report(&report, self.strict);
        }
        let verdict = report.verdict(self.strict);
        if verdict == CheckVerdict::NotSound {
            return Ok(Status::Finding);
        }
        if let Some(failed) = report.not_held.iter().find(|it| it.reason.is_failure()) {
            anyhow::bail!("{}", failed.reason);
        }
        let is_held = report.parts.iter().any(|part| part.architecture.is_some());
        ensure!(
            is_held || !self.description.has_file(),
            "no model could be held to --description"
        );
        Ok(Status::Fine)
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
    print_not_held(report);
    for findings in report.findings.chunk_by(|a, b| a.cause == b.cause) {
        print_cause(findings, report.parts.len() + report.unread.len() > 1);
    }
    let (style, verdict) = match report.verdict(is_strict) {
        CheckVerdict::Sound => (GOOD, "sound"),
        CheckVerdict::PartlyChecked => (NOTICE, "partly checked"),
        CheckVerdict::NotSound => (BAD, "not sound"),
        CheckVerdict::Failed => (BAD, "no verdict"),
    };
    say!(
        "\n{style}{verdict}{style:#}: {} and {} in {}{}",
        counted(report.count(Severity::Error), "error"),
        counted(report.count(Severity::Warning), "warning"),
        counted(report.parts.len(), "part"),
        what_was_not_checked(report),
    );
}

/// Prints each reason once, since all the steps of a run usually share it.
fn print_not_held(report: &CheckReport) {
    let mut parts_by_reason: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for not_held in &report.not_held {
        let parts = parts_by_reason.entry(not_held.reason.to_string());
        parts.or_default().push(&not_held.part);
    }
    for (reason, parts) in parts_by_reason {
        let subject = match parts[..] {
            _ if report.parts.len() == 1 => "the model".to_owned(),
            [only] => quoted(only),
            _ => format!("each of {} models", parts.len()),
        };
        let note = format!("Which tensors {subject} should have is not checked: {reason}.");
        say!("note: {}", one_line(&note));
    }
}

/// Returns the end of the last line, which is empty if everything was checked.
fn what_was_not_checked(report: &CheckReport) -> String {
    let mut omissions = Vec::new();
    match report.not_held.len() {
        0 => {}
        1 => omissions.push("which tensors the model should have".to_owned()),
        count => omissions.push(format!("which tensors {count} models should have")),
    }
    match &report.unread[..] {
        [] => {}
        [only] => omissions.push(quoted(&only.name)),
        all => omissions.push(format!("{} parts or entries that are not read", all.len())),
    }
    if omissions.is_empty() {
        return String::new();
    }
    format!("; not checked: {}", omissions.join(", and "))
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
