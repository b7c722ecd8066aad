//! The files of a checkpoint: listing them, naming them safely and opening them without blocking.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use reshardcheck_format::{Detail, Error, Refusal};
use reshardcheck_support::files::is_plain_name;
use reshardcheck_support::text::quoted;

use crate::excess::check_bytes;

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// Everything that is not a folder, broken links included.
    pub(crate) files: BTreeSet<String>,
    pub(crate) folders: BTreeSet<String>,
}

/// One file of a checkpoint. It displays as its name, for messages.
#[derive(Clone, Debug)]
pub(crate) struct Shard {
    pub(crate) path: PathBuf,
    /// Relative to the checkpoint.
    pub(crate) name: String,
}

impl Folder {
    pub(crate) fn list(path: &Path) -> Result<Self, Error> {
        let failed = Error::io("list", path);
        let mut folder = Self {
            path: path.to_owned(),
            files: BTreeSet::new(),
            folders: BTreeSet::new(),
        };
        for entry in fs::read_dir(path).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            // macOS leaves a "._" twin beside each file that it copies to another file system.
            if !name.starts_with("._") {
                let kind = entry.file_type().map_err(failed)?;
                let is_folder = kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
                (if is_folder {
                    &mut folder.folders
                } else {
                    &mut folder.files
                })
                .insert(name);
            }
        }
        Ok(folder)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(String::as_str)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.files.contains(name)
    }

    /// A file that the listing or our own code names.
    pub(crate) fn shard(&self, name: &str) -> Shard {
        Shard {
            path: self.path.join(name),
            name: name.to_owned(),
        }
    }

    /// A file that the checkpoint's metadata names, which may not lead out of the folder.
    pub(crate) fn named_shard(&self, name: &str) -> Result<Shard, Refusal> {
        let inside = name.strip_prefix("./").unwrap_or(name);
        if inside.split('/').all(is_plain_name) {
            return Ok(self.shard(inside));
        }
        Err(Detail::PathTraversal.because(format!(
            "{} is not a path inside the checkpoint",
            quoted(name)
        )))
    }
}

impl Shard {
    pub(crate) fn at(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            name: path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
        }
    }

    /// The file's length. Refuses what is missing, and what would block when opened.
    pub(crate) fn len(&self) -> Result<u64, Error> {
        use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
        match fs::metadata(&self.path) {
            Ok(found) if found.is_file() => Ok(found.len()),
            Ok(_) => Err(Detail::SourceSpecialFile
                .because(format!("{self} is not a regular file"))
                .into()),
            Err(_) if self.path.is_symlink() => Err(Detail::MissingShard
                .because(format!("{self} is a link that leads nowhere"))
                .into()),
            Err(cause) if matches!(cause.kind(), NotFound | NotADirectory | InvalidFilename) => {
                Err(Detail::MissingShard
                    .because(format!("{self} is missing"))
                    .into())
            }
            Err(cause) => Err(Error::io("read", &self.path)(cause)),
        }
    }

    pub(crate) fn open(&self) -> Result<(File, u64), Error> {
        let len = self.len()?;
        Ok((
            File::open(&self.path).map_err(Error::io("open", &self.path))?,
            len,
        ))
    }

    /// At most the first `len` bytes.
    pub(crate) fn head(&self, len: u64) -> Result<Vec<u8>, Error> {
        let (file, file_len) = self.open()?;
        let mut bytes = Vec::with_capacity(len.min(file_len) as usize);
        file.take(len)
            .read_to_end(&mut bytes)
            .map_err(Error::io("read", &self.path))?;
        Ok(bytes)
    }

    /// The whole of a file of metadata.
    pub(crate) fn contents(&self, limit: u64) -> Result<Vec<u8>, Error> {
        let len = self.len()?;
        check_bytes(self, len, limit)?;
        self.head(len)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&quoted(&self.name))
    }
}

/// Maps on all cores. The error is that of the first item to fail in order, not in time, so runs agree.
pub(crate) fn read_each<T: Sync, U: Send>(
    items: &[T],
    read: impl Fn(&T) -> Result<U, Error> + Sync + Send,
) -> Result<Vec<U>, Error> {
    items
        .par_iter()
        .map(read)
        .collect::<Vec<_>>()
        .into_iter()
        .collect()
}

/// Quoted names for a message: the first few, and how many more there are.
pub(crate) fn some_of<S: AsRef<str>>(names: &[S]) -> String {
    const SHOWN: usize = 4;
    let shown: Vec<String> = names
        .iter()
        .take(SHOWN)
        .map(|name| quoted(name.as_ref()))
        .collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A number in a file name: digits and nothing else.
pub(crate) fn number(text: &str) -> Option<u64> {
    text.bytes()
        .all(|byte| byte.is_ascii_digit())
        .then(|| text.parse::<u32>().ok())
        .flatten()
        .map(u64::from)
}
