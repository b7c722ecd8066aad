//! What is at a path, before any of it is read.

use std::path::{Path, PathBuf};

use reshardcheck_core::{Error, Refusal};

use crate::error::OpenError;
use crate::part::Part;

#[derive(Clone, Debug)]
pub struct Survey {
    /// The folder that the names of parts are relative to.
    pub root: PathBuf,
    pub parts: Vec<Part>,
    /// The files that are in no part, such as configs and logs, and the folders that were not entered.
    pub others: Vec<PathBuf>,
    /// The faults that belong to no one part, such as a step without weights or a pointer to
    /// nothing.
    pub faults: Vec<Refusal>,
    pub(super) choice: ModelChoice,
}

/// Which part a loader would take for the model. Numbers are indices into [`Survey::parts`].
#[derive(Clone, Debug)]
pub(super) enum ModelChoice {
    Nothing,
    One(usize),
    Several(Vec<usize>),
    /// The loader would fail.
    Broken(Refusal),
}

impl Survey {
    pub(super) fn of(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            parts: Vec::new(),
            others: Vec::new(),
            faults: Vec::new(),
            choice: ModelChoice::Nothing,
        }
    }

    /// Lists a fault as [`Self::note`] does, and passes a failure of the machine on.
    pub(super) fn broken(&mut self, error: Error) -> Result<ModelChoice, OpenError> {
        match error {
            Error::Refused(fault) => Ok(self.note(fault)),
            failure => Err(failure.into()),
        }
    }

    /// Lists a fault, on which a loader would fail.
    pub(super) fn note(&mut self, fault: Refusal) -> ModelChoice {
        if !self.faults.contains(&fault) {
            self.faults.push(fault.clone());
        }
        ModelChoice::Broken(fault)
    }

    /// Returns the part that the path names, or else the model as the stack's own loader would
    /// choose it.
    pub fn model(&self) -> Result<&Part, OpenError> {
        let path = self.root.clone();
        match &self.choice {
            ModelChoice::One(index) => Ok(&self.parts[*index]),
            ModelChoice::Broken(fault) => Err(fault.clone().into()),
            ModelChoice::Several(indices) => {
                let parts = indices
                    .iter()
                    .map(|&index| self.parts[index].name.clone())
                    .collect();
                Err(OpenError::SeveralModels { path, parts })
            }
            ModelChoice::Nothing => {
                let parts = self.parts.iter().map(|part| part.name.clone()).collect();
                Err(OpenError::NoModel { path, parts })
            }
        }
    }

    /// Lists all parts but the one that was read.
    pub fn unread(&self, read: &Part) -> Vec<&Part> {
        self.parts.iter().filter(|part| !part.is(read)).collect()
    }
}

impl ModelChoice {
    /// Combines choices of which none takes precedence.
    pub(super) fn among(choices: Vec<Self>) -> Self {
        let mut indices = Vec::new();
        let mut broken = Self::Nothing;
        for choice in choices {
            match choice {
                Self::Nothing => {}
                Self::One(index) => indices.push(index),
                Self::Several(several) => indices.extend(several),
                Self::Broken(_) => broken = choice,
            }
        }
        match indices[..] {
            [] => broken,
            [index] => Self::One(index),
            _ => Self::Several(indices),
        }
    }

    pub(super) fn is_nothing(&self) -> bool {
        matches!(self, Self::Nothing)
    }
}
