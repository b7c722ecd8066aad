//! Interprets the paths that users give for a case or a job.

use std::path::Path;

use reshardcheck_support::files::folder_of;

use crate::{CASE_FILE, JOB_FILE};

/// Returns whether `folder` has an entry of any kind called `name`.
pub fn has_entry(folder: &Path, name: &str) -> bool {
    folder.join(name).symlink_metadata().is_ok()
}

/// Returns the folder of a case or a job, given that folder or its `case.json` or `job.json`.
pub fn manifest_folder(path: &Path) -> &Path {
    if !path.is_dir() && (path.ends_with(CASE_FILE) || path.ends_with(JOB_FILE)) {
        folder_of(path)
    } else {
        path
    }
}
