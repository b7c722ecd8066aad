//! The parts that lie directly in one folder. Each format claims its files in turn.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::{Detail, Limits};

use super::contents::{has_no_tensors, holds_weights, stored_format};
use super::kinds::kind_of_file;
use crate::folder::{Folder, NamedFile};
use crate::part::{PartKind, PartLayout, StoredFormat};
use crate::per_rank::{PerRankFiles, RankPattern};
use crate::vllm::VllmName;
use crate::weights::{self, LoaderOrder, WeightSet, WeightsFormat};
use crate::{dcp, megatron, meta, zero};

const ORBAX_FILES: [&str; 3] = ["_METADATA", "_CHECKPOINT_METADATA", "manifest.ocdbt"];

pub(super) struct PartClaim {
    /// Relative to the folder. Empty if the part is the folder itself.
    pub(super) name: String,
    pub(super) kind: PartKind,
    pub(super) format: StoredFormat,
    pub(super) files: Vec<String>,
    pub(super) layout: PartLayout,
    /// `None` if no loader knows the part by its name.
    pub(super) precedence: Option<Precedence>,
}

/// The least is taken for the model.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    Dcp,
    /// A trainer's exported weights are what loaders take, and outlive its other files.
    Exported(LoaderOrder),
    Training,
    NamedModel,
}

pub(super) struct FolderClaims<'a> {
    folder: &'a Folder,
    /// The kind of the parts whose names say nothing.
    inherited: PartKind,
    pub(super) parts: Vec<PartClaim>,
    pub(super) files_left: BTreeSet<&'a str>,
    pub(super) folders_left: BTreeSet<&'a str>,
}

impl<'a> FolderClaims<'a> {
    pub(super) fn of(folder: &'a Folder, inherited: PartKind, limits: Limits) -> Self {
        let mut claims = Self {
            folder,
            inherited,
            parts: Vec::new(),
            files_left: folder.names().collect(),
            folders_left: folder.folders.iter().map(String::as_str).collect(),
        };
        claims.orbax();
        claims.dcp(limits);
        claims.deepspeed();
        claims.megatron();
        claims.meta_and_vllm();
        claims.per_rank();
        claims.weights(limits);
        claims
    }

    fn take_files(&mut self, is_claimed: impl Fn(&str) -> bool) -> Vec<String> {
        let taken: Vec<&str> = self
            .files_left
            .iter()
            .copied()
            .filter(|name| is_claimed(name))
            .collect();
        self.files_left.retain(|name| !is_claimed(name));
        taken.into_iter().map(str::to_owned).collect()
    }

    /// A model that training wrote, under a name that its stack knows.
    fn add(
        &mut self,
        name: &str,
        format: StoredFormat,
        files: Vec<String>,
        layout: PartLayout,
    ) -> &mut PartClaim {
        self.parts.push(PartClaim {
            name: name.to_owned(),
            kind: PartKind::Model,
            format,
            files,
            layout,
            precedence: Some(Precedence::Training),
        });
        self.parts.last_mut().expect("it was just added")
    }

    fn orbax(&mut self) {
        let Some(sign) = ORBAX_FILES.into_iter().find(|name| self.folder.has(name)) else {
            return;
        };
        let why = Detail::FormatUnsupported.because("Orbax checkpoints are not supported");
        let layout = PartLayout::Declined(self.folder.file(sign).blame(why));
        let files = self.take_files(|name| WeightsFormat::by_extension(name).is_none());
        self.folders_left.clear();
        self.add("", StoredFormat::Orbax, files, layout);
    }

    fn dcp(&mut self, limits: Limits) {
        let mut files = self.take_files(dcp::is_dcp_file);
        if files.is_empty() {
            return;
        }
        let companions = megatron::companion_files(self.folder, limits);
        files.extend(self.take_files(|name| companions.contains(&name)));
        let kind = self.inherited;
        let part = self.add("", StoredFormat::Dcp, files, PartLayout::Dcp);
        part.kind = kind;
        part.precedence = Some(Precedence::Dcp);
    }

    fn deepspeed(&mut self) {
        let parameters = self.folder.path.join(zero::PARAMETERS_FOLDER);
        let has_states = self.folder.names().any(zero::is_state_file);
        let is_universal =
            parameters.join("optimizer_state.pt").exists() || has_states && parameters.is_dir();
        if !has_states && !is_universal {
            return;
        }
        let files = self.take_files(zero::is_named_like_states);
        if is_universal {
            self.folders_left.remove(zero::PARAMETERS_FOLDER);
            self.add("", StoredFormat::Universal, files, PartLayout::Universal);
        } else {
            self.folders_left.remove("offloaded_tensors");
            self.add("", StoredFormat::Zero, files, PartLayout::Zero);
        }
    }

