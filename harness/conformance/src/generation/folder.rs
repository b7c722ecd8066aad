//! Writes the folder of one new case.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use reshardcheck_case::CASE_FILE;
use reshardcheck_core::Error;
use reshardcheck_support::Scratch;
use reshardcheck_support::files::{TEMPORARY_PREFIX, folder_of, resolve};

#[derive(Debug, thiserror::Error)]
pub enum UnfitFolder {
    #[error("{} is in the way; the case needs a new or empty folder", .0.display())]
    InTheWay(PathBuf),
    #[error("{} is inside the checkpoint; choose another folder", .0.display())]
    InsideInput(PathBuf),
}

/// Checks that `folder` is absent or empty, and lies outside the `input` that the case is made from.
pub fn require_free_folder(folder: &Path, input: &Path) -> Result<(), UnfitFolder> {
    let real = resolve(folder);
    if real.starts_with(resolve(input)) {
        return Err(UnfitFolder::InsideInput(folder.to_owned()));
    }
    let is_empty = real
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_none());
    if real.symlink_metadata().is_ok() && !is_empty {
        return Err(UnfitFolder::InTheWay(folder.to_owned()));
    }
    Ok(())
}

/// Makes a case appear whole or not at all in `folder`, which is absent or empty.
pub fn publish_folder(
    folder: &Path,
    write: impl FnOnce(&Path) -> Result<(), Error>,
) -> Result<(), Error> {
    let real = resolve(folder);
    // A folder that is there already is filled, not replaced: it has its own mode, and a shell may be in it.
    let exists = real.is_dir();
    let parent = if exists { &real } else { folder_of(&real) };
    fs::create_dir_all(parent).map_err(Error::io("make the folder", parent))?;
    let scratch = Scratch::new_in(parent, TEMPORARY_PREFIX)?;
    write(scratch.path())?;
    let moved = scratch.publish(|staged| {
        if exists {
            move_files(staged, &real)
        } else {
            fs::rename(staged, &real)
        }
    });
    moved.map_err(Error::io("write", folder))
}

/// Moves a case's files. `case.json` goes last, since it is what makes a folder a case.
fn move_files(from: &Path, to: &Path) -> io::Result<()> {
    let mut names = Vec::new();
    for entry in from.read_dir()? {
        let name = entry?.file_name();
        if to.join(&name).symlink_metadata().is_ok() {
            return Err(io::ErrorKind::DirectoryNotEmpty.into());
        }
        names.push(name);
    }
    names.sort_by_key(|name| name == CASE_FILE);
    for name in names {
        fs::rename(from.join(&name), to.join(&name))?;
    }
    Ok(())
}
