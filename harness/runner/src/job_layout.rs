//! Arranges a job's folder as a converter expects it: with the user's files added, and its folders in given places.

use std::fmt;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use reshardcheck_support::SystemError;
use reshardcheck_support::files::folder_of;

use crate::driver::JobCall;

/// The source and the output are placed in this subfolder of the job's, so that they can be given any names.
const PLACED: &str = "placed";

/// The default has no added files, and has the source and the output side by side.
#[derive(Clone, Default)]
pub struct JobLayout {
    added_files: Vec<AddedFile>,
    source_at: Option<InnerPath>,
    output_at: Option<InnerPath>,
}

/// A relative path that stays inside the folder that it starts from.
#[derive(Clone, Debug, PartialEq)]
pub struct InnerPath(PathBuf);

/// A file of the user's that is copied into each source folder.
#[derive(Clone, Debug)]
pub struct AddedFile {
    original: PathBuf,
    name: InnerPath,
}

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("write a relative path without `..`, such as run/checkpoint")]
    NotInside,
    #[error("there is no file {}", .0.display())]
    NoFile(PathBuf),
    #[error("the source and the output cannot both lie at {0}")]
    SamePlace(InnerPath),
}

impl FromStr for InnerPath {
    type Err = LayoutError;

    fn from_str(text: &str) -> Result<Self, LayoutError> {
        let path: PathBuf = Path::new(text)
            .components()
            .filter(|&part| part != Component::CurDir)
            .collect();
        let is_inside = path
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        if !is_inside || path.as_os_str().is_empty() {
            return Err(LayoutError::NotInside);
        }
        Ok(Self(path))
    }
}

impl fmt::Display for InnerPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(formatter)
    }
}

impl FromStr for AddedFile {
    type Err = LayoutError;

    /// Parses `FILE` or `FILE=NAME`.
    fn from_str(text: &str) -> Result<Self, LayoutError> {
        let (original, name) = match text.rsplit_once('=') {
            Some((original, name)) if !Path::new(text).is_file() => {
                (Path::new(original), Some(name))
            }
            _ => (Path::new(text), None),
        };
        let own_name = original.file_name().filter(|_| original.is_file());
        let own_name = own_name.ok_or_else(|| LayoutError::NoFile(original.to_owned()))?;
        Ok(Self {
            original: original.to_owned(),
            name: name.unwrap_or(&own_name.to_string_lossy()).parse()?,
        })
    }
}

impl fmt::Display for AddedFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.original.display(), self.name)
    }
}

impl JobLayout {
    pub fn new(
        added_files: Vec<AddedFile>,
        source_at: Option<InnerPath>,
        output_at: Option<InnerPath>,
    ) -> Result<Self, LayoutError> {
        let layout = Self {
            added_files,
            source_at,
            output_at,
        };
        match layout.places() {
            Some([source, output]) if source == output => {
                Err(LayoutError::SamePlace(InnerPath(source.into())))
            }
            _ => Ok(layout),
        }
    }

    pub fn added_files(&self) -> &[AddedFile] {
        &self.added_files
    }

    pub fn source_at(&self) -> Option<&InnerPath> {
        self.source_at.as_ref()
    }

    pub fn output_at(&self) -> Option<&InnerPath> {
        self.output_at.as_ref()
    }

    /// Returns the places of the source and the output, unless both are the usual ones.
    fn places(&self) -> Option<[&Path; 2]> {
        if self.source_at.is_none() && self.output_at.is_none() {
            return None;
        }
        let source = self
            .source_at
            .as_ref()
            .map_or(Path::new("source"), |at| &at.0);
        let output = self
            .output_at
            .as_ref()
            .map_or(Path::new("output"), |at| &at.0);
        Some([source, output])
    }

    /// Returns the name of an added file that would replace part of the case. Only a tokenizer may be replaced.
    pub(crate) fn clash_in(&self, source: &Path) -> Option<&InnerPath> {
        let mut names = self.added_files.iter().map(|file| &file.name);
        names.find(|name| {
            source.join(&name.0).symlink_metadata().is_ok()
                && !name.to_string().starts_with("tokenizer")
        })
    }

    pub(crate) fn add_files(&self, source: &Path) -> Result<(), SystemError> {
        for file in &self.added_files {
            let copy = source.join(&file.name.0);
            fs::create_dir_all(folder_of(&copy))
                .and_then(|()| fs::copy(&file.original, &copy))
                .map_err(SystemError::io("copy into the job", &file.original))?;
        }
        Ok(())
    }

    /// Returns the job with the paths that the backend is told.
    pub(crate) fn as_placed<'a>(&self, job: &JobCall<'a>) -> JobCall<'a> {
        let Some([source, output]) = self.places() else {
            return job.clone();
        };
        let folder = job.folder.join(PLACED);
        JobCall {
            source: folder.join(source),
            output: folder.join(output),
            folder,
            ..job.clone()
        }
    }

    /// Moves the source and the output to their places for as long as `call` takes.
    ///
    /// Staging and judging see only the usual places, so one folder may even lie inside the other during the call.
    pub(crate) fn while_placed<T>(
        &self,
        job: &JobCall,
        call: impl FnOnce(&JobCall) -> T,
    ) -> Result<T, SystemError> {
        if self.places().is_none() {
            return Ok(call(job));
        }
        let placed = self.as_placed(job);
        let mut moves = [(&job.source, &placed.source), (&job.output, &placed.output)];
        // A folder that holds the other is moved there first, and moved back last.
        moves.sort_by_key(|(_, place)| place.components().count());
        let mut made_parents = Vec::new();
        for (usual, place) in moves {
            let parents = place
                .ancestors()
                .skip(1)
                .take_while(|parent| !parent.exists());
            made_parents.push(parents.map(Path::to_owned).collect::<Vec<_>>());
            fs::create_dir_all(folder_of(place))
                .and_then(|()| fs::rename(usual, place))
                .map_err(SystemError::io("place a folder at", place))?;
        }
        let result = call(&placed);
        for ((usual, place), parents) in moves.into_iter().zip(made_parents).rev() {
            match fs::rename(place, usual) {
                // The backend has removed the folder, which the judge will find.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                moved => moved.map_err(SystemError::io("move back", place))?,
            }
            for parent in parents {
                fs::remove_dir(parent).ok();
            }
        }
        Ok(result)
    }
}
