//! Describes one case of a corpus by its id and suite. The case itself is made or validated only when it is needed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use reshardcheck_case::{CaseFile, Suite};
use reshardcheck_core::Limits;
use reshardcheck_generators::Recipe;
use reshardcheck_runner::TestCase;

use super::error::CaseFault;
use crate::validation::{folder_name, load_parsed, read_case};

pub struct CorpusEntry {
    pub id: String,
    /// The case's suite. It is `None` if the case cannot be read, or if no job can carry its damage.
    pub suite: Option<Suite>,
    /// Warnings about what the case's file does that is allowed but unwise.
    pub warnings: BTreeSet<String>,
    /// The id of the case's control, if the case is damaged.
    pub(super) control: Option<String>,
    /// The description from the corpus's index, for a case whose schema has no field for one.
    pub(super) description: Option<String>,
    pub(super) loaded: OnceLock<Result<Arc<TestCase>, CaseFault>>,
    origin: CaseOrigin,
}

enum CaseOrigin {
    Recipe(Box<Recipe>),
    /// The case is in this folder. Its parsed file is kept until the case is loaded.
    Folder(PathBuf, Box<Mutex<Option<CaseFile>>>),
}

/// Makes a recipe's case, without its control.
pub fn make(recipe: &Recipe) -> Result<TestCase, CaseFault> {
    let made = recipe.make().ok_or(CaseFault::NothingToDamage)?;
    let mut case = TestCase::of_parts(made.file, made.shards).map_err(CaseFault::invalid)?;
    case.description = Some(recipe.description.clone());
    Ok(case)
}

impl CorpusEntry {
    pub(super) fn of_recipe(recipe: Recipe) -> Self {
        Self {
            id: recipe.id.clone(),
            suite: Some(recipe.suite()),
            warnings: BTreeSet::new(),
            control: recipe.control().map(str::to_owned),
            description: None,
            loaded: OnceLock::new(),
            origin: CaseOrigin::Recipe(Box::new(recipe)),
        }
    }

    pub(super) fn of_folder(folder: &Path, limits: Limits) -> Self {
        let mut entry = Self {
            id: folder_name(folder),
            suite: None,
            warnings: BTreeSet::new(),
            control: None,
            description: None,
            loaded: OnceLock::new(),
            origin: CaseOrigin::Folder(folder.to_owned(), Box::default()),
        };
        match read_case(folder, limits) {
            Ok(file) => {
                entry.id = file.case.case_id.clone();
                entry.suite = TestCase::suite_of(&file.case);
                entry.warnings = file.warnings.clone();
                entry.control = file
                    .case
                    .expect
                    .as_ref()
                    .map(|expect| expect.control.clone());
                entry.origin = CaseOrigin::Folder(folder.to_owned(), Box::new(Some(file).into()));
            }
            Err(cause) => entry.loaded = Err(CaseFault::invalid(cause)).into(),
        }
        entry
    }

    /// Whether only `validate` can use the case, because no job can carry its damage.
    pub(super) fn is_unrunnable(&self) -> bool {
        self.suite.is_none() && self.control.is_some()
    }

    /// Tells whether the case is so large that it should be made only when it is about to run.
    pub fn is_heavy(&self) -> bool {
        self.recipe().is_some_and(Recipe::is_heavy)
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        match &self.origin {
            CaseOrigin::Recipe(recipe) => Some(recipe),
            CaseOrigin::Folder(..) => None,
        }
    }

    pub fn folder(&self) -> Option<&Path> {
        match &self.origin {
            CaseOrigin::Recipe(_) => None,
            CaseOrigin::Folder(folder, _) => Some(folder),
        }
    }

    /// Loads and checks the case, without its control. A case in a folder can be loaded only once.
    pub(super) fn load_alone(&self, limits: Limits) -> Result<TestCase, CaseFault> {
        match &self.origin {
            CaseOrigin::Recipe(recipe) => make(recipe),
            CaseOrigin::Folder(folder, file) => {
                let file = file
                    .lock()
                    .unwrap()
                    .take()
                    .expect("a folder's case is loaded once");
                let (mut case, _) =
                    load_parsed(folder, file, limits).map_err(CaseFault::invalid)?;
                case.description = case.description.or_else(|| self.description.clone());
                Ok(case)
            }
        }
    }
}
