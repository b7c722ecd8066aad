//! The baseline that a run is held to, or that it updates.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use reshardcheck_report::{Baseline, BaselineError, Verdict};

use crate::destination::{Destination, DestinationError, FileKind};

#[derive(Clone, Copy, PartialEq)]
pub enum BaselineMode {
    /// A verdict that differs from the baseline fails the run.
    Compare,
    /// The run's verdicts are written to the baseline at its end.
    Update,
}

impl BaselineMode {
    pub fn update_if(is_asked: bool) -> Self {
        if is_asked {
            Self::Update
        } else {
            Self::Compare
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BaselineFileError {
    #[error(transparent)]
    Unreadable(#[from] BaselineError),
    #[error(transparent)]
    Unwritable(#[from] DestinationError),
}

/// A baseline with the path of its file.
pub struct BaselineFile {
    path: PathBuf,
    pub(super) mode: BaselineMode,
    pub(super) contents: Baseline,
}

impl BaselineFile {
    /// Reads the file. For an update it also checks that the file can be written, so that a long run is not wasted.
    pub fn open(path: &Path, mode: BaselineMode) -> Result<Self, BaselineFileError> {
        let contents = match mode {
            BaselineMode::Compare => Baseline::read(path)?,
            BaselineMode::Update => {
                Destination::check(path, FileKind::Baseline)?;
                Baseline::read_or_new(path)?
            }
        };
        Ok(Self {
            path: path.to_owned(),
            mode,
            contents,
        })
    }

    /// Opens the baseline if the user has named one.
    pub fn if_given(
        path: Option<&Path>,
        mode: BaselineMode,
    ) -> Result<Option<Self>, BaselineFileError> {
        path.map(|path| Self::open(path, mode)).transpose()
    }

    /// Writes the verdicts to the file. From then on, verdicts are compared with the new contents.
    pub(super) fn update(
        &mut self,
        verdicts: &BTreeMap<String, Verdict>,
    ) -> Result<(), BaselineError> {
        self.contents = Baseline::update(&self.path, verdicts)?;
        self.mode = BaselineMode::Compare;
        Ok(())
    }
}
