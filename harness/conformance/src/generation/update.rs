//! Brings a folder up to date with the generator, and touches no file that the generator did not write.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use reshardcheck_case::to_canonical_json;
use reshardcheck_core::Error;
use reshardcheck_support::files::{TEMPORARY_PREFIX, folder_of, prepare_replacement};
use reshardcheck_support::{Scratch, remove_tree};

use super::corpus::{GeneratedCorpus, LARGEST_FILE, files_of};
use crate::index::{INDEX_FILE, Index, IndexedFile};

#[derive(Debug, thiserror::Error)]
enum UpdateError {
    #[error("{} is behind a symbolic link, which generate will not write through", .0.display())]
    BehindLink(PathBuf),
    #[error("{} has been edited since it was generated; --force replaces it", .0.display())]
    Edited(PathBuf),
    #[error("{} was not written by generate; move it, or choose another folder", .0.display())]
    Foreign(PathBuf),
}

/// Describes what is at a path now.
#[derive(Clone, Copy, PartialEq)]
enum ExistingEntry {
    Nothing,
    File(IndexedFile),
    /// The entry cannot be a generated file.
    Other,
}

/// The planned changes to a folder. Every path is checked before any is written, so an error leaves the folder as it
/// was.
pub struct Update<'a> {
    root: &'a Path,
    generated: &'a GeneratedCorpus,
    /// The files that will be written.
    pub stale: BTreeSet<PathBuf>,
    /// The files that will be removed.
    pub obsolete: Vec<PathBuf>,
    /// The files that are no longer generated, but stay because they have been edited.
    pub spared: Vec<PathBuf>,
}

struct Renaming {
    from: PathBuf,
    to: PathBuf,
}

impl<'a> Update<'a> {
    /// Plans the changes. With `replaces_edits`, generated files that have been edited are replaced too.
    pub fn plan(
        root: &'a Path,
        generated: &'a GeneratedCorpus,
        replaces_edits: bool,
    ) -> anyhow::Result<Self> {
        let mut earlier = Index::read(root)?
            .map(|index| listed(&index, root))
            .unwrap_or_default();
        let mut update = Self {
            root,
            generated,
            stale: BTreeSet::new(),
            obsolete: Vec::new(),
            spared: Vec::new(),
        };
        for (path, wanted) in listed(&generated.index, root) {
            match (existing_entry(&path)?, earlier.remove(&path)) {
                (ExistingEntry::File(now), _) if now == wanted => continue,
                _ if is_behind_link(&path, root) => {
                    return Err(UpdateError::BehindLink(path).into());
                }
                (ExistingEntry::Nothing, _) => {}
                (ExistingEntry::File(now), Some(written)) if now == written || replaces_edits => {}
                (ExistingEntry::File(_), Some(_)) => return Err(UpdateError::Edited(path).into()),
                _ => return Err(UpdateError::Foreign(path).into()),
            }
            update.stale.insert(path);
        }
        for (path, written) in earlier {
            match existing_entry(&path)? {
                ExistingEntry::Nothing => {}
                ExistingEntry::File(now) if now == written && !is_behind_link(&path, root) => {
                    update.obsolete.push(path)
                }
                _ => update.spared.push(path),
            }
        }
        Ok(update)
    }

    /// Makes the changes. A new case appears whole and the index comes last, so an interrupted run can be run again.
    pub fn apply(&self) -> Result<(), Error> {
        let failed = Error::io("write in", self.root);
        fs::create_dir_all(self.root).map_err(failed)?;
        for entry in self.root.read_dir().map_err(failed)?.flatten() {
            // Left by a run that was killed.
            if entry
                .file_name()
                .to_string_lossy()
                .starts_with(TEMPORARY_PREFIX)
            {
                remove_tree(&entry.path());
            }
        }
        let scratch = Scratch::new_in(self.root, TEMPORARY_PREFIX)?;
        let moves = self.stage_cases(scratch.path()).map_err(failed)?;
        let index = Renaming {
            from: scratch.path().join(INDEX_FILE),
            to: self.root.join(INDEX_FILE),
        };
        index
            .stage(&to_canonical_json(&self.generated.index))
            .map_err(failed)?;
        scratch.publish(|_| {
            moves.iter().try_for_each(Renaming::make)?;
            self.remove_obsolete()?;
            index.make()
        })
    }

    fn stage_cases(&self, scratch: &Path) -> io::Result<Vec<Renaming>> {
        let mut moves = Vec::new();
        for (case, recipe) in self
            .generated
            .index
            .cases
            .iter()
            .zip(&self.generated.recipes)
        {
            let folder = Renaming {
                from: scratch.join(&case.id),
                to: self.root.join(&case.path),
            };
            let is_stale = |name: &String| self.stale.contains(&folder.to.join(name));
            if !case.files.keys().any(is_stale) {
                continue;
            }
            fs::create_dir(&folder.from)?;
            let mut files = Vec::new();
            for (name, bytes) in files_of(recipe).iter().filter(|(name, _)| is_stale(name)) {
                let file = Renaming {
                    from: folder.from.join(name),
                    to: folder.to.join(name),
                };
                file.stage(bytes)?;
                files.push(file);
            }
            moves.extend(if folder.to.exists() {
                files
            } else {
                vec![folder]
            });
        }
        Ok(moves)
    }

    fn remove_obsolete(&self) -> Result<(), Error> {
        for path in &self.obsolete {
            fs::remove_file(path).map_err(Error::io("remove", path))?;
            // This fails, as it should, while the folder holds anything else.
            fs::remove_dir(folder_of(path)).ok();
        }
        Ok(())
    }
}

impl Renaming {
    fn stage(&self, bytes: &[u8]) -> io::Result<()> {
        fs::write(&self.from, bytes)?;
        prepare_replacement(&self.from, &self.to)
    }

    fn make(&self) -> Result<(), Error> {
        let failed = Error::io("write", &self.to);
        fs::create_dir_all(folder_of(&self.to)).map_err(failed)?;
        fs::rename(&self.from, &self.to).map_err(failed)
    }
}

fn listed(index: &Index, root: &Path) -> BTreeMap<PathBuf, IndexedFile> {
    let mut files = BTreeMap::new();
    for case in &index.cases {
        for (name, &file) in &case.files {
            files.insert(root.join(&case.path).join(name), file);
        }
    }
    files
}

fn existing_entry(path: &Path) -> Result<ExistingEntry, Error> {
    match path.symlink_metadata() {
        Err(_) => Ok(ExistingEntry::Nothing),
        Ok(entry) if !entry.is_file() || entry.len() > LARGEST_FILE => Ok(ExistingEntry::Other),
        Ok(_) => {
            let bytes = fs::read(path).map_err(Error::io("read", path))?;
            Ok(ExistingEntry::File(IndexedFile::of(&bytes)))
        }
    }
}

fn is_behind_link(path: &Path, root: &Path) -> bool {
    let folders = path.ancestors().skip(1);
    folders
        .take_while(|folder| *folder != root)
        .any(Path::is_symlink)
}
