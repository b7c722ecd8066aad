//! Runs `fuzz` from start to end. A failure that was found is saved however the run ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reshardcheck_generators::Recipe;
use reshardcheck_report::Flag;
use reshardcheck_runner::{Outcome, Reproduction, Runner};
use reshardcheck_support::files::TEMPORARY_PREFIX;
use reshardcheck_support::{Scratch, SystemError};

use super::scope::FuzzScope;
use super::search::{FuzzSearch, SearchError, SearchProgress, SmallestFailure};
use crate::destination::require_writable_folder;
use crate::interrupt;
use crate::run::{BackendSetup, SetupError, ShownIn, rerun_line};
use crate::selection::UnknownFeature;

/// The default time limit is short, because random cases are small and shrinking a hang waits for it many times.
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct FuzzRun {
    pub setup: BackendSetup,
    pub scope: FuzzScope,
    pub seed: u64,
    pub count: u64,
    pub out: PathBuf,
}

pub struct FuzzResults {
    pub passed: u64,
    pub unsupported: u64,
    pub failure: Option<SavedFailure>,
    /// Why the run ended early.
    pub error: Option<SearchError>,
}

pub struct SavedFailure {
    pub outcome: Outcome,
    pub reproduction: Option<Reproduction>,
    pub rerun: String,
    /// The folder that the case was saved in.
    pub saved: Result<PathBuf, SystemError>,
}

#[derive(Debug, thiserror::Error)]
pub enum FuzzError {
    #[error(transparent)]
    Feature(#[from] UnknownFeature),
    #[error(transparent)]
    Destination(#[from] SystemError),
    #[error(transparent)]
    BackendSetup(#[from] SetupError),
}

impl FuzzRun {
    /// Checks all that can be checked beforehand, and starts the backend.
    pub fn start(&self) -> Result<Runner, FuzzError> {
        self.scope.criteria.features.check_names([].iter())?;
        require_writable_folder(&self.out)?;
        let mut setup = self.setup.clone();
        setup.timeout.get_or_insert(TIMEOUT);
        Ok(setup.start(0)?)
    }

    pub fn run(&self, runner: Runner, on_case: impl Fn(&Outcome) + Send + 'static) -> FuzzResults {
        let progress = Arc::new(Mutex::new(SearchProgress::default()));
        let search = FuzzSearch {
            runner,
            scope: self.scope.clone(),
            progress: Arc::clone(&progress),
        };
        let Self { seed, count, .. } = *self;
        let ended = interrupt::unless_interrupted(move || search.run(seed, count, on_case));
        let progress = progress.lock();
        FuzzResults {
            passed: progress.passed,
            unsupported: progress.unsupported,
            failure: progress
                .smallest_failure
                .clone()
                .map(|smallest_failure| self.failure(smallest_failure, &progress)),
            error: ended.unwrap_or(Err(SearchError::Interrupted)).err(),
        }
    }

    fn failure(
        &self,
        smallest_failure: SmallestFailure,
        progress: &SearchProgress,
    ) -> SavedFailure {
        let id = smallest_failure.candidate.case.id();
        let folder = self.out.join(id);
        let mut ids = vec![id];
        let mut flags = vec![Flag::new("--cases", folder.display())];
        if let Some(Reproduction::After(jobs)) = &smallest_failure.reproduction {
            ids.extend(jobs.iter().map(String::as_str));
            flags = vec![
                Flag::new("--cases", self.out.display()),
                Flag::new("--filter", id),
            ];
        }
        let saved = ids.into_iter().try_for_each(|id| self.save(id, progress));
        SavedFailure {
            rerun: rerun_line(
                &self.setup,
                flags,
                smallest_failure.reproduction.as_ref(),
                ShownIn::Terminal,
            ),
            saved: saved.map(|()| folder),
            outcome: smallest_failure.outcome,
            reproduction: smallest_failure.reproduction,
        }
    }

    /// Saves a case. Its control is saved first, so that the case is never on disk without it.
    fn save(&self, id: &str, progress: &SearchProgress) -> Result<(), SystemError> {
        let recipe = progress.recipe(id).expect("it has been run");
        if let Some(control) = recipe.control() {
            self.save(control, progress)?;
        }
        write_case(&recipe, &self.out)
    }
}

fn write_case(recipe: &Recipe, parent: &Path) -> Result<(), SystemError> {
    let folder = parent.join(&recipe.id);
    if folder.exists() {
        return Ok(());
    }
    let failed = SystemError::io("write", &folder);
    fs::create_dir_all(parent).map_err(failed)?;
    let scratch = Scratch::new_in(parent, TEMPORARY_PREFIX)?;
    for (name, bytes) in recipe.build().expect("it was made before, to be run") {
        fs::write(scratch.path().join(name), bytes).map_err(failed)?;
    }
    scratch
        .publish(|made| fs::rename(made, &folder))
        .map_err(failed)
}
