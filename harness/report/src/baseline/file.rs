//! Reads a baseline, and rewrites it while other runs may be doing the same.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use reshardcheck_support::SystemError;
use reshardcheck_support::files::{read_limited, write_atomically};
use reshardcheck_support::text::to_text;
use same_file::Handle;

use super::contents::{BadBaselineLine, Baseline};
use crate::Verdict;

const LIMIT_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BaselineError {
    #[error(transparent)]
    System(#[from] SystemError),
    #[error("baseline {}: {cause}", path.display())]
    Malformed {
        path: PathBuf,
        cause: BadBaselineLine,
    },
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self, BaselineError> {
        let bytes = read_limited(path, LIMIT_BYTES, "a baseline")?;
        // UTF-16 becomes UTF-8. Any other encoding is left as it is, for its comments to survive an update.
        let text = to_text(bytes.clone()).map_or(bytes, String::into_bytes);
        Self::parse(text).map_err(|cause| BaselineError::Malformed {
            path: path.to_owned(),
            cause,
        })
    }

    /// Reads a baseline, or returns an empty one if there is no such file.
    pub fn read_or_new(path: &Path) -> Result<Self, BaselineError> {
        if path.exists() {
            Self::read(path)
        } else {
            Ok(Self::default())
        }
    }

    /// Writes these verdicts into the file as it is now, and returns the baseline that it then holds.
    pub fn update(
        path: &Path,
        verdicts: &BTreeMap<String, Verdict>,
    ) -> Result<Self, BaselineError> {
        let _lock = lock(path).map_err(SystemError::io("write the baseline", path))?;
        let verdicts = verdicts.iter().map(|(id, &verdict)| (id.as_str(), verdict));
        write_atomically(path, &Self::read(path)?.updated(&verdicts.collect()))?;
        Self::read(path)
    }
}

/// Waits until no other run is updating the file.
fn lock(path: &Path) -> io::Result<Handle> {
    loop {
        let file = File::options().append(true).create(true).open(path)?;
        // Locks on Windows would keep us from reading the file, and some cluster file systems have none.
        if cfg!(unix)
            && let Err(cause) = file.lock()
            && cause.kind() != io::ErrorKind::Unsupported
        {
            return Err(cause);
        }
        // The run that held the lock may have put a new file in this one's place.
        let held = Handle::from_file(file)?;
        if held == Handle::from_path(path)? {
            return Ok(held);
        }
    }
}
