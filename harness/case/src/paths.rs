//! Paths that users give for a case or a job.

use std::path::Path;

use reshardcheck_support::files::folder_of;

use crate::{CASE_FILE, JOB_FILE};

/// Whether the folder has an entry of that name, of any kind.
pub fn has_entry(folder: &Path, name: &str) -> bool {
    folder.join(name).symlink_metadata().is_ok()
}

/// The folder that is meant by a path to a `case.json` or `job.json`, or to their folder.
pub fn manifest_folder(path: &Path) -> &Path {
    if !path.is_dir() && (path.ends_with(CASE_FILE) || path.ends_with(JOB_FILE)) {
        folder_of(path)
    } else {
        path
    }
}
