//! Megatron's own files: a folder for each rank, and what it keeps in and beside a DCP.

mod args;
mod common;
mod folders;
mod integrity;
mod reader;
mod run_config;

pub(crate) use args::args_of;
pub(crate) use common::{ARGS_ENTRY, COMMON_ENTRY, DcpCompanions, MegatronDcp, companion_files};
pub(crate) use folders::is_rank_folder;
use folders::{model_file_in, other_files_in};
use reshardcheck_support::files::folder_of;

use super::joined::open_joined;
use super::per_rank::PerRankFiles;
use crate::error::OpenError;
use crate::folder::{Folder, NamedFile};
use crate::format::{Detected, FileRole, Format, PartInput, Unclaimed};
use crate::opened::{Opened, ReadOptions};
use crate::part_kind::{DATA_LOADER_STEM, PartKind, kind_of_file};

/// The format `torch`, in which each rank saves into a folder of its own.
#[derive(Debug)]
pub(super) struct MegatronRanks {
    /// The names of the ranks' folders, in order.
    folders: Vec<String>,
}

impl Format for MegatronRanks {
    fn name(&self) -> &'static str {
        "Megatron rank files"
    }

    fn detect(unclaimed: &mut Unclaimed) -> Vec<Detected> {
        let step = unclaimed.folder;
        let folders = unclaimed.take_folders(is_rank_folder);
        if folders.is_empty() {
            return Vec::new();
        }
        let others = other_files_in(step, &folders);
        let mut parts: Vec<_> = others
            .iter()
            .map(|name| other_part(step, &folders, name))
            .collect();
        let models = folders.iter().map(|name| model_file_in(step, name));
        let models: Vec<_> = models
            .filter(NamedFile::is_present)
            .map(|file| file.name)
            .collect();
        // A data loader's state has steps and rank folders of its own, which hold no model.
        let holds_only_loaders = models.is_empty()
            && !others.is_empty()
            && others.iter().all(|name| name.starts_with(DATA_LOADER_STEM));
        if !holds_only_loaders {
            parts.insert(0, Detected::model("", models, Self { folders }));
        }
        parts
    }

    fn role_of(file: &NamedFile) -> Option<FileRole> {
        let folder = folder_of(&file.path).canonicalize().ok()?;
        is_rank_folder(&NamedFile::at(&folder).name).then_some(FileRole::OneOfSet)
    }

    fn open(&self, part: &PartInput, options: &ReadOptions) -> Result<Opened, OpenError> {
        open_joined(self.name(), part, options, |builder| {
            reader::read(part.folder, &self.folders, builder)
        })
    }
}

/// The part that the files of one name in the ranks' folders make, such as `distrib_optim.pt`.
fn other_part(step: &Folder, folders: &[String], name: &str) -> Detected {
    let mut files: Vec<_> = folders
        .iter()
        .map(|rank| step.file(&format!("{rank}/{name}")))
        .collect();
    // Only the first model-parallel rank saves a data loader.
    if name.starts_with(DATA_LOADER_STEM) {
        files.retain(NamedFile::is_present);
    }
    let present = files.iter().filter(|file| file.is_present());
    let present = present.map(|file| file.name.clone()).collect();
    let stem = name.trim_end_matches(".pt");
    let kind = match kind_of_file(stem) {
        Some(PartKind::Optimizer) => PartKind::Optimizer,
        _ => PartKind::TrainerState,
    };
    Detected {
        kind,
        ..Detected::model(stem, present, PerRankFiles::in_order(files))
    }
}
