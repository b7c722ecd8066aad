//! Where a model's `config.json` is.

use std::path::{Path, PathBuf};

use super::steps::StepName;
use crate::folder::NamedFile;
use crate::part_kind::is_model_folder;

/// Where a folder keeps the config of its models. The second is verl's place.
const CONFIG_FILES: [&str; 2] = ["config.json", "huggingface/config.json"];

pub(super) fn config_in(folder: &Path) -> Option<PathBuf> {
    CONFIG_FILES
        .iter()
        .map(|name| folder.join(name))
        .find(|path| path.is_file())
}

/// Whether a folder of this name uses the config of the folder above it, as a step and a stack's
/// model folder do.
pub(super) fn shares_config(name: &str) -> bool {
    StepName::parse(name).is_some()
        || is_model_folder(name)
        || matches!(name, "release" | "dist_ckpt")
}

pub(super) fn config_above(root: &Path) -> Option<PathBuf> {
    let shares = shares_config(&NamedFile::at(root).name);
    config_in(root.parent().filter(|_| shares)?)
}
