//! Runs the corpus under `cargo test` and nextest, each case as a named test.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use reshardcheck_case::Suite;
use reshardcheck_core::Limits;
use reshardcheck_report::{Baseline, BaselineError, CaseReport, Standing, TestResult};
use reshardcheck_runner::driver::InProcess;
use reshardcheck_runner::{Judge, Options, RunError, Runner};
use reshardcheck_support::text::{one_line, printable};
use reshardcheck_support::{Scratch, SystemError};

use crate::Backend;
use crate::backend::in_process;
use crate::corpus::{Corpus, CorpusEntry, CorpusError};

const UPDATE_VARIABLE: &str = "RESHARDCHECK_UPDATE_BASELINE";

/// The corpus as tests of one backend, for the `main` of a test target with `harness = false`.
///
/// A test is named `SUITE::CASE-ID`. One that is unsupported, or a known failure, shows as ignored.
#[must_use]
pub struct Tests {
    driver: InProcess,
    cases: Vec<PathBuf>,
    baseline: Option<PathBuf>,
    has_manifest_suite: bool,
    has_models_suite: bool,
    timeout: Option<Duration>,
}

struct Bench {
    corpus: Corpus,
    runner: Runner,
    baseline: Option<Baseline>,
}

#[derive(Debug, thiserror::Error)]
enum TestsError {
    #[error(transparent)]
    Corpus(#[from] CorpusError),
    #[error(transparent)]
    Baseline(#[from] BaselineError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    System(#[from] SystemError),
    #[error("no case is in the chosen suites")]
    NoCases,
}

impl Tests {
    /// The `exact` and `refuse` suites of the built-in corpus.
    pub fn new(backend: impl Backend) -> Self {
        Self {
            driver: in_process("test", Arc::new(backend)),
            cases: Vec::new(),
            baseline: None,
            has_manifest_suite: false,
            has_models_suite: false,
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

    /// Adds the `models` suite: real architectures, in the conventions of their frameworks.
    pub fn with_models_suite(self) -> Self {
        Self {
            has_models_suite: true,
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

    fn trials(self, arguments: &Arguments) -> Result<Vec<Trial>, TestsError> {
        let corpus = Corpus::open(&self.cases, Limits::default())?;
        let wanted = corpus.entries().filter(|entry| self.wants(entry));
        let entries: Vec<Arc<CorpusEntry>> = wanted.cloned().collect();
        if entries.is_empty() {
            return Err(TestsError::NoCases);
        }
        let options = Options {
            timeout: self.timeout,
            judge: Judge {
                is_target_known: true,
                ..Judge::default()
            },
            ..Options::default()
        };
        let mut bench = Bench {
            corpus,
            runner: Runner::new(Box::new(self.driver), Scratch::private(None)?, options),
            baseline: None,
        };
        let is_updating = std::env::var_os(UPDATE_VARIABLE).is_some_and(|value| value == "1");
        bench.baseline = match &self.baseline {
            Some(path) if is_updating && !arguments.list => {
                Some(bench.record(&entries, arguments, path)?)
            }
            Some(path) => Some(Baseline::read(path)?),
            None => None,
        };

        let bench = Arc::new(bench);
        let mut trials = bench.trials_of_unknown_ids();
        trials.extend(
            entries
                .into_iter()
                .map(|entry| bench.trial(entry, arguments)),
        );
        Ok(trials)
    }

    fn wants(&self, entry: &CorpusEntry) -> bool {
        match entry.suite {
            None | Some(Suite::Exact | Suite::Refuse) => true,
            Some(Suite::Manifest) => self.has_manifest_suite,
            Some(Suite::Models) => self.has_models_suite || entry.folder().is_some(),
            Some(Suite::Large) => false,
        }
    }
}

fn test_name(entry: &CorpusEntry) -> String {
    let suite = entry
        .suite
        .map_or("broken".to_owned(), |suite| suite.to_string());
    format!("{suite}::{}", one_line(&entry.id))
}

/// By its name alone.
fn is_selected(entry: &CorpusEntry, arguments: &Arguments) -> bool {
    let stand_in = Trial::test(test_name(entry), || Ok(())).with_ignored_flag(true);
    !arguments.is_filtered_out(&stand_in)
}

impl Bench {
    fn report_of(&self, entry: &CorpusEntry) -> Result<CaseReport, RunError> {
        let case = self.corpus.load(entry)?;
        Ok(self.runner.run(&case)?.report)
    }

    /// Updates the baseline from the cases that the command line selects.
    fn record(
        &self,
        entries: &[Arc<CorpusEntry>],
        arguments: &Arguments,
        path: &Path,
    ) -> Result<Baseline, TestsError> {
        Baseline::read_or_new(path)?;
        let mut reports = Vec::new();
        for entry in entries {
            if is_selected(entry, arguments) {
                reports.push(self.report_of(entry)?);
            }
        }
        Ok(Baseline::update(path, &reports)?)
    }

    fn trials_of_unknown_ids(&self) -> Vec<Trial> {
        let exists = |id: &str| self.corpus.find(id).is_some();
        let ids = self
            .baseline
            .iter()
            .flat_map(|baseline| baseline.unknown_ids(exists));
        let fail = || Err(TestResult::UNKNOWN_ID.into());
        ids.map(|id| Trial::test(format!("baseline::{}", one_line(&id)), fail))
            .collect()
    }

    fn trial(self: &Arc<Self>, entry: Arc<CorpusEntry>, arguments: &Arguments) -> Trial {
        // nextest shows a test that is ignored while it runs as passed. It asks first which tests are
        // ignored, and only running them can tell.
        let must_know = arguments.list && arguments.ignored && is_selected(&entry, arguments);
        let is_ignored = must_know && matches!(self.check(&entry), Ok(Completion::Ignored { .. }));
        let bench = Arc::clone(self);
        Trial::ignorable_test(test_name(&entry), move || bench.check(&entry))
            .with_ignored_flag(is_ignored)
    }

    fn check(&self, entry: &CorpusEntry) -> Result<Completion, Failed> {
        let report = self
            .report_of(entry)
            .map_err(|error| printable(&error.to_string()))?;
        let baseline = self.baseline.as_ref();
        let standing = baseline.map(|baseline| baseline.standing(&report.id, report.verdict));
        if standing == Some(Standing::New) {
            let id = one_line(&report.id);
            eprintln!("note: {id} is new since the baseline was written");
        }
        let result = TestResult::of(report.verdict, standing);
        match result {
            TestResult::Passed => Ok(Completion::Completed),
            TestResult::Unsupported => Ok(Completion::ignored_with(one_line(&format!(
                "{result}: {}",
                report.message
            )))),
            TestResult::KnownFailure(_) => Ok(Completion::ignored_with(result.to_string())),
            TestResult::Failed(_) | TestResult::Deviates(_) => Err(result.explain(&report).into()),
        }
    }
}
