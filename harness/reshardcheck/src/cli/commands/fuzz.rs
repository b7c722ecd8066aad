//! `fuzz` runs random cases against a backend, and shrinks and saves the first failure.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use reshardcheck_conformance::fuzz::{FuzzResults, FuzzRun, FuzzScope, SavedFailure};
use reshardcheck_conformance::interrupt;
use reshardcheck_core::Dtype;
use reshardcheck_support::text::{counted, one_line};

use crate::cli::Status;
use crate::cli::console::{GOOD, case_bar};
use crate::cli::flags::backend::BackendFlags;
use crate::cli::flags::selection::KindFlags;
use crate::cli::print::failures;
use crate::cli::print::progress::Progress;

const EXAMPLES: &str = "\
Examples:
  reshardcheck fuzz --python my_backend.py --out findings/
  reshardcheck fuzz --seed 7 --suite exact --without view,target_view --dtypes float32,bfloat16 --out findings/ -- my-resharder {source} {output}
  reshardcheck fuzz --suite models --source-format megatron --out findings/ -- my-exporter {source} {output}";

/// Run random cases against a backend; shrink the first failure and save it as an ordinary case
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Fuzz {
    /// Save a failing case in this folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Draw the cases from this seed. The same seed gives the same run
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Try this many cases
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    #[command(flatten)]
    kinds: KindFlags,
    /// Draw only cases with these dtypes, separated by commas
    #[arg(long, value_name = "DTYPES", value_delimiter = ',', value_parser = dtype)]
    dtypes: Vec<Dtype>,
    #[command(flatten)]
    backend: BackendFlags,
}

fn dtype(name: &str) -> Result<Dtype, String> {
    let names: Vec<&str> = Dtype::ALL.iter().map(|dtype| dtype.name()).collect();
    let dtype = Dtype::from_name(&name.trim().to_lowercase());
    dtype.ok_or_else(|| format!("the dtypes are {}", names.join(", ")))
}

impl Fuzz {
    pub(super) fn run(self) -> Result<Status> {
        if let Some(suite) = self.kinds.suite_without_random_cases() {
            bail!(
                "--suite {suite} has no random cases; fuzz makes cases of the suites exact, refuse and models only"
            );
        }
        let setup = self.backend.setup()?;
        let scope = FuzzScope {
            criteria: self.kinds.criteria(&setup.converter),
            dtypes: self.dtypes.clone(),
        };
        let fuzz_run = FuzzRun {
            setup,
            scope,
            seed: self.seed,
            count: self.count,
            out: self.out.clone(),
        };
        let runner = fuzz_run.start()?;

        let _deferred_interrupt = interrupt::defer();
        let bar = case_bar(self.count as usize);
        let progress = Progress::new(&bar, &fuzz_run.setup, self.count as usize, 1);
        let result = fuzz_run.run(runner, move |outcome| progress.advance(outcome));
        bar.finish_and_clear();
        self.print(result)
    }

    fn print(&self, result: FuzzResults) -> Result<Status> {
        let FuzzResults {
            passed,
            unsupported,
            failure,
            error,
        } = result;
        let tried = passed + unsupported;
        let status = Status::finding_if(failure.is_some());
        match failure {
            Some(failure) => self.print_failure(failure, tried + 1)?,
            None if passed == 0 && error.is_none() => {
                bail!(
                    "every case is unsupported, so nothing was checked; narrow them with --without and --dtypes"
                )
            }
            None if tried == 0 => {}
            None => say!(
                "{GOOD}No finding{GOOD:#} in {} of seed {}: {passed} passed, {unsupported} unsupported",
                counted(tried, "case"),
                self.seed
            ),
        }
        error.map_or(Ok(status), |error| Err(error.into()))
    }

    fn print_failure(&self, failure: SavedFailure, number: u64) -> Result<()> {
        failures::print_in_full(
            &failure.outcome,
            failure.reproduction.as_ref(),
            &failure.rerun,
        );
        say!(
            "Case {number} of seed {} failed. It was shrunk to {} and saved in {}",
            self.seed,
            counted(failure.outcome.report.elements, "element"),
            one_line(&failure.saved?.to_string_lossy())
        );
        Ok(())
    }
}
