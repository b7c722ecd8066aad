//! Runs the corpus under `cargo test` and nextest, each case as a named test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use reshardcheck_case::{Suite, to_canonical_json};
use reshardcheck_core::Limits;
use reshardcheck_report::{BaselineComparison, CaseReport, TestResult};
use reshardcheck_runner::driver::InProcess;
use reshardcheck_runner::{Judge, Options, Readiness, RunError, Runner, TestCase, stage_job};
use reshardcheck_support::text::{one_line, printable};
use reshardcheck_support::{Scratch, SystemError};

use crate::Backend;
use crate::backend::in_process;
use crate::corpus::{Corpus, CorpusEntry, CorpusError};
use crate::run::{
    BaselineFile, BaselineFileError, BaselineMode, ConformanceRun, FinishError, ProcessChoice,
    RunExtent,
};
use crate::selection::SelectedCase;

const UPDATE_VARIABLE: &str = "RESHARDCHECK_UPDATE_BASELINE";

/// Runs the corpus as tests of one backend, from the `main` of a test target with `harness = false`.
///
/// A test is named `SUITE::CASE-ID`. An unsupported case or a known failure shows as ignored. If every selected case is
/// unsupported the run fails, unless its test was named with `--exact`, as nextest names each one.
#[must_use]
pub struct Tests {
    driver: InProcess,
    cases: Vec<PathBuf>,
    baseline: Option<PathBuf>,
    has_manifest_suite: bool,
    has_models_suite: bool,
    timeout: Option<Duration>,
}

/// What all the tests of one process share.
struct TestContext {
    corpus: Arc<Corpus>,
    run: ConformanceRun,
}

#[derive(Debug, thiserror::Error)]
enum TestsError {
    #[error(transparent)]
    Corpus(#[from] CorpusError),
    #[error(transparent)]
    Baseline(#[from] BaselineFileError),
    #[error(transparent)]
    Finish(#[from] FinishError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    System(#[from] SystemError),
    #[error("no case is in the chosen suites")]
    NoCases,
}

impl Tests {
    /// Makes tests of the `exact` and `refuse` suites of the built-in corpus.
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

    /// Sets the time limit for one job. The default is about a minute.
    pub fn timeout(self, limit: Duration) -> Self {
        Self {
            timeout: Some(limit),
            ..self
        }
    }

    /// Runs the tests that the command line selects. Return the result from `main`.
    pub fn run(self) -> ExitCode {
        let arguments = Arguments::from_args();
        match self.run_tests(&arguments) {
            Ok(status) => status,
            Err(error) => {
                eprintln!("error: {}", printable(&error.to_string()));
                ExitCode::from(2)
            }
        }
    }

    fn run_tests(self, arguments: &Arguments) -> Result<ExitCode, TestsError> {
        let corpus = Arc::new(Corpus::open(
            &self.cases,
            self.has_models_suite,
            Limits::default(),
        )?);
        let wanted = corpus.entries().filter(|entry| self.wants(entry));
        let entries: Vec<Arc<CorpusEntry>> = wanted.cloned().collect();
        if entries.is_empty() {
            return Err(TestsError::NoCases);
        }
        let context = Arc::new(self.start(corpus)?);
        // nextest starts a process for each test, and names that test exactly.
        let extent = if arguments.exact {
            RunExtent::Part
        } else {
            RunExtent::Whole
        };

        // The update comes first, so that the tests are then held to the new baseline.
        if context.run.is_updating_baseline() && !arguments.list {
            for entry in entries.iter().filter(|entry| is_selected(entry, arguments)) {
                context.judge(entry)?;
            }
            context.run.finish(extent)?;
        }

        let mut trials = context.trials_of_unknown_ids();
        for entry in entries {
            trials.push(context.trial(entry, arguments));
        }
        let totals = libtest_mimic::run(arguments, trials);
        if !arguments.list && !totals.has_failed() {
            context.run.finish(extent)?;
        }
        Ok(totals.exit_code())
    }

    fn start(self, corpus: Arc<Corpus>) -> Result<TestContext, TestsError> {
        let is_updating = std::env::var_os(UPDATE_VARIABLE).is_some_and(|value| value == "1");
        let baseline = BaselineFile::if_given(
            self.baseline.as_deref(),
            BaselineMode::update_if(is_updating),
        )?;
        let options = Options {
            timeout: self.timeout,
            stage: Some(Box::new(stage_job_with_config)),
            judge: Judge {
                is_target_known: true,
                ..Judge::default()
            },
            ..Options::default()
        };
        let runner = Runner::new(Box::new(self.driver), Scratch::private(None)?, options);
        let run = ConformanceRun::new(Arc::clone(&corpus), runner, baseline);
        Ok(TestContext { corpus, run })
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

/// Tells whether the command line's name filters select the case's test.
fn is_selected(entry: &CorpusEntry, arguments: &Arguments) -> bool {
    let stand_in = Trial::test(test_name(entry), || Ok(())).with_ignored_flag(true);
    !arguments.is_filtered_out(&stand_in)
}

fn stage_job_with_config(case: &TestCase, source: &Path) -> Result<Readiness, SystemError> {
    stage_job(case, source)?;
    if let Some(config) = case.record().staged_config() {
        let path = source.join("config.json");
        fs::write(&path, to_canonical_json(config)).map_err(SystemError::io("write", &path))?;
    }
    Ok(Readiness::Staged)
}

impl TestContext {
    /// Loads the case only now, because nextest starts this process again for every test.
    fn judge(&self, entry: &Arc<CorpusEntry>) -> Result<CaseReport, RunError> {
        let prepared = self.run.prepare(&SelectedCase::new(&self.corpus, entry)?)?;
        Ok(self.run.judge(&prepared, ProcessChoice::Any)?.report)
    }

    fn trials_of_unknown_ids(&self) -> Vec<Trial> {
        let mut trials = Vec::new();
        for id in self.run.unknown_baseline_ids() {
            let name = format!("baseline::{}", one_line(&id));
            trials.push(Trial::test(name, || Err(TestResult::UNKNOWN_ID.into())));
        }
        trials
    }

    fn trial(self: &Arc<Self>, entry: Arc<CorpusEntry>, arguments: &Arguments) -> Trial {
        // nextest shows a test that is ignored while it runs as passed. It asks first which tests are
        // ignored, and only running them can tell.
        let must_know = arguments.list && arguments.ignored && is_selected(&entry, arguments);
        let is_ignored = must_know && matches!(self.check(&entry), Ok(Completion::Ignored { .. }));
        let context = Arc::clone(self);
        Trial::ignorable_test(test_name(&entry), move || context.check(&entry))
            .with_ignored_flag(is_ignored)
    }

    fn check(&self, entry: &Arc<CorpusEntry>) -> Result<Completion, Failed> {
        let report = self
            .judge(entry)
            .map_err(|error| printable(&error.to_string()))?;
        if self.run.compare_with_baseline(&report) == Some(BaselineComparison::New) {
            let id = one_line(&report.id);
            eprintln!("note: {id} is new since the baseline was written");
        }
        let result = self.run.test_result(&report);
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
