//! `run`: checks a backend.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::Args;
use indicatif::ProgressBar;
use reshardcheck_conformance::run::{
    BaselineUse, Completeness, Conclusion, Destination, FileKind, RunPlan, interrupt,
    require_distinct,
};
use reshardcheck_report::Baseline;
use reshardcheck_support::text::{one_line, printable};

use crate::cli::Status;
use crate::cli::console::{case_bar, print_error};
use crate::cli::flags::backend::BackendFlags;
use crate::cli::flags::schedule::{ScheduleFlags, progress_on};
use crate::cli::flags::selection::{SelectionFlags, fail_if_any, select};
use crate::cli::print::run_results;

const EXAMPLES: &str = "\
Examples:
  reshardcheck run --suite all -- my-resharder {source} {output}
  reshardcheck run --python my_backend.py --filter 'zero3-*' --keep kept/
  reshardcheck run --backend torch-dcp --baseline known.txt --junit results.xml
  reshardcheck run --quick --source-format dcp -- my-converter {source} {output}/model.pt
  reshardcheck run --source-format megatron --cast bfloat16 -- my-exporter {source} {output}
  reshardcheck run --source-format hf --target-convention megatron -- my-importer {source} {output} --tp {tp}";

/// Check a backend against the corpus
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Run {
    #[command(flatten)]
    schedule: ScheduleFlags,
    /// Write the JSON report
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Hold the verdicts to a list of known failures
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Record this run in the baseline, keeping its comments and its other lines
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

struct ReportFiles {
    json: Option<Destination>,
    junit: Option<Destination>,
}

impl Run {
    pub(super) fn run(self) -> Result<Status> {
        // What can fail without a backend fails now, not after a long run.
        require_distinct(self.json.iter().chain(&self.junit), &self.baseline)?;
        let files = ReportFiles {
            json: Destination::if_given(&self.json, FileKind::Json)?,
            junit: Destination::if_given(&self.junit, FileKind::Junit)?,
        };
        let plan = self.plan()?;
        let runner = plan.setup.start(plan.scratch_bytes())?;

        let _deferral = interrupt::defer();
        let bar = if plan.setup.trace {
            ProgressBar::hidden()
        } else {
            case_bar(plan.selection.cases.len())
        };
        let conclusion = plan.run(runner, progress_on(&bar));
        bar.finish_and_clear();
        let status = self.finish(&plan, conclusion, &files);
        if let (true, Err(error)) = (interrupt::is_pending(), &status) {
            print_error(&printable(&error.to_string()));
        }
        status
    }

    fn plan(&self) -> Result<RunPlan> {
        let baseline = self.baseline_use()?;
        let mut setup = self.backend.setup()?;
        setup.keep = self.keep.clone();
        let criteria = self.selection.criteria(&setup.terms);
        let selection = select(&criteria)?;
        let after = self.schedule.after.iter().map(|id| selection.case(id));
        Ok(RunPlan {
            after: after.collect::<Result<_, _>>()?,
            jobs: self.schedule.jobs(setup.trace),
            selection: Arc::new(selection),
            verbose: self.verbose,
            setup,
            criteria,
            baseline,
        })
    }

    fn baseline_use(&self) -> Result<Option<BaselineUse>> {
        let Some(path) = &self.baseline else {
            return Ok(None);
        };
        let known = if self.update_baseline {
            Destination::check(path, FileKind::Baseline)?;
            Baseline::read_or_new(path)?
        } else {
            Baseline::read(path)?
        };
        Ok(Some(BaselineUse {
            path: path.clone(),
            known,
            is_to_be_updated: self.update_baseline,
        }))
    }

    /// A failure to keep the results in one place does not stop them from going to the others.
    fn finish(
        &self,
        plan: &RunPlan,
        mut conclusion: Conclusion,
        files: &ReportFiles,
    ) -> Result<Status> {
        let updated = update_baseline(plan, &mut conclusion);
        run_results::print(plan, &conclusion);
        let written = files.write(&conclusion);
        updated.and(written)?;

        match (conclusion.completeness(), &conclusion.stoppage) {
            (_, Some(stoppage)) => bail!("{stoppage}"),
            (Completeness::Empty, _) if self.update_baseline || !conclusion.has_finding() => {
                let first = &conclusion.report.cases[0];
                bail!(
                    "every case is unsupported, so nothing was checked ({}: {})",
                    first.id,
                    first.message
                )
            }
            _ => fail_if_any(&conclusion.report.broken)?,
        }
        Ok(Status::finding_if(conclusion.has_finding()))
    }
}

fn update_baseline(plan: &RunPlan, conclusion: &mut Conclusion) -> Result<()> {
    let Some(baseline) = plan
        .baseline
        .as_ref()
        .filter(|baseline| baseline.is_to_be_updated)
    else {
        return Ok(());
    };
    let name = one_line(&baseline.path.to_string_lossy());
    if conclusion.completeness() != Completeness::Complete {
        warn!("the baseline {name} is left as it was, since the run did not do its job");
        return Ok(());
    }
    for id in &conclusion.unknown_ids {
        warn!("no case here has the id {id}; its line in the baseline is kept");
    }
    conclusion.record_in(&baseline.path)?;
    say!("Updated the baseline {name}.");
    Ok(())
}

impl ReportFiles {
    fn write(&self, conclusion: &Conclusion) -> Result<()> {
        // The reports of an earlier run are worth more than those of one that never began.
        if conclusion.stoppage.is_some() && conclusion.outcomes.is_empty() {
            return Ok(());
        }
        let json = self
            .json
            .as_ref()
            .map(|json| json.write(&conclusion.report.to_json()));
        if let Some(junit) = &self.junit {
            junit.write(conclusion.junit().to_xml()?.as_bytes())?;
        }
        json.transpose()?;
        Ok(())
    }
}
