//! Checks the files that results go to before a run starts. A file is replaced only by another of its own kind.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use reshardcheck_report::{Report, ReportError};
use reshardcheck_support::files::{TEMPORARY_PREFIX, folder_of, resolve, write_atomically};
use reshardcheck_support::{Scratch, SystemError};
use strum::Display;

/// A results page of any release has its title within this many bytes.
const HEAD_BYTES: u64 = 4096;
const PAGE_TITLE: &str = "Resharding conformance";

#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub enum FileKind {
    #[strum(to_string = "a JSON report")]
    Json,
    #[strum(to_string = "JUnit XML")]
    Junit,
    #[strum(to_string = "a results page")]
    Html,
    #[strum(to_string = "a Markdown report")]
    Markdown,
    /// A baseline is recognised by parsing it, which its reader does.
    #[strum(to_string = "a baseline")]
    Baseline,
}

pub struct Destination {
    path: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum DestinationError {
    #[error(transparent)]
    System(#[from] SystemError),
    #[error("{} must be a file in a folder that exists", .0.display())]
    NoPlace(PathBuf),
    #[error("{} is not {kind}, and would be overwritten; remove it, or choose another name", path.display())]
    OtherKind { path: PathBuf, kind: FileKind },
    #[error("{} is named twice, and would be overwritten", .0.display())]
    NamedTwice(PathBuf),
}

impl Destination {
    pub fn if_given(
        path: &Option<PathBuf>,
        kind: FileKind,
    ) -> Result<Option<Self>, DestinationError> {
        path.as_ref()
            .map(|path| Self::check(path, kind))
            .transpose()
    }

    pub fn check(path: &Path, kind: FileKind) -> Result<Self, DestinationError> {
        let real = resolve(path);
        if !is_stream(path) {
            if path.is_dir() || !folder_of(&real).is_dir() {
                return Err(DestinationError::NoPlace(path.to_owned()));
            }
            if path.exists() && !may_replace(path, kind)? {
                let path = path.to_owned();
                return Err(DestinationError::OtherKind { path, kind });
            }
            Scratch::new_in(folder_of(&real), TEMPORARY_PREFIX)?;
        }
        Ok(Self {
            path: path.to_owned(),
        })
    }

    pub fn write(&self, bytes: &[u8]) -> Result<(), SystemError> {
        if !is_stream(&self.path) {
            return write_atomically(&self.path, bytes);
        }
        let stream = File::options().append(true).open(&self.path);
        let written = stream.and_then(|mut stream| stream.write_all(bytes));
        written.map_err(SystemError::io("write", &self.path))
    }
}

/// Checks that files can be made in a folder, which need not exist yet. The check leaves nothing behind.
pub fn require_writable_folder(folder: &Path) -> Result<(), SystemError> {
    let real = resolve(folder);
    let nearest = real
        .ancestors()
        .find(|path| path.symlink_metadata().is_ok());
    let nearest = nearest.unwrap_or(&real);
    if !nearest.is_dir() {
        let path = nearest.to_owned();
        return Err(SystemError::OutputNotFolder { path });
    }
    Scratch::new_in(nearest, TEMPORARY_PREFIX).map(drop)
}

/// Checks that no output is also an input or another output.
pub fn require_distinct<'a>(
    outputs: impl IntoIterator<Item = &'a PathBuf>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<(), DestinationError> {
    let mut taken: Vec<PathBuf> = inputs.into_iter().map(|path| resolve(path)).collect();
    for path in outputs.into_iter().filter(|path| !is_stream(path)) {
        let real = resolve(path);
        if taken.contains(&real) {
            return Err(DestinationError::NamedTwice(path.clone()));
        }
        taken.push(real);
    }
    Ok(())
}

/// Tells whether a path is a pipe, a device or a descriptor. A descriptor counts even when it leads to a file.
fn is_stream(path: &Path) -> bool {
    let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    descriptors.iter().any(|name| path.starts_with(name))
        || path
            .metadata()
            .is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn may_replace(path: &Path, kind: FileKind) -> Result<bool, SystemError> {
    // A rename would replace a file that its owner has made read-only.
    let file = File::options().read(true).write(true).open(path);
    let mut head = Vec::new();
    file.and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head))
        .map_err(SystemError::io("write", path))?;
    let head = String::from_utf8_lossy(&head);
    let head = head.trim_start_matches('\u{feff}').trim_start();
    Ok(match kind {
        _ if head.is_empty() && path.metadata().is_ok_and(|found| found.len() <= HEAD_BYTES) => {
            true
        }
        FileKind::Json => match Report::read(path) {
            Err(ReportError::System(error @ SystemError::TooLarge { .. })) => return Err(error),
            read => read.is_ok(),
        },
        FileKind::Junit => head.starts_with('<') && head.contains("<testsuite"),
        FileKind::Html => head.starts_with('<') && head.contains(&format!("<title>{PAGE_TITLE}")),
        FileKind::Markdown => head.starts_with(&format!("# {PAGE_TITLE}")),
        FileKind::Baseline => true,
    })
}
