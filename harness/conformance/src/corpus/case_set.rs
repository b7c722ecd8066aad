//! Holds a set of cases by id, and joins each damaged case to its control.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

#[cfg(feature = "cli")]
use rayon::prelude::*;
use reshardcheck_case::Suite;
use reshardcheck_core::Limits;
use reshardcheck_generators::models::model_catalog;
use reshardcheck_generators::{Recipe, large_catalog, tensor_catalog};
use reshardcheck_report::BrokenCase;
use reshardcheck_runner::TestCase;
use reshardcheck_support::text::quoted;

use super::entry::CorpusEntry;
use super::error::{CaseFault, CorpusError};
use super::folders::{entries_in, find_nearby};

type EntriesById = BTreeMap<String, Arc<CorpusEntry>>;

static TENSOR_CASES: LazyLock<EntriesById> =
    LazyLock::new(|| entries_of(tensor_catalog().into_iter().chain(large_catalog())));
/// Listing these reads every description, which most runs have no need for.
static MODEL_CASES: LazyLock<EntriesById> = LazyLock::new(|| entries_of(model_catalog()));

fn entries_of(recipes: impl IntoIterator<Item = Recipe>) -> EntriesById {
    let entry = |recipe: Recipe| (recipe.id.clone(), Arc::new(CorpusEntry::of_recipe(recipe)));
    recipes.into_iter().map(entry).collect()
}

fn built_in(id: &str) -> Option<&'static Arc<CorpusEntry>> {
    TENSOR_CASES.get(id).or_else(|| MODEL_CASES.get(id))
}

pub struct Corpus {
    entries: EntriesById,
    /// The folders of cases that only `validate` can use, because no job can carry their damage.
    pub unrunnable: Vec<PathBuf>,
    /// Caches the controls that were found on disk outside this corpus, by the folder that was searched and then by id.
    nearby: Mutex<BTreeMap<PathBuf, EntriesById>>,
    limits: Limits,
}

impl Corpus {
    /// Opens the cases in or below `paths`. With no paths, it opens the built-in cases, but those of the
    /// `models` suite only if `lists_models` is set.
    pub fn open(
        paths: &[PathBuf],
        lists_models: bool,
        limits: Limits,
    ) -> Result<Self, CorpusError> {
        let mut corpus = Self {
            entries: EntriesById::new(),
            unrunnable: Vec::new(),
            nearby: Mutex::default(),
            limits,
        };
        if paths.is_empty() {
            corpus.entries = TENSOR_CASES.clone();
            if lists_models {
                corpus.entries.extend(MODEL_CASES.clone());
            }
        }
        for entry in entries_in(paths, limits)? {
            corpus.add(entry)?;
        }
        Ok(corpus)
    }

    fn add(&mut self, entry: CorpusEntry) -> Result<(), CorpusError> {
        let folder_of =
            |entry: &CorpusEntry| entry.folder().map(Path::to_owned).unwrap_or_default();
        if entry.is_unrunnable() {
            self.unrunnable.push(folder_of(&entry));
        } else if let Some(first) = self.entries.get(&entry.id) {
            return Err(CorpusError::RepeatedId {
                first: folder_of(first),
                second: folder_of(&entry),
                id: entry.id,
            });
        } else {
            self.entries.insert(entry.id.clone(), Arc::new(entry));
        }
        Ok(())
    }

    /// Returns the entries, sorted by id.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Arc<CorpusEntry>> {
        self.entries.values()
    }

    /// Looks for a case in this corpus, and then among the built-in cases.
    pub fn find(&self, id: &str) -> Option<&Arc<CorpusEntry>> {
        self.entries.get(id).or_else(|| built_in(id))
    }

    /// Loads a case and its control, and checks both.
    pub fn load(&self, entry: &CorpusEntry) -> Result<Arc<TestCase>, BrokenCase> {
        self.load_once(entry).map_err(|fault| {
            let place = entry.folder().unwrap_or(Path::new("built in")).display();
            BrokenCase {
                id: entry.id.clone(),
                message: format!("case {} ({place}) is broken: {fault}", quoted(&entry.id)),
            }
        })
    }

    /// Loads the controls of these cases. A thread of a pool must not wait for one that is being loaded:
    /// validation lends threads out, so that thread may be the one that is loading it.
    #[cfg(feature = "cli")]
    pub fn load_controls_of(&self, entries: &[&Arc<CorpusEntry>]) {
        let mut controls: Vec<Arc<CorpusEntry>> = entries
            .iter()
            .filter_map(|entry| self.find_control(entry, entry.control.as_ref()?))
            .filter(|control| control.control.is_none())
            .collect();
        controls.sort_by_key(Arc::as_ptr);
        controls.dedup_by_key(|control| Arc::as_ptr(control));
        controls
            .par_iter()
            .for_each(|control| drop(self.load_once(control)));
    }

    fn load_once(&self, entry: &CorpusEntry) -> Result<Arc<TestCase>, CaseFault> {
        // Heavy cases would fill the memory, so one is made again each time that it is needed as a control.
        if entry.is_heavy() {
            return self.assemble(entry);
        }
        entry.loaded.get_or_init(|| self.assemble(entry)).clone()
    }

    fn assemble(&self, entry: &CorpusEntry) -> Result<Arc<TestCase>, CaseFault> {
        let mut case = entry.load_alone(self.limits)?;
        if let Some(id) = &entry.control {
            let control = self.load_control(entry, id)?;
            if case.record().full_target().fragments != control.record().full_target().fragments {
                return Err(CaseFault::ControlHasOtherTarget(id.clone()));
            }
            case.control = Some(control);
        }
        Ok(Arc::new(case))
    }

    fn load_control(&self, damaged: &CorpusEntry, id: &str) -> Result<Arc<TestCase>, CaseFault> {
        let Some(control) = self.find_control(damaged, id) else {
            return Err(CaseFault::ControlMissing(id.to_owned()));
        };
        if control.control.is_some() {
            return Err(CaseFault::ControlDamaged(id.to_owned()));
        }
        self.load_once(&control)
            .map_err(|fault| CaseFault::ControlBroken(id.to_owned(), Box::new(fault)))
    }

    /// Looks for a control in this corpus, then in the folders near the damaged case, and then among the built-in
    /// cases.
    fn find_control(&self, damaged: &CorpusEntry, id: &str) -> Option<Arc<CorpusEntry>> {
        let built_in = || built_in(id).filter(|entry| entry.suite != Some(Suite::Large));
        let listed = self.entries.get(id).cloned();
        listed
            .or_else(|| self.find_beside(damaged.folder()?, id))
            .or_else(|| built_in().cloned())
    }

    fn find_beside(&self, folder: &Path, id: &str) -> Option<Arc<CorpusEntry>> {
        let mut nearby = self.nearby.lock().unwrap();
        let known = nearby.entry(folder.parent()?.to_owned()).or_default();
        if !known.contains_key(id) {
            known.insert(
                id.to_owned(),
                Arc::new(find_nearby(folder, id, self.limits)?),
            );
        }
        known.get(id).cloned()
    }
}
