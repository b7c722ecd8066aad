//! Finds what a path means: a job, a case, or the model part of a real checkpoint.

use std::fs;
use std::path::{Path, PathBuf};

use reshardcheck_case::{CASE_FILE, JOB_FILE};
use reshardcheck_core::Limits;
use reshardcheck_formats::{self as formats, Part};
use reshardcheck_support::files::{folder_of, read_text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::contents::UnreadPart;
use super::error::WeightsError;

pub(super) enum Location {
    Job(PathBuf),
    Case(PathBuf),
    Part {
        part: Box<Part>,
        unread: Vec<UnreadPart>,
    },
}

/// The fields by which a job's or a case's manifest differs from a user's own file of that name.
#[derive(Deserialize)]
struct ManifestMarks {
    fragments: Option<IgnoredAny>,
    manifest_digest: Option<IgnoredAny>,
    oracles: Option<IgnoredAny>,
}

impl Location {
    pub(super) fn of(path: &Path, limits: Limits) -> Result<Self, WeightsError> {
        let is_ours = |name: &str| match path.is_dir() {
            true => is_manifest(&path.join(name), limits).then(|| path.to_owned()),
            false => path.ends_with(name).then(|| folder_of(path).to_owned()),
        };
        if let Some(folder) = is_ours(JOB_FILE) {
            return Ok(Self::Job(folder));
        }
        if let Some(folder) = is_ours(CASE_FILE) {
            return Ok(Self::Case(folder));
        }
        let survey = formats::survey(path, limits).map_err(WeightsError::at(path))?;
        let part = survey.model().map_err(WeightsError::at(path))?;
        Ok(Self::Part {
            unread: survey
                .unread(part)
                .into_iter()
                .map(UnreadPart::of)
                .collect(),
            part: Box::new(part.clone()),
        })
    }

    /// The folders that belong to the checkpoint at `path`, the one nearest to its weights first.
    pub(super) fn own_folders(&self, path: &Path) -> Vec<PathBuf> {
        let Self::Part { part, .. } = self else {
            return Vec::new();
        };
        let as_folder = |path: &Path| {
            if path.is_dir() {
                path.to_owned()
            } else {
                folder_of(path).to_owned()
            }
        };
        let own = as_folder(&part.path);
        // Megatron Bridge and verl save the tokenizer in these subfolders.
        let mut folders = vec![own.clone(), own.join("tokenizer"), own.join("huggingface")];
        folders.extend(part.config.as_deref().map(as_folder));
        folders.push(as_folder(path));
        folders
    }

    pub(super) fn config_file(&self) -> Option<&Path> {
        match self {
            Self::Part { part, .. } => part.config.as_deref(),
            _ => None,
        }
    }
}

/// Whether the file is our manifest. Schedulers leave a `job.json` of their own beside the weights, and one of
/// ours that is too damaged to parse is known by the rank files beside it.
fn is_manifest(file: &Path, limits: Limits) -> bool {
    if file.symlink_metadata().is_err() {
        return false;
    }
    if has_rank_files(folder_of(file)) {
        return true;
    }
    let text = read_text(file, limits.manifest_bytes, "a manifest").unwrap_or_default();
    let marks = serde_json::from_str::<ManifestMarks>(&text)
        .ok()
        .filter(|_| text.trim_start().starts_with('{'));
    marks.is_some_and(|marks| {
        marks
            .fragments
            .or(marks.manifest_digest)
            .or(marks.oracles)
            .is_some()
    })
}

fn has_rank_files(folder: &Path) -> bool {
    let is_rank_file = |name: &str| {
        let number = name
            .strip_prefix("rank-")
            .and_then(|rest| rest.strip_suffix(".safetensors"));
        number.is_some_and(|number| number.len() == 5 && number.parse::<u64>().is_ok())
    };
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().to_str().is_some_and(is_rank_file))
}
