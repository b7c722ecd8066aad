//! Finds cases in folders.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use reshardcheck_case::{CASE_FILE, has_entry};
use reshardcheck_core::Limits;
use reshardcheck_support::files::resolve;

use super::entry::CorpusEntry;
use super::error::CorpusError;
use crate::index::Index;
use crate::validation::discover;

/// Finds the cases in or below `paths`. A case is listed once, however many paths lead to it.
pub(super) fn entries_in(
    paths: &[PathBuf],
    limits: Limits,
) -> Result<Vec<CorpusEntry>, CorpusError> {
    let mut by_real_path = BTreeMap::new();
    for path in paths {
        let folders = discover(path).map_err(|cause| CorpusError::Unsearchable(cause.into()))?;
        for folder in folders {
            by_real_path.entry(resolve(&folder)).or_insert(folder);
        }
    }
    let mut entries: Vec<CorpusEntry> = by_real_path
        .par_iter()
        .map(|(_, folder)| CorpusEntry::of_folder(folder, limits))
        .collect();

    let mut descriptions_by_root = BTreeMap::new();
    for (real, entry) in by_real_path.keys().zip(&mut entries) {
        let root = root_of(real);
        let descriptions = descriptions_by_root
            .entry(root)
            .or_insert_with(|| indexed_descriptions(root));
        entry.description = descriptions.remove(&entry.id);
    }
    Ok(entries)
}

/// Returns the root of the corpus that a case is in, given that `generate` writes a case to `ROOT/FAMILY/ID`.
fn root_of(case: &Path) -> &Path {
    case.ancestors().nth(2).unwrap_or(case)
}

fn indexed_descriptions(root: &Path) -> BTreeMap<String, String> {
    let Ok(Some(index)) = Index::read(root) else {
        return BTreeMap::new();
    };
    let cases = index.cases.into_iter();
    cases
        .filter_map(|case| Some((case.id, case.description?)))
        .collect()
}

/// Looks for the case with this id beside `folder`, and in the folders of the other families.
pub(super) fn find_nearby(folder: &Path, id: &str, limits: Limits) -> Option<CorpusEntry> {
    let real = resolve(folder);
    let family = real.parent()?;
    let in_other_families = children(root_of(&real)).map(|family| family.join(id));
    let candidates = [family.join(id)]
        .into_iter()
        .chain(in_other_families)
        .chain(children(family));
    candidates
        .filter(|candidate| has_entry(candidate, CASE_FILE))
        .map(|candidate| CorpusEntry::of_folder(&candidate, limits))
        .find(|entry| entry.id == id && entry.suite.is_some())
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}
