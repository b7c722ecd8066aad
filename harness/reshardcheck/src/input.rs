//! Paths that users give for a case or a job.

use std::path::Path;

use reshardcheck_format::{CASE_FILE, JOB_FILE};
use reshardcheck_support::files::folder_of;

/// Whether the folder has an entry of that name, of any kind.
pub(crate) fn has(folder: &Path, name: &str) -> bool {
    folder.join(name).symlink_metadata().is_ok()
}

/// The folder that is meant by a path to a `case.json` or `job.json`, or to their folder.
pub(crate) fn manifest_folder(path: &Path) -> &Path {
    if !path.is_dir() && (path.ends_with(CASE_FILE) || path.ends_with(JOB_FILE)) {
        folder_of(path)
    } else {
        path
    }
}
