//! `report` merges the parts of a split run, and sets backends and versions side by side.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use reshardcheck_conformance::destination::{Destination, FileKind, require_distinct};
use reshardcheck_python::ADAPTER_FINDINGS;
use reshardcheck_report::page::{LibraryNotes, to_html, to_markdown};
use reshardcheck_report::{NamedReport, Report, merge_parts};
use reshardcheck_support::text::{one_line, printable};

use crate::cli::Status;
use crate::cli::console;

const EXAMPLES: &str = "\
Examples:
  reshardcheck report torch-old.json torch-new.json --html changes.html
  reshardcheck report part-*.json --json whole.json

With no file to write, it prints the Markdown. Failures in the reports do not change the exit status.";

/// Merge the parts of a split run, or set backends and versions side by side
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Render {
    /// The files that `run --json` wrote. To compare two runs of one backend, give the earlier one first
    #[arg(required = true, value_name = "REPORT.json")]
    reports: Vec<PathBuf>,
    /// Write one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a short form of the page as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write the merged parts as the report of one run
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Link the causes of libraries' failures to this address. The default fits a page in reports/
    #[arg(long, value_name = "ADDRESS", default_value = "library-bugs.html")]
    library_bugs: String,
}

impl Render {
    pub(super) fn run(self) -> Result<Status> {
        let outputs = [&self.html, &self.markdown, &self.json];
        require_distinct(outputs.into_iter().flatten(), &self.reports)?;
        let html = Destination::if_given(&self.html, FileKind::Html)?;
        let markdown = Destination::if_given(&self.markdown, FileKind::Markdown)?;
        let json = Destination::if_given(&self.json, FileKind::Json)?;

        let reports = match merge_parts(self.read()?) {
            Ok(reports) => reports,
            Err(why) => {
                console::print_error(&printable(&why.to_string()));
                return Ok(Status::Finding);
            }
        };
        match (json, &reports[..]) {
            (None, _) => {}
            (Some(json), [report]) => json.write(&report.to_json())?,
            (Some(_), _) => bail!(
                "--json holds one run, and these files are of {} runs",
                reports.len()
            ),
        }
        let notes = LibraryNotes::parse(ADAPTER_FINDINGS, &self.library_bugs)?;
        if let Some(html) = html {
            html.write(to_html(&reports, &notes).as_bytes())?;
        }
        if let Some(markdown) = markdown {
            markdown.write(to_markdown(&reports, &notes).as_bytes())?;
        }
        if outputs.iter().all(|path| path.is_none()) {
            console::print(to_markdown(&reports, &notes).trim_end());
            return Ok(Status::Fine);
        }
        for report in &reports {
            say!(
                "{}: {}",
                one_line(&report.backend.to_string()),
                report.summary()
            );
        }
        Ok(Status::Fine)
    }

    fn read(&self) -> Result<Vec<NamedReport>> {
        let mut reports = Vec::new();
        for path in &self.reports {
            reports.push(NamedReport {
                name: path.display().to_string(),
                report: Report::read(path)?,
            });
        }
        Ok(reports)
    }
}
