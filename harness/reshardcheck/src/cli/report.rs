//! `report`: merges the parts of a split run, and sets backends and versions side by side.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use reshardcheck_format::Error;
use reshardcheck_runner::report::{Report, merge_parts, to_html, to_markdown};
use reshardcheck_support::files::write_atomically;
use reshardcheck_support::text::{one_line, printable};

use super::{Status, console};

const EXAMPLES: &str = "\
Examples:
  reshardcheck report torch-old.json torch-new.json --html changes.html
  reshardcheck report part-*.json --json whole.json

With no file to write, it prints the Markdown. Failures in the reports do not change the exit status.";

/// Merge the parts of a split run, or set backends and versions side by side
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Render {
    /// Files that `run --json` wrote. Of two runs of one backend, give the earlier first
    #[arg(required = true, value_name = "REPORT.json")]
    reports: Vec<PathBuf>,
    /// Write one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write the merged parts as the report of one run
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl Render {
    pub(super) fn run(self) -> Result<Status> {
        let outputs = [&self.html, &self.markdown, &self.json];
        let is_input = |path: &&PathBuf| {
            path.canonicalize().is_ok_and(|real| {
                self.reports
                    .iter()
                    .any(|input| input.canonicalize().is_ok_and(|input| input == real))
            })
        };
        if let Some(path) = outputs.into_iter().flatten().find(is_input) {
            bail!(
                "{} is one of the reports, and would be overwritten",
                path.display()
            );
        }
        let read = |path: &PathBuf| Ok((path.display().to_string(), Report::read(path)?));
        let reports = match merge_parts(
            self.reports
                .iter()
                .map(read)
                .collect::<Result<_, Error>>()?,
        ) {
            Ok(reports) => reports,
            Err(why) => {
                console::print_error(&printable(&why));
                return Ok(Status::Finding);
            }
        };
        match (&self.json, &reports[..]) {
            (None, _) => {}
            (Some(path), [report]) => write_atomically(path, &report.to_json())?,
            (Some(_), _) => bail!(
                "--json holds one run, and these files are of {} runs",
                reports.len()
            ),
        }
        if let Some(path) = &self.html {
            write_atomically(path, to_html(&reports)?.as_bytes())?;
        }
        if let Some(path) = &self.markdown {
            write_atomically(path, to_markdown(&reports).as_bytes())?;
        }
        if outputs.iter().all(|path| path.is_none()) {
            console::print(to_markdown(&reports).trim_end());
        } else {
            for report in &reports {
                say!(
                    "{}: {}",
                    one_line(&report.backend.to_string()),
                    report.summary()
                );
            }
        }
        Ok(Status::Fine)
    }
}
