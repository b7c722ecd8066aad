//! `run`: checks a backend.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use reshardcheck_runner::report::{CaseReport, Report, Verdict, to_junit};
use reshardcheck_runner::{Baseline, Outcome, Standing};
use reshardcheck_support::files::{folder_of, write_atomically};
use reshardcheck_support::text::{counted, one_line};

use super::backend::BackendFlags;
use super::console::{BAD, GOOD, NOTICE, case_bar};
use super::selection::SelectionFlags;
use super::{Status, failures, schedule};

const EXAMPLES: &str = "\
Examples:
  reshardcheck run --suite all -- my-resharder {source} {output}
  reshardcheck run --python my_backend.py --filter 'zero3-*' --keep kept/
  reshardcheck run --backend torch-dcp --baseline known.txt --junit results.xml
  reshardcheck run --quick --source-format dcp -- my-converter {source} {output}/model.pt";

/// Each worker may hold a large library, so a machine of many cores does not get one for each.
const DEFAULT_JOBS: usize = 8;

/// Check a backend against the corpus
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Run {
    /// Cases to run at once [default: one for each core, up to 8]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Write the JSON report
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Hold the verdicts to a list of known failures
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Rewrite the baseline from this run, keeping its comments
    #[arg(long, requires = "baseline")]
    update_baseline: bool,
    /// Keep each case's source and output folders under DIR
    #[arg(long, value_name = "DIR", conflicts_with = "scratch")]
    keep: Option<PathBuf>,
    /// Show every failure in full, not only the smallest of each group
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    backend: BackendFlags,
    #[command(flatten)]
    selection: SelectionFlags,
}

impl Run {
    pub(super) fn run(self) -> Result<Status> {
        // What can fail without a backend fails now, not after a long run.
        for path in [&self.json, &self.junit, &self.baseline]
            .into_iter()
            .flatten()
        {
            if path.is_dir() || !folder_of(path).is_dir() {
                bail!("{} must be a file in a folder that exists", path.display());
            }
        }
        let read = if self.update_baseline {
            Baseline::read_or_new
        } else {
            Baseline::read
        };
        let mut baseline = self.baseline.as_deref().map(read).transpose()?;
        let selection = self.selection.select()?;
        let scratch = self.backend.scratch_parent(self.keep.as_deref())?;
        schedule::require_space_for(&selection.cases, &scratch)?;

        let runner = self
            .backend
            .start(self.backend.timeout, self.keep.as_deref())?;
        // A trace of several workers at once cannot be read.
        let cores = if self.backend.trace {
            1
        } else {
            std::thread::available_parallelism().map_or(1, usize::from)
        };
        let bar = if self.backend.trace {
            indicatif::ProgressBar::hidden()
        } else {
            case_bar(selection.cases.len())
        };
        let outcomes = schedule::run_all(
            &runner,
            &selection.cases,
            self.jobs.map_or(cores.min(DEFAULT_JOBS), usize::from),
            &scratch,
            &bar,
        )?;
        let reports = outcomes
            .iter()
            .map(|outcome| outcome.report.clone())
            .collect();
        let report = Report::new(
            runner.identity(),
            selection.digest,
            selection.partition,
            reports,
        );
        drop((bar, runner));

        if let Some(path) = self.baseline.as_ref().filter(|_| self.update_baseline) {
            baseline
                .unwrap_or_default()
                .update(path, &report.cases, |id| selection.corpus.knows(id))?;
            baseline = Some(Baseline::read(path)?);
            say!(
                "Updated the baseline {}.",
                one_line(&path.to_string_lossy())
            );
        }
        let unknown: Vec<&str> = baseline
            .iter()
            .flat_map(Baseline::ids)
            .filter(|id| !selection.corpus.knows(id))
            .collect();
        let status = self.print(&report, &outcomes, baseline.as_ref(), &unknown);
        if let Some(path) = &self.json {
            write_atomically(path, &report.to_json())?;
        }
        if let Some(path) = &self.junit {
            write_atomically(
                path,
                to_junit(&report.backend, &outcomes, baseline.as_ref(), &unknown)?.as_bytes(),
            )?;
        }
        selection.fail_if_broken()?;
        match report.cases.first() {
            Some(first)
                if status == Status::Fine
                    && report.count(Verdict::Unsupported) == report.cases.len() =>
            {
                bail!(
                    "every case is unsupported, so nothing was checked ({}: {})",
                    first.id,
                    first.message
                )
            }
            _ => Ok(status),
        }
    }

    fn print(
        &self,
        report: &Report,
        outcomes: &[Outcome],
        baseline: Option<&Baseline>,
        unknown: &[&str],
    ) -> Status {
        let standing =
            |case: &CaseReport| baseline.map(|baseline| baseline.standing(&case.id, case.verdict));
        let is_unexpected = |case: &&CaseReport| {
            case.verdict.fails() && standing(case) != Some(Standing::AsExpected)
        };
        let unexpected: Vec<&CaseReport> = report.cases.iter().filter(is_unexpected).collect();
        let rerun = |case: &CaseReport| {
            self.backend
                .run_command(self.selection.only(&case.id, case.suite))
        };
        failures::print_grouped(&unexpected, report, outcomes, self.verbose, &rerun);
        if self.verbose {
            let unsupported = report
                .cases
                .iter()
                .filter(|case| case.verdict == Verdict::Unsupported);
            unsupported.for_each(|case| {
                say!(
                    "{NOTICE}unsupported{NOTICE:#} {}: {}",
                    one_line(&case.id),
                    one_line(&case.message)
                )
            });
        }

        let mut deviations = unknown.len();
        for case in &report.cases {
            match standing(case) {
                Some(Standing::New) => say!(
                    "{NOTICE}new{NOTICE:#} {}: {}, and newer than the baseline",
                    one_line(&case.id),
                    case.verdict
                ),
                Some(Standing::Deviates(how)) => {
                    deviations += 1;
                    say!("{BAD}baseline{BAD:#} {}: {how}", one_line(&case.id));
                }
                _ => {}
            }
        }
        unknown.iter().for_each(|id| {
            say!(
                "{BAD}baseline{BAD:#} {}: unknown id; no such case exists",
                one_line(id)
            )
        });
        let status = Status::finding_if(deviations > 0 || !unexpected.is_empty());
        let style = if status == Status::Fine { GOOD } else { BAD };
        let version = Some(&*report.backend.version).filter(|&version| version != "unknown");
        let backend = one_line(
            &[Some(&*report.backend.name), version]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" "),
        );
        say!("{backend}: {style}{}{style:#}", report.summary());
        match (baseline, deviations) {
            (None, _) => {}
            (_, 0) => say!("The run keeps to the baseline."),
            _ => say!(
                "{} from the baseline; --update-baseline records this run.",
                counted(deviations, "deviation")
            ),
        }
        status
    }
}
