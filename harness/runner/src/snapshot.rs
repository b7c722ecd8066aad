//! Notices when a backend changes its source folder.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use reshardcheck_support::SystemError;
use reshardcheck_support::files::open_regular;
use walkdir::{DirEntry, WalkDir};

const BUFFER_BYTES: u64 = 128 << 10;

/// The content of a folder and of each entry below it. Times are not used, since a write through a memory map may not
/// change them.
pub(crate) struct Snapshot {
    folder: PathBuf,
    /// Only this many bytes at the start of each file are compared.
    watched_bytes: u64,
    entries: BTreeMap<PathBuf, EntryState>,
}

#[derive(PartialEq)]
enum EntryState {
    File { len: u64, checksum: u32 },
    Folder,
    Link(PathBuf),
    Special,
}

/// A change to the source folder, with the entry's path relative to that folder.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum SourceChange {
    #[error("{0:?} was added")]
    Added(PathBuf),
    #[error("{0:?} was altered")]
    Altered(PathBuf),
    #[error("{0:?} was removed")]
    Removed(PathBuf),
}

impl Snapshot {
    pub(crate) fn take(folder: &Path, watched_bytes: u64) -> Result<Self, SystemError> {
        let record = |entry: walkdir::Result<DirEntry>| {
            let path = entry?.into_path();
            let state = EntryState::of(&path, watched_bytes)?;
            Ok((path, state))
        };
        let found: Vec<_> = walk(folder).collect();
        let entries: io::Result<_> = found.into_par_iter().map(record).collect();
        Ok(Self {
            folder: folder.to_owned(),
            watched_bytes,
            entries: entries.map_err(SystemError::io("read", folder))?,
        })
    }

    /// Returns the first way in which the folder now differs from the snapshot.
    pub(crate) fn change(&self) -> Option<SourceChange> {
        let mut present = walk(&self.folder).flatten();
        if let Some(added) = present.find(|entry| !self.entries.contains_key(entry.path())) {
            return Some(SourceChange::Added(self.name_of(added.path())));
        }
        self.entries
            .par_iter()
            .find_map_first(|(path, before)| self.change_of(path, before))
    }

    fn change_of(&self, path: &Path, before: &EntryState) -> Option<SourceChange> {
        match EntryState::of(path, self.watched_bytes) {
            Ok(now) if now == *before => None,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Some(SourceChange::Removed(self.name_of(path)))
            }
            _ => Some(SourceChange::Altered(self.name_of(path))),
        }
    }

    fn name_of(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.folder) {
            Ok(name) if path != self.folder => name.to_owned(),
            _ => ".".into(),
        }
    }
}

impl EntryState {
    fn of(path: &Path, watched_bytes: u64) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        Ok(if found.is_file() {
            Self::File {
                len: found.len(),
                checksum: checksum(path, found.len().min(watched_bytes))?,
            }
        } else if found.is_dir() {
            Self::Folder
        } else if found.is_symlink() {
            Self::Link(path.read_link()?)
        } else {
            Self::Special
        })
    }
}

fn walk(folder: &Path) -> walkdir::IntoIter {
    WalkDir::new(folder)
        .follow_root_links(false)
        .sort_by_file_name()
        .into_iter()
}

/// Returns the CRC of a file's first `len` bytes. A CRC is enough to show a mistake, and costs a tenth of a SHA-256.
fn checksum(path: &Path, len: u64) -> io::Result<u32> {
    let capacity = len.clamp(1, BUFFER_BYTES) as usize;
    let mut reader = BufReader::with_capacity(capacity, open_regular(path)?.take(len));
    let mut hasher = crc32fast::Hasher::new();
    loop {
        let bytes = reader.fill_buf()?;
        if bytes.is_empty() {
            return Ok(hasher.finalize());
        }
        hasher.update(bytes);
        let count = bytes.len();
        reader.consume(count);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use reshardcheck_support::Scratch;

    use super::*;

    fn change_after(act: impl FnOnce(&Path) -> io::Result<()>) -> Option<SourceChange> {
        let scratch = Scratch::private(None).unwrap();
        fs::write(scratch.path().join("shard"), "abcd").unwrap();
        let snapshot = Snapshot::take(scratch.path(), u64::MAX).unwrap();
        act(scratch.path()).unwrap();
        snapshot.change()
    }

    #[test]
    fn only_content_counts() {
        let same = change_after(|folder| fs::write(folder.join("shard"), "abcd"));
        assert_eq!(same, None);
        let other = change_after(|folder| fs::write(folder.join("shard"), "abdc"));
        assert_eq!(other, Some(SourceChange::Altered("shard".into())));
    }

    #[test]
    fn entries_that_come_and_go_are_named() {
        let added = change_after(|folder| fs::create_dir(folder.join("cache")));
        assert_eq!(added, Some(SourceChange::Added("cache".into())));
        let removed = change_after(|folder| fs::remove_file(folder.join("shard")));
        assert_eq!(removed, Some(SourceChange::Removed("shard".into())));
    }
}
