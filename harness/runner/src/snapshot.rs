//! Notices when a backend changes its source folder.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use reshardcheck_format::{Digest, Error, Hasher};
use reshardcheck_support::files::open_regular;
use reshardcheck_support::text::quoted;
use walkdir::{DirEntry, WalkDir};

/// Each entry below a folder, with the size and digest of those that are regular files.
pub(crate) struct Snapshot(BTreeMap<PathBuf, Option<(u64, Digest)>>);

fn entries(folder: &Path) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
    WalkDir::new(folder)
        .min_depth(1)
        .follow_root_links(false)
        .sort_by_file_name()
        .into_iter()
}

fn digest(path: &Path, len: u64) -> io::Result<Digest> {
    let (mut hasher, file) = (Hasher::default(), open_regular(path)?.take(len));
    io::copy(
        &mut io::BufReader::with_capacity(len.clamp(1, 1 << 18) as usize, file),
        &mut hasher,
    )?;
    Ok(hasher.finish())
}

impl Snapshot {
    pub(crate) fn take(folder: &Path) -> Result<Self, Error> {
        let record = |entry: walkdir::Result<DirEntry>| {
            let entry = entry?;
            let len = entry.metadata()?.len();
            let content = entry
                .file_type()
                .is_file()
                .then(|| digest(entry.path(), len))
                .transpose()?;
            Ok((entry.into_path(), content.map(|digest| (len, digest))))
        };
        entries(folder)
            .map(record)
            .collect::<io::Result<_>>()
            .map(Self)
            .map_err(Error::io("read", folder))
    }

    /// The first difference from how `folder` is now.
    pub(crate) fn change(mut self, folder: &Path) -> Option<String> {
        let name =
            |path: &Path| quoted(&path.strip_prefix(folder).unwrap_or(path).to_string_lossy());
        for entry in entries(folder).flatten() {
            let is_intact = match self.0.remove(entry.path()) {
                None => return Some(format!("{} was added", name(entry.path()))),
                Some(None) => !entry.file_type().is_file(),
                Some(Some((len, before))) => {
                    entry
                        .metadata()
                        .is_ok_and(|now| now.is_file() && now.len() == len)
                        && digest(entry.path(), len).is_ok_and(|now| now == before)
                }
            };
            if !is_intact {
                return Some(format!("{} was altered", name(entry.path())));
            }
        }
        self.0
            .keys()
            .next()
            .map(|path| format!("{} was removed", name(path)))
    }
}
