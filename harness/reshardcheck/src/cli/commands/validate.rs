//! `validate` checks case folders against the format.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use rayon::prelude::*;
use reshardcheck_conformance::authoring::{Validated, validate};
use reshardcheck_conformance::validation::discover;
use reshardcheck_core::Error;
use reshardcheck_support::text::one_line;
use serde_json::{Value, json};

use crate::cli::Status;
use crate::cli::console::{self, BAD, GOOD};
use crate::cli::flags::limits::LimitFlags;

/// Check case folders, or trees of them, against the format
#[derive(Args)]
#[command(after_help = "Example:\n  reshardcheck validate cases/ my-case/ --json")]
pub(super) struct Validate {
    /// A case folder, or a tree of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON, with the digests of valid cases
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Validate {
    pub(super) fn run(self) -> Result<Status> {
        let mut folders = Vec::new();
        for path in &self.paths {
            folders.extend(discover(path)?);
        }
        let bar = console::case_bar(folders.len());
        let mut cases: Vec<Validated> = folders
            .par_iter()
            .map(|folder| validate(folder, self.limits.limits()))
            .inspect(|_| bar.inc(1))
            .collect();
        drop(bar);
        cases.sort_by(|a, b| a.id.cmp(&b.id).then_with(|| a.folder.cmp(&b.folder)));

        for case in &cases {
            print_warnings(case);
        }
        let invalid = cases.iter().filter(|case| case.result.is_err()).count();
        if self.json {
            console::print_json(&json!({"cases": Value::from_iter(cases.iter().map(to_json))}));
        } else {
            for case in &cases {
                print_refusal(case);
            }
            let style = if invalid == 0 { GOOD } else { BAD };
            say!(
                "{style}{} valid, {invalid} invalid{style:#}",
                cases.len() - invalid
            );
        }
        // A failure of the machine says nothing about a case.
        let unread: Vec<String> = cases
            .iter()
            .filter_map(|case| case.result.as_ref().err())
            .filter(|error| !matches!(error, Error::Refused(_)))
            .map(Error::to_string)
            .collect();
        if !unread.is_empty() {
            bail!("{}", unread.join("\n"));
        }
        Ok(Status::finding_if(invalid > 0))
    }
}

pub(super) fn print_warnings(case: &Validated) {
    for warning in &case.warnings {
        warn!("{}: {warning}", case.folder.display());
    }
}

fn print_refusal(case: &Validated) {
    if let Err(Error::Refused(refusal)) = &case.result {
        say!(
            "{BAD}invalid{BAD:#} {} ({})\n  {} {}: {}",
            one_line(&case.id),
            one_line(&case.folder.to_string_lossy()),
            refusal.detail.code(),
            refusal.detail,
            one_line(&refusal.message)
        );
    }
}

fn to_json(case: &Validated) -> Value {
    match &case.result {
        Ok(digests) => json!({
            "id": case.id,
            "valid": true,
            "manifest_digest": digests.manifest,
            "tensors": digests.tensors,
        }),
        Err(Error::Refused(refusal)) => json!({
            "id": case.id,
            "valid": false,
            "code": refusal.detail.code(),
            "detail": refusal.detail,
            "message": refusal.message,
        }),
        Err(error) => json!({"id": case.id, "valid": false, "message": error.to_string()}),
    }
}
