//! The cases on offer, built in or in folders, and how one is made ready to run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use reshardcheck_format::{CASE_FILE, Error, Limits, Suite};
use reshardcheck_generators::{Recipe, catalog, large_catalog};
use reshardcheck_runner::TestCase;
use reshardcheck_support::text::quoted;

use crate::index::Index;
use crate::input::has;
use crate::validation::{discover, folder_name, load_sound, read_case};

enum Origin {
    Recipe(&'static Recipe),
    Folder(PathBuf),
}

pub(crate) struct Entry {
    pub(crate) id: String,
    /// `None` if the case cannot be read.
    pub(crate) suite: Option<Suite>,
    origin: Origin,
    description: Option<String>,
}

/// A case, and the warnings about its file.
pub(crate) type Loaded = (TestCase, BTreeSet<String>);

pub(crate) struct Corpus {
    /// Sorted by id.
    pub(crate) entries: Vec<Entry>,
    /// Cases that only `validate` can use, because no job can carry their damage.
    pub(crate) unrunnable: Vec<PathBuf>,
    limits: Limits,
}

fn built_in_recipes() -> &'static [Recipe] {
    static RECIPES: OnceLock<Vec<Recipe>> = OnceLock::new();
    RECIPES.get_or_init(|| {
        let mut all = [catalog(), large_catalog()].concat();
        all.sort_by(|a, b| a.id.cmp(&b.id));
        all
    })
}

fn built_in_recipe(id: &str) -> Option<&'static Recipe> {
    built_in_recipes().iter().find(|recipe| recipe.id == id)
}

pub(crate) fn build(recipe: &Recipe) -> Result<TestCase, Error> {
    let files = recipe.build().ok_or_else(|| {
        Error::Failed(format!("the damage of {} has nothing to act on", recipe.id))
    })?;
    let mut case = TestCase::in_memory(files)?;
    case.description = Some(recipe.description.clone());
    Ok(case)
}

impl Corpus {
    /// The cases in or below `paths`; with no paths, the built-in ones.
    pub(crate) fn open(paths: &[PathBuf], limits: Limits) -> Result<Self, Error> {
        let entry = |id: String, suite, origin| Entry {
            id,
            suite,
            origin,
            description: None,
        };
        if paths.is_empty() {
            let entries = built_in_recipes().iter().map(|recipe| {
                entry(
                    recipe.id.clone(),
                    Some(recipe.suite()),
                    Origin::Recipe(recipe),
                )
            });
            return Ok(Self {
                entries: entries.collect(),
                unrunnable: Vec::new(),
                limits,
            });
        }
        let mut folders = BTreeMap::new();
        for folder in paths
            .iter()
            .map(|path| discover(path))
            .collect::<Result<Vec<_>, _>>()?
            .concat()
        {
            folders
                .entry(folder.canonicalize().map_err(Error::io("read", &folder))?)
                .or_insert(folder);
        }
        let identify = |folder: &PathBuf| match read_case(folder, limits).map(|file| file.case) {
            Ok(case) => {
                let suite = case
                    .expect
                    .map_or(Some(Suite::Exact), |expect| {
                        Suite::of_refusal(expect.detail)
                    })
                    .ok_or_else(|| folder.clone())?;
                Ok(entry(
                    case.case_id,
                    Some(suite),
                    Origin::Folder(folder.clone()),
                ))
            }
            Err(_) => Ok(entry(
                folder_name(folder),
                None,
                Origin::Folder(folder.clone()),
            )),
        };
        let identified: Vec<Result<Entry, PathBuf>> = folders
            .par_iter()
            .map(|(_, folder)| identify(folder))
            .collect();
        let (mut corpus, mut indexes) = (
            Self {
                entries: Vec::new(),
                unrunnable: Vec::new(),
                limits,
            },
            BTreeMap::new(),
        );
        for (real, found) in folders.keys().zip(identified) {
            match found {
                Ok(entry) => {
                    let root = real.ancestors().nth(2).unwrap_or(real);
                    let index = indexes
                        .entry(root)
                        .or_insert_with(|| Index::read(root).ok().flatten());
                    let indexed = index
                        .iter()
                        .flat_map(|index| &index.cases)
                        .find(|case| case.id == entry.id);
                    corpus.entries.push(Entry {
                        description: indexed.and_then(|case| case.description.clone()),
                        ..entry
                    });
                }
                Err(folder) => corpus.unrunnable.push(folder),
            }
        }
        corpus.entries.sort_by(|a, b| a.id.cmp(&b.id));
        match corpus
            .entries
            .windows(2)
            .find(|pair| pair[0].id == pair[1].id)
        {
            Some([first, second]) => Err(Error::Failed(format!(
                "two cases have the id {}: {} and {}",
                quoted(&first.id),
                first.place(),
                second.place()
            ))),
            _ => Ok(corpus),
        }
    }

