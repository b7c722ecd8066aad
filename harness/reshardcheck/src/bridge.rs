//! Runs the corpus under `cargo test` and nextest, each case as a named test.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use reshardcheck_format::{Error, Limits, Suite};
use reshardcheck_runner::driver::InProcess;
use reshardcheck_runner::{Baseline, Options, Runner, Standing, TestResult};
use reshardcheck_support::Scratch;
use reshardcheck_support::text::{one_line, printable};

use crate::Backend;
use crate::backend::in_process;
use crate::corpus::Corpus;

/// The corpus as tests of one backend, for the `main` of a test target with `harness = false`.
///
/// A test is named `SUITE::CASE-ID`. One that is unsupported, or a known failure, shows as ignored.
#[must_use]
pub struct Tests {
    driver: InProcess,
    cases: Vec<PathBuf>,
    baseline: Option<PathBuf>,
    has_manifest_suite: bool,
    timeout: Option<Duration>,
}

struct Bench {
    corpus: Corpus,
    runner: Runner,
    baseline: Option<Baseline>,
}

impl Tests {
    /// The `exact` and `refuse` suites of the built-in corpus.
    pub fn new(backend: impl Backend) -> Self {
        Self {
            driver: in_process("test", backend),
            cases: Vec::new(),
            baseline: None,
            has_manifest_suite: false,
            timeout: None,
        }
    }

    /// Runs every case in or below this folder, in place of the built-in ones. It may be given several times.
    pub fn cases(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cases.push(folder.into());
        self
    }

    /// Adds the `manifest` suite, for a backend that parses and checks the format itself.
    pub fn with_manifest_suite(self) -> Self {
        Self {
            has_manifest_suite: true,
            ..self
        }
    }

    /// Holds the verdicts to a file of known failures. With `RESHARDCHECK_UPDATE_BASELINE=1` in the
    /// environment, `cargo test` first rewrites the file from the cases that it selects.
    pub fn baseline(self, file: impl Into<PathBuf>) -> Self {
        Self {
            baseline: Some(file.into()),
            ..self
        }
    }

    /// The time limit for one job, in place of about a minute.
    pub fn timeout(self, limit: Duration) -> Self {
        Self {
            timeout: Some(limit),
            ..self
        }
    }

    /// Runs the tests that the command line selects. Return the result from `main`.
    pub fn run(self) -> ExitCode {
        let arguments = Arguments::from_args();
        match self.trials(&arguments) {
            Ok(trials) => libtest_mimic::run(&arguments, trials).exit_code(),
            Err(error) => {
                eprintln!("error: {}", printable(&error.to_string()));
                ExitCode::from(2)
            }
        }
    }

    fn trials(self, arguments: &Arguments) -> Result<Vec<Trial>, Error> {
        let options = Options {
            timeout: self.timeout,
            ..Options::default()
        };
        let corpus = Corpus::open(&self.cases, Limits::default())?;
        let mut bench = Bench {
            corpus,
            runner: Runner::new(Box::new(self.driver), Scratch::private(None)?, options),
            baseline: None,
        };
        let is_wanted = |suite| {
            suite != Some(Suite::Large)
                && (suite != Some(Suite::Manifest) || self.has_manifest_suite)
        };
        let entries = bench
            .corpus
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| is_wanted(entry.suite));
        let name = |suite: Option<Suite>, id: &str| {
            format!(
                "{}::{}",
                suite.map_or("broken".to_owned(), |suite| suite.to_string()),
                one_line(id)
            )
        };
        let named: Vec<(usize, String)> = entries
            .map(|(position, entry)| (position, name(entry.suite, &entry.id)))
            .collect();
        if named.is_empty() {
            return Err(Error::Failed("no case is in the chosen suites".into()));
        }
        if let Some(path) = &self.baseline {
            if std::env::var_os("RESHARDCHECK_UPDATE_BASELINE").is_some_and(|value| value == "1")
                && !arguments.list
            {
                let selected = named
                    .iter()
                    .filter(|(_, name)| !arguments.is_filtered_out(&Trial::test(name, || Ok(()))));
                let reports = selected
                    .map(|&(position, _)| bench.outcome(position).map(|outcome| outcome.report));
                let reports = reports
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(Error::Failed)?;
                Baseline::read_or_new(path)?.update(path, &reports, |id| bench.corpus.knows(id))?;
            }
            bench.baseline = Some(Baseline::read(path)?);
        }

        let bench = Arc::new(bench);
        // nextest shows a test that is ignored while it runs as passed. It asks first which tests are
        // ignored, and only running them can tell.
        let must_know = arguments.list && arguments.ignored;
        let trial = |(position, name): (usize, String)| {
            let (bench, is_ignored) = (
                Arc::clone(&bench),
                must_know && matches!(bench.check(position), Ok(Completion::Ignored { .. })),
            );
            Trial::ignorable_test(name, move || bench.check(position)).with_ignored_flag(is_ignored)
        };
        let mut trials: Vec<Trial> = named.into_iter().map(trial).collect();
        for id in bench
            .baseline
            .iter()
            .flat_map(Baseline::ids)
            .filter(|id| !bench.corpus.knows(id))
        {
            trials.push(Trial::test(format!("baseline::{}", one_line(id)), || {
                Err(TestResult::UNKNOWN_ID.into())
            }));
        }
        Ok(trials)
    }
}

impl Bench {
    fn outcome(&self, position: usize) -> Result<reshardcheck_runner::Outcome, String> {
        let (case, _) = self.corpus.load(&self.corpus.entries[position])?;
        self.runner.run(&case).map_err(|error| error.to_string())
    }

    fn check(&self, position: usize) -> Result<Completion, Failed> {
        let report = self
            .outcome(position)
            .map_err(|broken| printable(&broken))?
            .report;
        let standing = self
            .baseline
            .as_ref()
            .map(|baseline| baseline.standing(&report.id, report.verdict));
        if standing == Some(Standing::New) {
            eprintln!(
                "note: {} is new since the baseline was written",
                one_line(&report.id)
            );
        }
        let headline = match TestResult::of(report.verdict, standing) {
            TestResult::Passed => return Ok(Completion::Completed),
            TestResult::Unsupported => {
                return Ok(Completion::ignored_with(format!(
                    "unsupported: {}",
                    one_line(&report.message)
                )));
            }
            TestResult::KnownFailure(headline) => return Ok(Completion::ignored_with(headline)),
            TestResult::Failed(headline) => headline,
        };
        let map = report
            .picture
            .map(|picture| picture.to_text())
            .unwrap_or_default();
        Err(printable(
            format!(
                "{headline}: {}\n{}\n{map}",
                report.message,
                report.description.unwrap_or_default()
            )
            .trim_end(),
        )
        .into())
    }
}
