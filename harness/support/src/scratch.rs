//! Provides temporary folders that are removed on Ctrl-C as well as on drop.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::SystemError;

static EXISTING_FOLDERS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A temporary folder, which is removed when this value is dropped.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// Makes a folder with a random name in `parent`. Its path is absolute.
    pub fn new_in(parent: &Path, prefix: &str) -> Result<Self, SystemError> {
        let failed = SystemError::io("make a temporary folder in", parent);
        let mut live = EXISTING_FOLDERS.lock().unwrap();
        let parent = fs::canonicalize(parent).map_err(failed)?;
        let made = tempfile::Builder::new()
            .prefix(prefix)
            .disable_cleanup(true)
            .make_in(parent, |path| fs::create_dir(path));
        let path = made.map_err(failed)?.path().to_owned();
        live.insert(path.clone());
        Ok(Self(path))
    }

    /// Makes a folder that only this user can open, in `parent` or else in the system's temporary
    /// folder.
    pub fn private(parent: Option<&Path>) -> Result<Self, SystemError> {
        let scratch = Self::new_in(
            &parent.map_or_else(std::env::temp_dir, Path::to_owned),
            "reshardcheck-",
        )?;
        set_owner_only(&scratch.0).map_err(SystemError::io("protect", &scratch.0))?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Calls `moves` to move finished work out of the folder. An interrupt waits for it, so the
    /// move is never half done.
    pub fn publish<T>(self, moves: impl FnOnce(&Path) -> T) -> T {
        let _uninterrupted = EXISTING_FOLDERS.lock().unwrap();
        moves(&self.0)
    }

    /// Removes every scratch folder and exits. No other thread can make or publish one meanwhile.
    pub fn remove_all_and_exit(status: i32) -> ! {
        let live = EXISTING_FOLDERS.lock().unwrap();
        for path in live.iter() {
            // Removal is retried because other threads may still be writing into the folder.
            for _attempt in 0..20 {
                if remove_tree(path) {
                    break;
                }
            }
        }
        std::process::exit(status)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(&self.0);
        EXISTING_FOLDERS.lock().unwrap().remove(&self.0);
    }
}

/// Removes a folder that we made, even if a backend has taken away permissions inside it. Returns
/// whether the folder is gone.
pub fn remove_tree(path: &Path) -> bool {
    fn unlock(path: &Path, depth: usize) {
        if depth < 64
            && fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
            && set_owner_only(path).is_ok()
        {
            for entry in fs::read_dir(path).into_iter().flatten().flatten() {
                unlock(&entry.path(), depth + 1);
            }
        }
    }
    let remove = || fs::remove_dir_all(path).is_ok() || fs::symlink_metadata(path).is_err();
    remove() || {
        unlock(path, 0);
        remove()
    }
}

fn set_owner_only(folder: &Path) -> std::io::Result<()> {
    #[cfg(unix)]
    return fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
    #[cfg(not(unix))]
    return fs::metadata(folder).map(drop);
}