    fn megatron(&mut self) {
        let names = self
            .folders_left
            .iter()
            .filter(|name| megatron::is_rank_folder(name));
        let names: Vec<String> = names.map(|&name| name.to_owned()).collect();
        if names.is_empty() {
            return;
        }
        self.folders_left
            .retain(|name| !megatron::is_rank_folder(name));
        let folder = self.folder;
        let models = names
            .iter()
            .map(|name| megatron::model_file_in(folder, name));
        let models = present(models);
        self.add(
            "",
            StoredFormat::Megatron,
            models,
            PartLayout::Megatron(names.clone()),
        );
        for name in megatron::other_files_in(folder, &names) {
            let files = names
                .iter()
                .map(|rank| folder.file(&format!("{rank}/{name}")));
            let set = PerRankFiles {
                files: (0..).zip(files.clone()).collect(),
                pattern: None,
            };
            let stem = name.trim_end_matches(".pt");
            let part = self.add(
                stem,
                StoredFormat::PerRank,
                present(files),
                PartLayout::PerRank(set),
            );
            part.kind = kind_of_file(stem)
                .filter(|&kind| kind == PartKind::Optimizer)
                .unwrap_or(PartKind::TrainerState);
        }
    }

    fn meta_and_vllm(&mut self) {
        let mut files = self.take_files(|name| meta::rank_of(name).is_some());
        if !files.is_empty() {
            files.extend(
                self.take_files(|name| [meta::PARAMS_FILE, meta::CHECKLIST_FILE].contains(&name)),
            );
            self.add("consolidated", StoredFormat::Meta, files, PartLayout::Meta);
        }
        let files = self.take_files(|name| VllmName::parse(name).is_some());
        if !files.is_empty() {
            self.add("model-rank", StoredFormat::Vllm, files, PartLayout::Vllm);
        }
    }

    fn per_rank(&mut self) {
        let mut sets: BTreeMap<RankPattern, BTreeMap<u64, NamedFile>> = BTreeMap::new();
        for name in self.take_files(|name| RankPattern::parse(name).is_some()) {
            if let Some((pattern, rank)) = RankPattern::parse(&name) {
                sets.entry(pattern)
                    .or_default()
                    .insert(rank, self.folder.file(&name));
            }
        }
        for (pattern, files) in sets {
            let name = pattern.stem().to_owned();
            let named_kind = kind_of_file(&name);
            let kind = named_kind.unwrap_or(self.inherited);
            let names = files.values().map(|file| file.name.clone()).collect();
            let layout = PartLayout::PerRank(PerRankFiles {
                files,
                pattern: Some(pattern),
            });
            let part = self.add(&name, StoredFormat::PerRank, names, layout);
            part.kind = kind;
            part.precedence = named_kind.map(|_| Precedence::Training);
        }
    }

    fn weights(&mut self, limits: Limits) {
        let folder = self.folder;
        let mut indexes = Vec::new();
        let mut files = Vec::new();
        for &name in self.files_left.iter().filter(|name| !name.starts_with('.')) {
            if name.contains("index") && weights::is_index(folder, name, limits) {
                indexes.push(name);
            } else if holds_weights(folder, name) {
                files.push(name);
            }
        }
        let mut models = Vec::new();
        for set in weights::find_sets(folder, &indexes, &files, limits) {
            match self.kind_of_set(&set, limits) {
                PartKind::Model => models.push(set),
                kind => self.add_set(set, kind),
            }
        }
        if let Some(joined) = weights::join_unnamed_sets(folder, &models) {
            models = vec![joined];
        }
        for set in models {
            self.add_set(set, PartKind::Model);
        }
    }

    fn kind_of_set(&self, set: &WeightSet, limits: Limits) -> PartKind {
        if let Some(kind) = kind_of_file(set.stem()) {
            return kind;
        }
        let is_verls_data_loader = set.stem() == "data" && self.folder.folders.contains("actor");
        let is_settings = match set.files.as_slice() {
            [name] => has_no_tensors(&self.folder.file(name), limits),
            _ => false,
        };
        if is_settings || is_verls_data_loader {
            return PartKind::TrainerState;
        }
        self.inherited
    }

    fn add_set(&mut self, set: WeightSet, kind: PartKind) {
        let files: Vec<String> = set.index.iter().chain(&set.files).cloned().collect();
        for name in &files {
            self.files_left.remove(name.as_str());
            // An index may list files in subfolders.
            self.folders_left
                .remove(name.split('/').next().unwrap_or_default());
        }
        let format = stored_format(set.file_kind(self.folder));
        let named_model = (set.stem() == "model" && format != StoredFormat::Gguf)
            .then_some(Precedence::NamedModel);
        let precedence = set.loader_order().map(Precedence::Exported).or(named_model);
        let name = set.name().to_owned();
        let part = self.add(&name, format, files, PartLayout::Weights(set));
        part.kind = kind;
        part.precedence = precedence;
    }
}

fn present(files: impl Iterator<Item = NamedFile>) -> Vec<String> {
    files
        .filter(|file| file.path.symlink_metadata().is_ok())
        .map(|file| file.name)
        .collect()
}
