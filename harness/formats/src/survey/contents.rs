//! What a look into a file says that it holds.

use reshardcheck_core::Limits;

use super::kinds::kind_of_file;
use crate::folder::{Folder, NamedFile};
use crate::part::{PartKind, StoredFormat};
use crate::torch::{self, LOCAL_HEADER, StateEntry};
use crate::weights::WeightsFormat;

/// In a folder of more files, only those with a known extension are looked into.
const SNIFFED_FILES: usize = 1000;
/// A file of up to this size and no known name is read to see whether it has tensors at all.
const SETTINGS_BYTES: u64 = 1 << 20;

pub(super) fn stored_format(kind: Option<WeightsFormat>) -> StoredFormat {
    match kind {
        Some(WeightsFormat::TorchSave) => StoredFormat::TorchSave,
        Some(WeightsFormat::Gguf) => StoredFormat::Gguf,
        Some(WeightsFormat::Safetensors) | None => StoredFormat::Safetensors,
    }
}

/// By content, or else by a name that leaves no doubt, so that a damaged file is a finding.
pub(super) fn holds_weights(folder: &Folder, name: &str) -> bool {
    let file = folder.file(name);
    let has_extension = WeightsFormat::by_extension(name).is_some();
    let is_sniffed = has_extension || folder.files.len() <= SNIFFED_FILES;
    if is_sniffed && matches!(WeightsFormat::by_content(&file), Ok(Some(_))) {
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

pub(super) fn has_no_tensors(file: &NamedFile, limits: Limits) -> bool {
    file.len().is_ok_and(|len| len <= SETTINGS_BYTES)
        && torch::load_file(file, limits, torch::read_state)
            .is_ok_and(|loaded| loaded.found.iter().all(StateEntry::is_plain))
}
