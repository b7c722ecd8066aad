//! `run` checks a backend against the corpus.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::Args;
use indicatif::ProgressBar;
use reshardcheck_conformance::batch::{BaselineUpdate, BatchPlan, BatchResults, ReportFiles};
use reshardcheck_conformance::interrupt;
use reshardcheck_conformance::run::{BaselineFile, BaselineMode, FinishError};
use reshardcheck_support::text::{one_line, printable};

use crate::cli::Status;
use crate::cli::console::{case_bar, print_error};
use crate::cli::flags::backend::BackendFlags;
use crate::cli::flags::schedule::ScheduleFlags;
use crate::cli::flags::selection::{SelectionFlags, fail_if_any, select};
use crate::cli::print::progress::Progress;
use crate::cli::print::run_results;

const EXAMPLES: &str = "\
Examples:
  reshardcheck run --suite all -- my-resharder {source} {output}
  reshardcheck run --python my_backend.py --filter 'zero3-*' --keep kept/
  reshardcheck run --backend torch-dcp --baseline known.txt --junit results.xml
  reshardcheck run --quick --source-format dcp -- my-converter {source} {output}/model.pt
  reshardcheck run --source-format megatron --cast bfloat16 --warm -- python export.py {source} {output}
  reshardcheck run --source-format hf --target-convention megatron -- my-importer {source} {output} --tp {tp}";

/// Check a backend against the corpus
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Run {
    #[command(flatten)]
    schedule: ScheduleFlags,
    /// Write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the results to this file as JUnit XML, for a CI system
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Compare the verdicts with this list of known failures, and fail only if they differ
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Record this run in the baseline. Its comments and the lines of other cases stay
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
        let files = ReportFiles::check(&self.json, &self.junit, &self.baseline)?;
        let mode = BaselineMode::update_if(self.update_baseline);
        let baseline = BaselineFile::if_given(self.baseline.as_deref(), mode)?;
        let plan = self.plan()?;
        let run = plan.start(baseline)?;

        let _deferred_interrupt = interrupt::defer();
        let bar = if plan.setup.trace {
            ProgressBar::hidden()
        } else {
            case_bar(plan.selection.cases.len())
        };
        let progress = Progress::new(&bar, &plan.setup, plan.selection.cases.len(), plan.jobs);
        let results = plan.run(run, move |outcome| progress.advance(outcome));
        bar.finish_and_clear();
        let status = self.finish(&plan, &results, &files);
        if let (true, Err(error)) = (interrupt::is_pending(), &status) {
            print_error(&printable(&error.to_string()));
        }
        status
    }

    fn plan(&self) -> Result<BatchPlan> {
        let mut setup = self.backend.setup()?;
        setup.keep = self.keep.clone();
        let criteria = self.selection.criteria(&setup.converter);
        let selection = select(&criteria)?;
        let after = self.schedule.after.iter().map(|id| selection.case(id));
        Ok(BatchPlan {
            after: after.collect::<Result<_, _>>()?,
            jobs: self.schedule.jobs(setup.trace),
            selection: Arc::new(selection),
            verbose: self.verbose,
            fail_fast: self.schedule.fail_fast,
            setup,
            criteria,
        })
    }

    /// Prints the results, writes the reports, and returns the exit status.
    fn finish(
        &self,
        plan: &BatchPlan,
        results: &BatchResults,
        files: &ReportFiles,
    ) -> Result<Status> {
        self.print_baseline_update(&results.baseline_update);
        run_results::print(plan, results);
        files.write(results)?;

        if let Some(early_stop) = results.stopped_by_trouble() {
            bail!("{early_stop}");
        }
        match &results.finish_error {
            // Cases that the baseline expects to pass have become unsupported, and that is the finding.
            Some(FinishError::NothingChecked { .. })
                if results.has_finding() && !self.update_baseline => {}
            Some(error) => bail!("{error}"),
            None => fail_if_any(&results.report.broken)?,
        }
        Ok(Status::finding_if(results.has_finding()))
    }

    fn print_baseline_update(&self, update: &BaselineUpdate) {
        let name = one_line(&self.baseline.clone().unwrap_or_default().to_string_lossy());
        match update {
            BaselineUpdate::NotAsked => {}
            BaselineUpdate::Skipped => {
                warn!("the baseline {name} is left as it was, since the run did not do its job");
            }
            BaselineUpdate::Written { unknown_ids } => {
                for id in unknown_ids {
                    warn!("no case here has the id {id}; its line in the baseline is kept");
                }
                say!("Updated the baseline {name}.");
            }
        }
    }
}
