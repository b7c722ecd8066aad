//! Defines the errors that leave a case without a verdict. None of them is a backend's answer.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use reshardcheck_report::BrokenCase;
use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    System(#[from] SystemError),
    #[error(
        "the backend will not start: cannot run {program:?}: {cause}{}",
        advice(cause)
    )]
    CannotSpawn { program: OsString, cause: io::Error },
    #[error("the backend will not start: {why}{}", on_next_line(stderr))]
    NoHello { why: String, stderr: String },
    #[error("the command cannot be warmed: {why}{}", on_next_line(stderr))]
    WarmServerFailed { why: String, stderr: String },
    #[error("cannot follow the backend: {0}")]
    Unreachable(io::Error),
    #[error("{} is not Unicode; choose another folder with --scratch", .0.display())]
    PathNotUnicode(PathBuf),
    #[error(
        "no space is left on the disk of {}, so case {} has no verdict; --scratch DIR picks another disk",
        folder.display(),
        quoted(case)
    )]
    DiskFull { folder: PathBuf, case: String },
    #[error("case {} is damaged, and has no control", quoted(.0))]
    NoControl(String),
    #[error(transparent)]
    Broken(#[from] BrokenCase),
    /// The case's own files cannot be made or read.
    #[error("cannot run case {}: {cause}", quoted(case))]
    Unusable {
        case: String,
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl RunError {
    /// Returns a function for `map_err` that blames an error on the case's own files.
    pub fn unusable<E>(case: &str) -> impl FnOnce(E) -> Self
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        move |cause| Self::Unusable {
            case: case.to_owned(),
            cause: Box::new(cause),
        }
    }
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::NotFound => {
            "; install it or give its full path (for Python, with --interpreter PATH)"
        }
        ErrorKind::PermissionDenied => "; make it executable, or put its interpreter first",
        _ => "",
    }
}

fn on_next_line(text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        format!("\n{text}")
    }
}