    fn find(&self, id: &str) -> Option<&Entry> {
        self.entries
            .binary_search_by_key(&id, |entry| &entry.id)
            .ok()
            .map(|position| &self.entries[position])
    }

    /// Whether a baseline may name this id, though this run may not have the case.
    pub(crate) fn knows(&self, id: &str) -> bool {
        self.find(id).is_some() || built_in_recipe(id).is_some()
    }

    /// The case with its control, both checked. An error says how the case itself is broken.
    pub(crate) fn load(&self, entry: &Entry) -> Result<Loaded, String> {
        let load = || {
            let (mut case, warnings) = entry.load_alone(self.limits)?;
            if let Some(expect) = &case.case.expect {
                let control = self.control(entry, &expect.control)?;
                let [ours, theirs] =
                    [&case, &*control].map(|case| case.case.full_target().fragments);
                if ours != theirs {
                    return Err(Error::Failed(format!(
                        "its control, {}, has another target",
                        quoted(&expect.control)
                    )));
                }
                case.control = Some(control);
            }
            Ok((case, warnings))
        };
        load().map_err(|error| {
            format!(
                "case {} ({}) is broken: {error}",
                quoted(&entry.id),
                entry.place()
            )
        })
    }

    /// Among these cases, else beside the damaged one or in a sibling family, else built in.
    fn control(&self, damaged: &Entry, id: &str) -> Result<Arc<TestCase>, Error> {
        let unusable = |why: &str| Error::Failed(format!("its control, {}, {why}", quoted(id)));
        let nearby = || match &damaged.origin {
            Origin::Folder(folder) => find_nearby(folder, id, self.limits),
            Origin::Recipe(_) => None,
        };
        let control = match self.find(id) {
            Some(entry) => entry.load_alone(self.limits).map(|loaded| loaded.0),
            None => match (
                nearby(),
                built_in_recipe(id).filter(|recipe| recipe.suite() == Suite::Exact),
            ) {
                (Some(folder), _) => load_sound(&folder, self.limits).map(|loaded| loaded.0),
                (None, Some(recipe)) => build(recipe),
                (None, None) => return Err(unusable("was not found; add its folder with --cases")),
            },
        };
        match control {
            Ok(control) if control.case.expect.is_none() => Ok(Arc::new(control)),
            Ok(_) => Err(unusable("is itself damaged")),
            Err(error) => Err(unusable(&format!("is broken: {error}"))),
        }
    }
}

fn find_nearby(folder: &Path, id: &str, limits: Limits) -> Option<PathBuf> {
    let children = |folder: Option<&Path>| {
        folder
            .and_then(|folder| folder.read_dir().ok())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    let real = folder.canonicalize().ok()?;
    let by_name = children(real.ancestors().nth(2)).map(|family| family.join(id));
    let mut candidates = real
        .parent()
        .map(|parent| parent.join(id))
        .into_iter()
        .chain(by_name)
        .chain(children(real.parent()));
    candidates.find(|other| {
        has(other, CASE_FILE) && read_case(other, limits).is_ok_and(|file| file.case.case_id == id)
    })
}

impl Entry {
    fn place(&self) -> String {
        match &self.origin {
            Origin::Recipe(_) => "built in".to_owned(),
            Origin::Folder(folder) => folder.display().to_string(),
        }
    }

    fn load_alone(&self, limits: Limits) -> Result<Loaded, Error> {
        match &self.origin {
            Origin::Recipe(recipe) => Ok((build(recipe)?, BTreeSet::new())),
            Origin::Folder(folder) => load_sound(folder, limits).map(|(mut case, warnings)| {
                case.description = case.description.or_else(|| self.description.clone());
                (case, warnings)
            }),
        }
    }

    /// The recipe of a case that is too large to hold in memory.
    pub(crate) fn large_recipe(&self) -> Option<&'static Recipe> {
        match self.origin {
            Origin::Recipe(recipe) if self.suite == Some(Suite::Large) => Some(recipe),
            _ => None,
        }
    }
}
