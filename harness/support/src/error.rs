//! Failures of the machine, which say nothing about a checkpoint or a backend.

use std::io;
use std::path::{Path, PathBuf};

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
}

impl SystemError {
    /// For `map_err`: "cannot {action} {path}: {cause}".
    pub fn io<'a>(action: &'static str, path: &'a Path) -> impl Fn(io::Error) -> Self + Copy + 'a {
        move |cause| Self::Io {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}
