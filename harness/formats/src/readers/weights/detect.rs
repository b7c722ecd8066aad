//! Finds the files of weights that no other format took, and groups them into parts.

use reshardcheck_core::{Error, Limits};
use reshardcheck_support::files::folder_of;

use super::file::FileEncoding;
use super::from_pretrained::{files_beside_shards, set_named_by_config};
use super::index::is_index;
use super::names::is_numbered;
use super::reader::{read, read_alone};
use super::sets::{WeightSet, find_sets, join_unnamed_sets};
use crate::error::OpenError;
use crate::folder::{Folder, NamedFile};
use crate::format::{Detected, FileRole, Format, PartInput, Precedence, Unclaimed};
use crate::opened::{Opened, ReadOptions};
use crate::part_kind::{PartKind, kind_of_file};
use crate::torch::{self, LOCAL_HEADER, StateEntry};

/// A file of up to this size and of no known name is read to see whether it has tensors at all.
const SETTINGS_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct WeightFiles {
    encoding: FileEncoding,
    selection: Selection,
}

#[derive(Debug)]
enum Selection {
    /// A file that the user named, which is read as it is.
    Alone(NamedFile),
    Set(WeightSet),
}

impl Format for WeightFiles {
    fn name(&self) -> &'static str {
        self.encoding.into()
    }

    fn detect(unclaimed: &mut Unclaimed) -> Vec<Detected> {
        let folder = unclaimed.folder;
        let is_whole_folder = unclaimed.files.len() == folder.files.len();
        let mut parts = Vec::new();
        match set_named_by_config(unclaimed) {
            Ok(Some(set)) => parts.push(Detected {
                precedence: Some(Precedence::NamedByConfig),
                ..take_set(set, PartKind::Model, unclaimed)
            }),
            // Beside another format's files, the config is only a copy of the original model's.
            Err(fault) if is_whole_folder => unclaimed.faults.push(fault),
            Ok(None) | Err(_) => {}
        }
        unclaimed.faults.extend(files_beside_shards(folder));
        let mut models = Vec::new();
        for set in unclaimed_sets(unclaimed) {
            match kind_of_set(&set, unclaimed) {
                PartKind::Model => models.push(set),
                kind => parts.push(take_set(set, kind, unclaimed)),
            }
        }
        if let Some(joined) = join_unnamed_sets(folder, &models) {
            models = vec![joined];
        }
        for set in models {
            parts.push(take_set(set, PartKind::Model, unclaimed));
        }
        parts
    }

    fn role_of(file: &NamedFile) -> Option<FileRole> {
        is_numbered(&file.name).then_some(FileRole::OneOfSet)
    }

    fn detect_file(file: &NamedFile, limits: Limits) -> Result<Option<Detected>, Error> {
        let root = folder_of(&file.path);
        let name = file.name.as_str();
        if is_index(&Folder::unlisted(root), name, limits) {
            let folder = Folder::list(root)?;
            return Ok(Some(part_of(
                WeightSet::of_index(&folder, name, limits),
                &folder,
            )));
        }
        let Some(encoding) = FileEncoding::of(file)? else {
            return Ok(None);
        };
        let selection = Selection::Alone(file.clone());
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        Ok(Some(Detected {
            kind: kind_of_file(stem).unwrap_or(PartKind::Model),
            ..Detected::model(
                name,
                vec![name.to_owned()],
                Self {
                    encoding,
                    selection,
                },
            )
        }))
    }

    fn open(&self, part: &PartInput, options: &ReadOptions) -> Result<Opened, OpenError> {
        match &self.selection {
            Selection::Alone(file) => read_alone(file, options.limits),
            Selection::Set(set) => read(part.folder, set, options.limits),
        }
    }

    fn is_weight_files(&self) -> bool {
        true
    }
}

fn unclaimed_sets(unclaimed: &Unclaimed) -> Vec<WeightSet> {
    let Unclaimed { folder, limits, .. } = *unclaimed;
    let mut indexes = Vec::new();
    let mut files = Vec::new();
    for &name in unclaimed.files.iter().filter(|name| !name.starts_with('.')) {
        if name.contains("index") && is_index(folder, name, limits) {
            indexes.push(name);
        } else if holds_weights(folder, name) {
            files.push(name);
        }
    }
    find_sets(folder, &indexes, &files, limits)
}

fn take_set(set: WeightSet, kind: PartKind, unclaimed: &mut Unclaimed) -> Detected {
    let part = part_of(set, unclaimed.folder);
    for name in &part.files {
        unclaimed.files.remove(name.as_str());
        // An index may list files in subfolders.
        unclaimed
            .folders
            .remove(name.split('/').next().unwrap_or_default());
    }
    Detected { kind, ..part }
}

fn part_of(set: WeightSet, folder: &Folder) -> Detected {
    let files = set.index.iter().chain(&set.files).cloned().collect();
    let precedence = match set.loader_order() {
        Some(order) => Some(Precedence::Exported(order)),
        None if set.stem() == "model" => Some(Precedence::NamedModel),
        None => None,
    };
    let name = set.name().to_owned();
    let format = WeightFiles {
        encoding: set.file_kind(folder).unwrap_or(FileEncoding::Safetensors),
        selection: Selection::Set(set),
    };
    Detected {
        precedence,
        ..Detected::model(&name, files, format)
    }
}

fn kind_of_set(set: &WeightSet, unclaimed: &Unclaimed) -> PartKind {
    if let Some(kind) = kind_of_file(set.stem()) {
        return kind;
    }
    let folder = unclaimed.folder;
    let is_verls_data_loader = set.stem() == "data" && folder.folders.contains("actor");
    let is_settings = match set.files.as_slice() {
        [name] => has_no_tensors(&folder.file(name), unclaimed.limits),
        _ => false,
    };
    if is_settings || is_verls_data_loader {
        return PartKind::TrainerState;
    }
    unclaimed.default_kind
}

/// Tells a file of weights by its content, or else by a name that leaves no doubt, so that a damaged
/// file is a finding.
fn holds_weights(folder: &Folder, name: &str) -> bool {
    let file = folder.file(name);
    let has_extension = FileEncoding::by_extension(name).is_some();
    let is_opened = has_extension || folder.is_small();
    if is_opened && matches!(FileEncoding::by_content(&file), Ok(Some(_))) {
        return true;
    }
    // Data sets and other frameworks use these two extensions as well.
    let Some(stem) = name.strip_suffix(".bin").or(name.strip_suffix(".ckpt")) else {
        return has_extension;
    };
    let is_torchs = ["pytorch_model", "diffusion_pytorch_model", "adapter_model"]
        .iter()
        .any(|it| stem.starts_with(it));
    is_torchs
        || kind_of_file(stem).is_some_and(|kind| kind != PartKind::Model)
        || file.head(4).is_ok_and(|head| head == LOCAL_HEADER)
}

fn has_no_tensors(file: &NamedFile, limits: Limits) -> bool {
    file.len().is_ok_and(|len| len <= SETTINGS_BYTES)
        && torch::load_file(file, limits, torch::read_state)
            .is_ok_and(|loaded| loaded.found.iter().all(StateEntry::is_plain))
}
