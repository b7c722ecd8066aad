//! Tries cases until one fails, and then shrinks it. The smallest failure so far can be read at any time.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reshardcheck_generators::Recipe;
use reshardcheck_report::Verdict;
use reshardcheck_runner::{Outcome, Reproduction, RunError, Runner, TestCase, reproduce};

use super::scope::{FuzzScope, RandomCase};
use super::sketch::{AnyDraw, AnySketch};
use crate::corpus::make;
use crate::interrupt;

/// If the options rule out this many draws in a row, they are taken to rule out every case.
const DRAWS: usize = 20_000;
const SHRINK_ATTEMPTS: usize = 4000;
/// A hang is shrunk with fewer attempts, because each attempt that hangs costs the whole time limit.
const SHRINK_ATTEMPTS_OF_A_HANG: usize = 40;
const REPRODUCTION_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("fuzz makes cases of the suites exact, refuse and models only")]
    NoRandomSuite,
    #[error("the options leave no case to make")]
    NoCase,
    #[error("the run was interrupted")]
    Interrupted,
}

#[derive(Default)]
pub(super) struct SearchProgress {
    pub(super) passed: u64,
    pub(super) unsupported: u64,
    /// The smallest failure so far.
    pub(super) smallest_failure: Option<SmallestFailure>,
    /// The sketch of every case that has run, by id. A failure may need some of them to run before it.
    sketches: BTreeMap<String, AnySketch>,
}

impl SearchProgress {
    /// Returns the recipe of a case that has run.
    pub(super) fn recipe(&self, id: &str) -> Option<Recipe> {
        let recipes = self.sketches.get(id)?.recipes();
        recipes.into_iter().find(|recipe| recipe.id == id)
    }
}

#[derive(Clone)]
pub(super) struct SmallestFailure {
    pub(super) candidate: RandomCase,
    pub(super) outcome: Outcome,
    pub(super) reproduction: Option<Reproduction>,
}

pub(super) struct FuzzSearch {
    pub(super) runner: Runner,
    pub(super) scope: FuzzScope,
    pub(super) progress: Arc<Mutex<SearchProgress>>,
}

impl FuzzSearch {
    pub(super) fn run(
        &self,
        seed: u64,
        count: u64,
        on_case: impl Fn(&Outcome),
    ) -> Result<(), SearchError> {
        let mut draws = self.scope.draws(seed).ok_or(SearchError::NoRandomSuite)?;
        for _ in 0..count {
            let (draw, candidate) = self.next_in_scope(&mut draws).ok_or(SearchError::NoCase)?;
            let outcome = self.attempt(&candidate)?;
            on_case(&outcome);
            match outcome.verdict() {
                Verdict::Pass => self.progress.lock().passed += 1,
                Verdict::Unsupported => self.progress.lock().unsupported += 1,
                verdict => {
                    self.note(candidate, outcome);
                    self.shrink(draw, verdict)?;
                    return self.reproduce();
                }
            }
        }
        Ok(())
    }

    fn next_in_scope(&self, draws: impl Iterator<Item = AnyDraw>) -> Option<(AnyDraw, RandomCase)> {
        draws.take(DRAWS).find_map(|draw| {
            let candidate = self.scope.candidate(draw.sketch())?;
            Some((draw, candidate))
        })
    }

    fn attempt(&self, candidate: &RandomCase) -> Result<Outcome, SearchError> {
        for case in [&candidate.case].into_iter().chain(&candidate.case.control) {
            let sketch = candidate.sketch.clone();
            self.progress
                .lock()
                .sketches
                .insert(case.id().to_owned(), sketch);
        }
        let outcome = self.runner.run(&candidate.case)?;
        // The signal may have reached the backend too, so what it did since is no verdict.
        if interrupt::is_pending() {
            return Err(SearchError::Interrupted);
        }
        Ok(outcome)
    }

    fn note(&self, candidate: RandomCase, outcome: Outcome) {
        self.progress.lock().smallest_failure = Some(SmallestFailure {
            candidate,
            outcome,
            reproduction: None,
        });
    }

    fn shrink(&self, draw: AnyDraw, mut wanted: Verdict) -> Result<(), SearchError> {
        let mut is_of_control = false;
        // Most inconclusive cases only show that their control fails, which is then the finding.
        if wanted == Verdict::Inconclusive
            && let Some(control) = self.scope.candidate(draw.sketch().undamaged())
        {
            let outcome = self.attempt(&control)?;
            if outcome.verdict().fails() {
                is_of_control = true;
                wanted = outcome.verdict();
                self.note(control, outcome);
            }
        }
        let attempts = match wanted {
            Verdict::Timeout => SHRINK_ATTEMPTS_OF_A_HANG,
            _ => SHRINK_ATTEMPTS,
        };
        let first_error = OnceCell::new();
        let fails = |sketch: AnySketch| {
            let sketch = if is_of_control {
                sketch.undamaged()
            } else {
                sketch
            };
            let given = self.gives(wanted, sketch);
            given
                .map_err(|error| first_error.set(error))
                .unwrap_or(false)
        };
        draw.shrink(attempts, |sketch| {
            first_error.get().is_none() && fails(sketch)
        });
        first_error.into_inner().map_or(Ok(()), Err)
    }

    /// Tells whether the sketch's case gets this verdict. If it does, it becomes the smallest failure.
    fn gives(&self, wanted: Verdict, sketch: AnySketch) -> Result<bool, SearchError> {
        let Some(candidate) = self.scope.candidate(sketch) else {
            return Ok(false);
        };
        let outcome = self.attempt(&candidate)?;
        let is_wanted = outcome.verdict() == wanted;
        if is_wanted {
            self.note(candidate, outcome);
        }
        Ok(is_wanted)
    }

    fn reproduce(&self) -> Result<(), SearchError> {
        let Some(mut smallest_failure) = self.progress.lock().smallest_failure.clone() else {
            return Ok(());
        };
        let history = || {
            smallest_failure
                .outcome
                .earlier_jobs
                .iter()
                .filter_map(|id| self.job(id))
                .collect()
        };
        let deadline = Instant::now() + REPRODUCTION_TIME;
        let reproduction = reproduce(
            &self.runner,
            &smallest_failure.candidate.case,
            history,
            deadline,
        )?;
        smallest_failure.reproduction = Some(reproduction);
        self.progress.lock().smallest_failure = Some(smallest_failure);
        Ok(())
    }

    fn job(&self, id: &str) -> Option<Arc<TestCase>> {
        let recipe = self.progress.lock().recipe(id)?;
        make(&recipe).ok().map(Arc::new)
    }
}
