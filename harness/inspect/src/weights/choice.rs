//! Which tensors to read, and under which names.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use globset::GlobSet;
use reshardcheck_compare::Rename;
use reshardcheck_core::{Checkpoint, Checksum, Limits};
use reshardcheck_formats::model_view::QuantisedWeight;
use reshardcheck_models::Convention;

use super::error::WeightsError;
use crate::describing::Describer;

/// How to read a checkpoint. Names are changed first, then read as a model's, and then selected.
#[derive(Clone, Default)]
pub struct Reading {
    pub limits: Limits,
    /// Whether to add the optimizer's moments.
    pub optimizer: bool,
    pub names: NameChoice,
    /// The config to use in place of the checkpoint's own.
    pub config: Option<PathBuf>,
    pub model: Option<AsModel>,
    /// The source of the model's description, under `--model`.
    pub describer: Describer,
}

#[derive(Clone, Default)]
pub struct AsModel {
    pub convention: Option<Convention>,
}

#[derive(Clone, Default)]
pub struct NameChoice {
    pub strip_prefixes: Vec<String>,
    pub renames: Vec<Rename>,
    /// The names to keep. An empty set keeps all.
    pub filter: GlobSet,
    pub exclude: GlobSet,
}

impl NameChoice {
    pub(super) fn changes_nothing(&self) -> bool {
        self.strip_prefixes.is_empty()
            && self.renames.is_empty()
            && self.filter.is_empty()
            && self.exclude.is_empty()
    }

    pub(super) fn renamed(&self, mut name: &str) -> String {
        for prefix in &self.strip_prefixes {
            name = name.strip_prefix(prefix).unwrap_or(name);
        }
        Rename::apply_all(&self.renames, name)
    }

    pub(super) fn selects(&self, name: &str) -> bool {
        (self.filter.is_empty() || self.filter.is_match(name)) && !self.exclude.is_match(name)
    }

    /// The new name of an entry that is selected.
    pub(super) fn chosen(&self, name: &str) -> Option<String> {
        Some(self.renamed(name)).filter(|name| self.selects(name))
    }

    pub(super) fn choose_among<T>(&self, entries: BTreeMap<String, T>) -> BTreeMap<String, T> {
        let entries = entries.into_iter();
        entries
            .filter_map(|(name, entry)| Some((self.chosen(&name)?, entry)))
            .collect()
    }

    /// Fails if two of `names` that are selected would become one.
    pub(super) fn check_distinct<'n>(
        &self,
        path: &Path,
        names: impl Iterator<Item = &'n String>,
    ) -> Result<(), WeightsError> {
        let mut earlier = HashMap::new();
        for name in names {
            if let Some(first) = self
                .chosen(name)
                .and_then(|new| earlier.insert(new, name))
                .filter(|first| *first != name)
            {
                return Err(WeightsError::SameName {
                    path: path.to_owned(),
                    first: first.clone(),
                    second: name.clone(),
                });
            }
        }
        Ok(())
    }

    pub(super) fn rename_tensors(
        &self,
        path: &Path,
        checkpoint: &mut Checkpoint,
    ) -> Result<(), WeightsError> {
        self.check_distinct(path, checkpoint.tensors.iter().map(|tensor| &tensor.name))?;
        for tensor in &mut checkpoint.tensors {
            tensor.name = self.renamed(&tensor.name);
        }
        Ok(())
    }

    /// Drops the tensors that are not selected, with all that could fail on their account. The codes and
    /// the scales of a weight in `quantised` are selected by that weight's name too.
    pub(super) fn select_tensors(
        &self,
        checkpoint: &mut Checkpoint,
        quantised: &[QuantisedWeight],
    ) {
        let mut weight_of: HashMap<&str, &str> = HashMap::new();
        for weight in quantised {
            let stored = weight.scales.iter().chain([&weight.codes]);
            weight_of.extend(stored.map(|name| (&**name, &*weight.name)));
        }
        let selects = |name: &str| {
            let names = [name, weight_of.get(name).unwrap_or(&name)];
            names.iter().any(|name| self.selects(name))
                && !names.iter().any(|name| self.exclude.is_match(name))
        };
        let mut kept = 0..;
        let new_index = |name: &str| selects(name).then(|| kept.next()).flatten();
        let new_indices: Vec<Option<usize>> = checkpoint
            .tensors
            .iter()
            .map(|tensor| &*tensor.name)
            .map(new_index)
            .collect();
        if new_indices.iter().all(Option::is_some) {
            return;
        }
        drop_unneeded_checksums(checkpoint, &new_indices);
        checkpoint.tensors.retain(|tensor| selects(&tensor.name));
        checkpoint.chunks.retain_mut(|chunk| {
            new_indices[chunk.tensor]
                .map(|index| chunk.tensor = index)
                .is_some()
        });
        untie_lone_tensors(checkpoint);
    }
}

/// Keeps a checksum unless all the chunks that start in its bytes are dropped.
fn drop_unneeded_checksums(checkpoint: &mut Checkpoint, new_indices: &[Option<usize>]) {
    let mut is_kept_at = BTreeMap::new();
    for chunk in &checkpoint.chunks {
        *is_kept_at.entry((chunk.file, chunk.start)).or_default() |=
            new_indices[chunk.tensor].is_some();
    }
    let is_needed = |sum: &Checksum| {
        let inside = is_kept_at.range((sum.file, sum.start)..(sum.file, sum.start + sum.len));
        inside
            .map(|(_, &is_kept)| is_kept)
            .reduce(|a: bool, b| a || b)
            .unwrap_or(true)
    };
    checkpoint.checksums.retain(is_needed);
}

fn untie_lone_tensors(checkpoint: &mut Checkpoint) {
    let mut members: HashMap<String, usize> = HashMap::new();
    for group in checkpoint
        .tensors
        .iter()
        .filter_map(|tensor| tensor.tie_group.clone())
    {
        *members.entry(group).or_default() += 1;
    }
    for tensor in &mut checkpoint.tensors {
        tensor.tie_group.take_if(|group| members[group] < 2);
    }
}
