//! The run that the `run` command, `cargo test` and pytest all drive.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use reshardcheck_report::{
    Baseline, BaselineComparison, BaselineError, CaseReport, TestResult, Verdict,
};
use reshardcheck_runner::{Outcome, RunError, Runner, TestCase};

use super::baseline::{BaselineFile, BaselineMode};
use crate::corpus::Corpus;
use crate::selection::{PreparedCase, SelectedCase};

/// One backend under test, with the verdicts that it has had so far. Several threads may use it at once.
///
/// A front end decides which case comes next and how to show its result. Everything else is decided here.
pub struct ConformanceRun {
    corpus: Arc<Corpus>,
    runner: Runner,
    baseline: Mutex<Option<BaselineFile>>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    /// The verdict of each case that has been judged, by its id.
    verdicts: BTreeMap<String, Verdict>,
    /// The id and the reason of the unsupported case whose id sorts first.
    first_unsupported: Option<(String, String)>,
}

/// Says which process of the backend gets a case.
#[derive(Clone, Copy)]
pub enum ProcessChoice<'a> {
    /// Any idle process gets it. A sound case that has already run as a control is not run again.
    Any,
    /// A new process gets these jobs, and then the case.
    NewAfter(&'a [Arc<TestCase>]),
}

/// Says whether this process sees all the cases of the run.
#[derive(Clone, Copy, PartialEq)]
pub enum RunExtent {
    Whole,
    /// A test runner has shared the cases among several processes, as nextest and pytest-xdist do.
    Part,
}

#[derive(Debug, thiserror::Error)]
pub enum FinishError {
    #[error("every case is unsupported, so nothing was checked ({id}: {reason})")]
    NothingChecked { id: String, reason: String },
    #[error(transparent)]
    Baseline(#[from] BaselineError),
}

impl ConformanceRun {
    pub fn new(corpus: Arc<Corpus>, runner: Runner, baseline: Option<BaselineFile>) -> Self {
        Self {
            corpus,
            runner,
            baseline: Mutex::new(baseline),
            tally: Mutex::default(),
        }
    }

    pub fn runner(&self) -> &Runner {
        &self.runner
    }

    /// Makes the case's files, if they were too large to make when it was selected.
    pub fn prepare(&self, case: &SelectedCase) -> Result<PreparedCase, RunError> {
        case.prepare(self.runner.scratch())
    }

    /// Runs one case, and remembers its verdict for [`Self::finish`].
    pub fn judge(
        &self,
        prepared: &PreparedCase,
        process: ProcessChoice,
    ) -> Result<Outcome, RunError> {
        let outcome = match process {
            ProcessChoice::Any => self.runner.run(&prepared.case)?,
            ProcessChoice::NewAfter(jobs) => self.runner.run_after(jobs, &prepared.case)?,
        };
        self.tally.lock().unwrap().add(&outcome.report);
        Ok(outcome)
    }

    /// Returns what the baseline says now, if the run has one.
    pub fn baseline(&self) -> Option<Baseline> {
        let file = self.baseline.lock().unwrap();
        file.as_ref().map(|file| file.contents.clone())
    }

    /// Tells whether [`Self::finish`] is still to write the baseline.
    pub fn is_updating_baseline(&self) -> bool {
        let file = self.baseline.lock().unwrap();
        file.as_ref()
            .is_some_and(|file| file.mode == BaselineMode::Update)
    }

    /// Compares a case's verdict with the baseline, if the run has one.
    pub fn compare_with_baseline(&self, case: &CaseReport) -> Option<BaselineComparison> {
        let file = self.baseline.lock().unwrap();
        Some(file.as_ref()?.contents.comparison(&case.id, case.verdict))
    }

    /// Returns how a test runner should show a case's verdict.
    pub fn test_result(&self, case: &CaseReport) -> TestResult {
        TestResult::of(case.verdict, self.compare_with_baseline(case))
    }

    /// Returns the ids in the baseline that name no case, and so were probably mistyped.
    pub fn unknown_baseline_ids(&self) -> Vec<String> {
        match &*self.baseline.lock().unwrap() {
            Some(file) => file
                .contents
                .unknown_ids(|id| self.corpus.find(id).is_some()),
            None => Vec::new(),
        }
    }

    /// Ends the run, and updates the baseline if that was asked for.
    ///
    /// A whole run in which every case was unsupported is an error, and leaves the baseline as it was.
    pub fn finish(&self, extent: RunExtent) -> Result<(), FinishError> {
        let tally = self.tally.lock().unwrap();
        let has_checked = tally
            .verdicts
            .values()
            .any(|&verdict| verdict != Verdict::Unsupported);
        if extent == RunExtent::Whole
            && !has_checked
            && let Some((id, reason)) = tally.first_unsupported.clone()
        {
            return Err(FinishError::NothingChecked { id, reason });
        }
        if let Some(file) = &mut *self.baseline.lock().unwrap()
            && file.mode == BaselineMode::Update
            && !tally.verdicts.is_empty()
        {
            file.update(&tally.verdicts)?;
        }
        Ok(())
    }
}

impl Tally {
    fn add(&mut self, case: &CaseReport) {
        self.verdicts.insert(case.id.clone(), case.verdict);
        let is_first = self
            .first_unsupported
            .as_ref()
            .is_none_or(|(id, _)| case.id < *id);
        if case.verdict == Verdict::Unsupported && is_first {
            self.first_unsupported = Some((case.id.clone(), case.message.clone()));
        }
    }
}
