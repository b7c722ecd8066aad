//! The files of a checkpoint: listing them, naming them safely and opening them without blocking.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use reshardcheck_core::{Detail, Error, Limits, Refusal};
use reshardcheck_support::files::is_plain_name;
use reshardcheck_support::text::{quoted, shortened, to_text};
use serde::de::DeserializeOwned;

use crate::excess::check_bytes;

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// The names of all entries that are not folders, broken links included.
    pub(crate) files: BTreeSet<String>,
    pub(crate) folders: BTreeSet<String>,
}

/// One file of a checkpoint. It displays as its name, for messages.
#[derive(Clone, Debug)]
pub(crate) struct NamedFile {
    pub(crate) path: PathBuf,
    /// The file's name relative to the checkpoint.
    pub(crate) name: String,
}

impl Folder {
    /// Makes a folder without listing it, so that its files can only be reached by name.
    pub(crate) fn unlisted(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            files: BTreeSet::new(),
            folders: BTreeSet::new(),
        }
    }

    pub(crate) fn list(path: &Path) -> Result<Self, Error> {
        let failed = Error::io("list", path);
        let mut folder = Self::unlisted(path);
        for entry in fs::read_dir(path).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            // macOS leaves a "._" twin beside each file that it copies to another file system.
            if name.starts_with("._") {
                continue;
            }
            let kind = entry.file_type().map_err(failed)?;
            if kind.is_dir() || kind.is_symlink() && entry.path().is_dir() {
                folder.folders.insert(name);
            } else {
                folder.files.insert(name);
            }
        }
        Ok(folder)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(String::as_str)
    }

    /// Whether the folder has so few files that each can be opened to see what it is.
    pub(crate) fn is_small(&self) -> bool {
        self.files.len() <= 1000
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.files.contains(name)
    }

    /// Returns a file whose name comes from the listing or from our own code.
    pub(crate) fn file(&self, name: &str) -> NamedFile {
        NamedFile {
            path: self.path.join(name),
            name: name.to_owned(),
        }
    }

    /// Returns a file that the checkpoint's metadata names. The name may not lead out of the
    /// folder.
    pub(crate) fn listed_file(&self, name: &str) -> Result<NamedFile, Refusal> {
        let inside = name.strip_prefix("./").unwrap_or(name);
        if inside.split('/').all(is_plain_name) {
            return Ok(self.file(inside));
        }
        let why = format!("{} is not a path inside the checkpoint", quoted(name));
        Err(Detail::PathTraversal.because(why))
    }
}

impl NamedFile {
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

    /// Whether the folder has an entry of this name, even if that is a link that leads nowhere.
    pub(crate) fn is_present(&self) -> bool {
        self.path.symlink_metadata().is_ok()
    }

    /// Makes a fault whose message is this file's name followed by `predicate`.
    pub(crate) fn fault(&self, detail: Detail, predicate: impl fmt::Display) -> Refusal {
        detail
            .because(format!("{self} {predicate}"))
            .in_file(&self.path)
    }

    /// Says that a fault lies in this file.
    pub(crate) fn blame(&self, fault: Refusal) -> Refusal {
        fault.within(self).in_file(&self.path)
    }

    /// Says that an error lies in this file, unless it is a failure of the machine.
    pub(crate) fn blame_error(&self, error: Error) -> Error {
        match error {
            Error::Refused(fault) => self.blame(fault).into(),
            failure => failure,
        }
    }

    /// Returns the file's length. A missing file is refused, and so is one that would block when
    /// opened.
    pub(crate) fn len(&self) -> Result<u64, Error> {
        use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
        let fault = match fs::metadata(&self.path) {
            Ok(found) if found.is_file() => return Ok(found.len()),
            Ok(_) => self.fault(Detail::SourceSpecialFile, "is not a regular file"),
            Err(_) if self.path.is_symlink() => {
                self.fault(Detail::MissingShard, "is a link that leads nowhere")
            }
            Err(cause) if matches!(cause.kind(), NotFound | NotADirectory | InvalidFilename) => {
                self.fault(Detail::MissingShard, "is missing")
            }
            Err(cause) => return Err(Error::io("read", &self.path)(cause)),
        };
        Err(fault.into())
    }

    /// Opens the file, and returns it with its length.
    pub(crate) fn open(&self) -> Result<(File, u64), Error> {
        let len = self.len()?;
        let file = File::open(&self.path).map_err(Error::io("open", &self.path))?;
        Ok((file, len))
    }

    /// Reads at most the first `len` bytes.
    pub(crate) fn head(&self, len: u64) -> Result<Vec<u8>, Error> {
        let (file, file_len) = self.open()?;
        let mut bytes = Vec::with_capacity(len.min(file_len) as usize);
        let read = file.take(len).read_to_end(&mut bytes);
        read.map_err(Error::io("read", &self.path))?;
        Ok(bytes)
    }

    /// Reads the whole of a text file of metadata.
    pub(crate) fn text(&self, limit: u64) -> Result<String, Error> {
        let len = self.len()?;
        check_bytes(self, len, limit).map_err(|fault| fault.in_file(&self.path))?;
        Ok(to_text(self.head(len)?).map_err(|cause| self.malformed(cause))?)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, limits: Limits) -> Result<T, Error> {
        let text = self.text(limits.manifest_bytes)?;
        Ok(serde_json::from_str(&text).map_err(|cause| self.malformed(cause))?)
    }

    fn malformed(&self, cause: impl fmt::Display) -> Refusal {
        self.blame(Detail::ManifestMalformed.because(shortened(&cause.to_string(), 300)))
    }
}

impl fmt::Display for NamedFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&quoted(&self.name))
    }
}

/// Parses a number in a file name, which must be digits and nothing else.
pub(crate) fn number(text: &str) -> Option<u64> {
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    text.parse::<u32>().ok().map(u64::from)
}

/// Lists the first 64 items of `expected` that are not present, so that a huge claim of ranks is
/// refused quickly.
pub(crate) fn absent<T>(
    expected: impl Iterator<Item = T>,
    is_present: impl Fn(&T) -> bool,
) -> impl Iterator<Item = T> {
    const NAMED: usize = 64;
    expected.filter(move |item| !is_present(item)).take(NAMED)
}
