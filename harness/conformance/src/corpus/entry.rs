//! One case of a corpus: known by its id and suite, and made or validated only when it is wanted.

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
    /// `None` if the case cannot be read, or if no job can carry its damage.
    pub suite: Option<Suite>,
    /// What its file does that is allowed but unwise.
    pub warnings: BTreeSet<String>,
    /// The id of its control, if it is damaged.
    pub(super) control: Option<String>,
    /// For the base schema, which has no field for it.
    pub(super) description: Option<String>,
    pub(super) loaded: OnceLock<Result<Arc<TestCase>, CaseFault>>,
    origin: CaseOrigin,
}

enum CaseOrigin {
    Recipe(Box<Recipe>),
    /// With the parsed file, until the case is loaded.
    Folder(PathBuf, Box<Mutex<Option<CaseFile>>>),
}

/// A recipe's case, without its control.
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

    /// Whether it should be made only to be run.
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

    /// The case, checked, without its control. A folder's can be had only once.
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
