use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use reshardcheck_case::{Case, StageAction};
use reshardcheck_core::Limits;
use reshardcheck_engine::Source;
use reshardcheck_formats::stage::{SourceFormat, Staging, StagingError};
use reshardcheck_formats::{OpenError, ReadOptions, survey};
use reshardcheck_generators::Recipe;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Each tensor's dtype, shape and digest, by its name.
pub(crate) type DigestTable = BTreeMap<String, Value>;

/// A case, and a folder with its shards and its oracles.
pub(crate) struct WrittenCase {
    pub(crate) case: Case,
    pub(crate) folder: TempDir,
}

pub(crate) fn scratch() -> TempDir {
    tempfile::tempdir().unwrap()
}

pub(crate) fn staging(format: SourceFormat) -> Staging {
    Staging::new(format, None).unwrap()
}

impl WrittenCase {
    /// Writes the case. Returns `None` if its damage is to the text of the job or to the kind of a file.
    pub(crate) fn of(recipe: &Recipe) -> Option<Self> {
        let mut made = recipe.make()?;
        let case = made.file.case;
        match case.expect.as_ref().and_then(|it| it.stage.as_ref()) {
            None => {}
            Some(StageAction::Resize { file, bytes }) if *bytes < 1 << 20 => {
                made.shards.get_mut(file)?.resize(*bytes as usize, 0);
            }
            Some(_) => return None,
        }
        let folder = scratch();
        for (name, bytes) in &made.shards {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        Some(Self { case, folder })
    }

    pub(crate) fn stage(&self, staging: &Staging) -> Result<TempDir, StagingError> {
        let into = scratch();
        let outcome = staging.write(&self.case, self.folder.path(), into.path());
        let is_empty = fs::read_dir(into.path()).unwrap().next().is_none();
        assert_eq!(is_empty, outcome.is_err(), "{}", self.case.case_id);
        outcome.map(|()| into)
    }

    pub(crate) fn oracles(&self) -> DigestTable {
        let mut digests = DigestTable::new();
        for oracle in &self.case.oracles {
            let described = json!([oracle.dtype, oracle.shape, oracle.sha256]);
            digests.insert(oracle.logical_tensor_id.clone(), described);
        }
        digests
    }
}

/// Opens and validates a checkpoint, as `reshardcheck digest` does.
pub(crate) fn digests(path: &Path) -> Result<DigestTable, OpenError> {
    let limits = Limits::default();
    let opened = survey(path, limits)?
        .model()?
        .open(&ReadOptions::default())?;
    let tensors = Source::of_checkpoint(path, opened.checkpoint, limits)?.validate(&|_| {})?;
    let described = tensors.into_iter();
    Ok(described
        .map(|(name, it)| (name, json!([it.dtype, it.shape, it.sha256])))
        .collect())
}
