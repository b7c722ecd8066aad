//! Which of a folder's files of weights belong together, and which set a loader would take.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::Limits;

use super::file::{FileEncoding, header_of};
use super::index::HubIndex;
use super::names::{FileFamily, NumberedName};
use super::regions::SHARDING_KEY;
use crate::folder::Folder;
use crate::format::LoaderOrder;

/// The stems and extensions that loaders look for, in their order of preference.
const LOADED_NAMES: &[(&str, &str)] = &[
    ("model", "safetensors"),
    ("diffusion_pytorch_model", "safetensors"),
    ("pytorch_model", "bin"),
    ("diffusion_pytorch_model", "bin"),
    ("adapter_model", "safetensors"),
    ("adapter_model", "bin"),
    ("consolidated", "safetensors"),
    ("pytorch_model_fsdp", "bin"),
];

#[derive(Clone, Debug)]
pub(super) struct WeightSet {
    pub(super) family: FileFamily,
    /// The files that are present.
    pub(super) files: Vec<String>,
    pub(super) index: Option<String>,
    /// Indexes beside the set that a loader would not use for it.
    pub(super) bypassed_indexes: Vec<String>,
}

impl WeightSet {
    fn new(family: FileFamily, files: Vec<String>, index: Option<String>) -> Self {
        Self {
            family,
            files,
            index,
            bypassed_indexes: Vec::new(),
        }
    }

    /// Makes the set of one whole file.
    pub(super) fn of_file(name: &str) -> Self {
        Self::new(FileFamily::of(name), vec![name.to_owned()], None)
    }

    /// Makes the set of the files that an index lists, and of the numbered ones that it ought to
    /// list.
    pub(super) fn of_index(folder: &Folder, name: &str, limits: Limits) -> Self {
        let family = FileFamily::of_index(name).unwrap_or_else(|| FileFamily::of(name));
        let is_member =
            |name: &&str| NumberedName::parse(name).is_some() && FileFamily::of(name) == family;
        let mut files: BTreeSet<String> = folder
            .names()
            .filter(is_member)
            .map(str::to_owned)
            .collect();
        // An index that cannot be read is reported when its set is.
        if let Ok(index) = HubIndex::read(folder, name, limits) {
            let present = index.files.into_iter().filter(|file| file.is_present());
            files.extend(present.map(|file| file.name));
        }
        Self::new(family, Vec::from_iter(files), Some(name.to_owned()))
    }

    pub(super) fn file_kind(&self, folder: &Folder) -> Option<FileEncoding> {
        FileEncoding::of(&folder.file(self.files.first()?)).ok()?
    }

    /// Returns the name of the set's index, or of its one file, or the name that its files share.
    pub(super) fn name(&self) -> &str {
        match (&self.index, self.files.as_slice()) {
            (Some(name), _) | (None, [name]) => name,
            _ => &self.family.stem,
        }
    }

    pub(super) fn stem(&self) -> &str {
        &self.family.stem
    }

    pub(super) fn loader_order(&self) -> Option<LoaderOrder> {
        let base = self.family.stem.split('.').next().unwrap_or_default();
        let known = (base, self.family.extension.as_str());
        Some(LoaderOrder {
            is_variant: base != self.family.stem,
            name: LOADED_NAMES.iter().position(|&name| name == known)?,
            is_split: self.index.is_some()
                || self
                    .files
                    .iter()
                    .any(|it| NumberedName::parse(it).is_some()),
        })
    }
}

/// Groups files of weights by the indexes that list them, and else by their names.
pub(super) fn find_sets(
    folder: &Folder,
    indexes: &[&str],
    weights: &[&str],
    limits: Limits,
) -> Vec<WeightSet> {
    let mut numbered: BTreeMap<FileFamily, BTreeSet<String>> = BTreeMap::new();
    let mut sets = Vec::new();
    for &name in weights {
        let family = FileFamily::of(name);
        if NumberedName::parse(name).is_some() {
            numbered.entry(family).or_default().insert(name.to_owned());
        } else {
            sets.push(WeightSet::new(family, vec![name.to_owned()], None));
        }
    }
    let mut indexed = Vec::new();
    for &name in indexes {
        let mut set = WeightSet::of_index(folder, name, limits);
        if let Some(whole) = sets.iter_mut().find(|whole| whole.family == set.family) {
            whole.bypassed_indexes.push(name.to_owned());
            set.files.retain(|file| *file != whole.files[0]);
        }
        indexed.push(set);
    }
    let unindexed = numbered.into_iter();
    sets.extend(
        unindexed.map(|(family, files)| WeightSet::new(family, Vec::from_iter(files), None)),
    );
    let listed: BTreeSet<&String> = indexed.iter().flat_map(|set| &set.files).collect();
    sets.retain(|set| !set.files.iter().any(|name| listed.contains(name)));
    let (bare, filled): (Vec<_>, Vec<_>) =
        indexed.into_iter().partition(|set| set.files.is_empty());
    sets.extend(filled);
    add_bare_indexes(&mut sets, bare);
    sets
}

/// Adds the indexes that have none of their files. Downloads often take every JSON file but only
/// one kind of weights, so such an index stands for lost weights only if a loader knows no others.
fn add_bare_indexes(sets: &mut Vec<WeightSet>, bare: Vec<WeightSet>) {
    let known = sets.iter_mut().filter(|set| set.loader_order().is_some());
    let Some(loaded) = known.min_by_key(|set| set.loader_order()) else {
        let is_new = |index: &WeightSet| sets.iter().all(|set| set.family != index.family);
        let lost: Vec<WeightSet> = bare.into_iter().filter(is_new).collect();
        return sets.extend(lost);
    };
    for set in bare {
        let is_default_of_variant = loaded.family.extension == set.family.extension
            && loaded
                .family
                .stem
                .starts_with(&format!("{}.", set.family.stem));
        if is_default_of_variant {
            loaded.bypassed_indexes.extend(set.index);
        }
    }
}

/// Joins sets of unknown names into one model if no tensor repeats, because servers load every
/// safetensors file of a folder.
pub(super) fn join_unnamed_sets(folder: &Folder, sets: &[WeightSet]) -> Option<WeightSet> {
    if sets.len() < 2
        || sets
            .iter()
            .any(|set| set.index.is_some() || set.loader_order().is_some())
    {
        return None;
    }
    let files: Vec<String> = sets.iter().flat_map(|set| set.files.clone()).collect();
    let mut seen = BTreeSet::new();
    for name in &files {
        let header = match header_of(&folder.file(name)) {
            Ok(header) => header,
            // Damage is reported when the set is read.
            Err(_) if name.ends_with(".safetensors") => continue,
            Err(_) => return None,
        };
        // Regions that DCP placed share their tensor's name.
        let is_placed = header.metadata.contains_key(SHARDING_KEY);
        if !is_placed && !header.entries.into_keys().all(|name| seen.insert(name)) {
            return None;
        }
    }
    let family = FileFamily {
        stem: "safetensors".to_owned(),
        extension: String::new(),
    };
    Some(WeightSet::new(family, files, None))
}
