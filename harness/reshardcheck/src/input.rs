//! Opens whatever path a user gives as a source: a job, a case or a real checkpoint.

use std::path::Path;

use reshardcheck_engine::Source;
use reshardcheck_format::{CASE_FILE, Error, JOB_FILE, Limits};
use reshardcheck_support::files::folder_of;

pub(crate) struct Input {
    pub(crate) source: Source<'static>,
    pub(crate) format: &'static str,
    /// Entries that are not tensors.
    pub(crate) skipped: Vec<String>,
    /// Where the format cannot show that it is complete.
    pub(crate) caveats: Vec<String>,
}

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

impl Input {
    pub(crate) fn open(path: &Path, limits: Limits) -> Result<Self, Error> {
        path.symlink_metadata().map_err(Error::io("read", path))?;
        let folder = manifest_folder(path);
        let ours = |source, format| Self {
            source,
            format,
            skipped: Vec::new(),
            caveats: Vec::new(),
        };
        if has(folder, JOB_FILE) {
            return Ok(ours(Source::open_job(folder, limits)?, "reshardcheck job"));
        }
        if has(folder, CASE_FILE) {
            return Ok(ours(
                Source::open_case(folder, limits)?,
                "reshardcheck case",
            ));
        }
        let real = reshardcheck_native::open(path, limits)?;
        let source = Source::of_checkpoint(path, real.checkpoint, limits)?;
        Ok(Self {
            source,
            format: real.format,
            skipped: real.skipped,
            caveats: real.caveats,
        })
    }
}
