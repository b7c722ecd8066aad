//! Defines the failures of the machine or of a path, which say nothing about a checkpoint or a
//! backend.

use std::io;
use std::path::{Path, PathBuf};

use crate::text::NotText;

#[derive(Debug, thiserror::Error)]
pub enum SystemError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error(
        "not enough disk space in {}: {} MiB are needed and {} MiB are free",
        folder.display(),
        needed.div_ceil(1 << 20),
        free >> 20
    )]
    NoSpace {
        folder: PathBuf,
        needed: u64,
        free: u64,
    },
    #[error("{} is too large: the limit for {kind} is {} MiB", path.display(), limit >> 20)]
    TooLarge {
        path: PathBuf,
        /// The kind of file, such as "a baseline".
        kind: &'static str,
        limit: u64,
    },
    #[error("cannot read {}: {cause}", path.display())]
    Undecodable { path: PathBuf, cause: NotText },
    #[error("there is no {name} in or below {}", folder.display())]
    NoneFound { name: &'static str, folder: PathBuf },
    /// A file is in the way, and we must not replace it because we did not make it.
    #[error("{} is not {kind}; move it, or choose another folder", path.display())]
    NotOurs { path: PathBuf, kind: &'static str },
    #[error("the output {} is not a folder", path.display())]
    OutputNotFolder { path: PathBuf },
    #[error(
        "the output {} is inside the source {}; choose another folder",
        output.display(),
        input.display()
    )]
    OutputInSource { output: PathBuf, input: PathBuf },
}

impl SystemError {
    /// Returns a function for `map_err` whose error reads "cannot {action} {path}: {cause}".
    pub fn io<'a>(action: &'static str, path: &'a Path) -> impl Fn(io::Error) -> Self + Copy + 'a {
        move |cause| Self::Io {
            action,
            path: path.to_owned(),
            cause,
        }
    }

    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::NoSpace { .. } => true,
            Self::Io { cause, .. } => matches!(
                cause.kind(),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
            ),
            _ => false,
        }
    }
}
