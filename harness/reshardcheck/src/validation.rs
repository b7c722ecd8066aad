//! Whether a case in a folder is sound: valid, or damaged exactly as it says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use reshardcheck_engine::Source;
use reshardcheck_format::{CASE_FILE, CaseFile, Digest, Error, Expect, Limits, read_manifest};
use reshardcheck_runner::{TestCase, stage_job};
use reshardcheck_support::Scratch;
use walkdir::WalkDir;

use crate::input::{has, manifest_folder};

/// The case folders at or below `path`, sorted. Hidden folders below it are passed over.
pub(crate) fn discover(path: &Path) -> Result<Vec<PathBuf>, Error> {
    path.metadata().map_err(Error::io("read", path))?;
    let walk = WalkDir::new(manifest_folder(path))
        .follow_links(true)
        .sort_by_file_name()
        .into_iter();
    let mut folders = Vec::new();
    for entry in walk.filter_entry(|entry| {
        entry.file_type().is_dir()
            && (entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."))
    }) {
        match entry {
            Ok(entry) => folders.extend(has(entry.path(), CASE_FILE).then(|| entry.into_path())),
            // A dangling or circular link is for the case that holds it to refuse.
            Err(error)
                if error.loop_ancestor().is_some()
                    || error.path().is_some_and(|path| !path.is_dir()) => {}
            Err(error) => {
                return Err(Error::Failed(format!(
                    "cannot search {}: {error}",
                    path.display()
                )));
            }
        }
    }
    if folders.is_empty() {
        return Err(Error::Failed(format!(
            "there is no {CASE_FILE} in or below {}",
            path.display()
        )));
    }
    Ok(folders)
}

pub(crate) fn read_case(folder: &Path, limits: Limits) -> Result<CaseFile, Error> {
    Ok(CaseFile::parse(
        &read_manifest(&folder.join(CASE_FILE), limits)?,
        limits,
    )?)
}

/// The id of a case whose file cannot be read.
pub(crate) fn folder_name(folder: &Path) -> String {
    let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    folder
        .file_name()
        .or(real.file_name())
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

pub(crate) enum Soundness {
    Valid {
        tensors: BTreeMap<String, Digest>,
    },
    RefusedAsExpected,
    /// The case has `expect`, and nothing is wrong with it.
    NotRefused(Expect),
}

/// A refusal is an error unless it is the one that the case expects.
pub(crate) fn check(folder: &Path, file: &CaseFile, limits: Limits) -> Result<Soundness, Error> {
    let expect = file.case.expect.clone();
    let validated = if expect.as_ref().is_some_and(|expect| expect.stage.is_some()) {
        let scratch = Scratch::private(None)?;
        let source = scratch.path().join("source");
        stage_job(&TestCase::in_folder(folder, file.clone())?, &source)?;
        Source::open_job(&source, limits).and_then(|job| job.validate(&|_| ()))
    } else {
        Source::of_borrowed_case(folder, file, limits).and_then(|case| case.validate(&|_| ()))
    };
    match (validated, expect) {
        (Ok(tensors), None) => Ok(Soundness::Valid {
            tensors: tensors
                .into_iter()
                .map(|(name, tensor)| (name, tensor.sha256))
                .collect(),
        }),
        (Ok(_), Some(expect)) => Ok(Soundness::NotRefused(expect)),
        (Err(Error::Refused(found)), Some(expect))
            if (found.detail, found.detail.code()) == (expect.detail, &expect.code) =>
        {
            Ok(Soundness::RefusedAsExpected)
        }
        (Err(error), Some(expect)) => Err(error.within(format_args!(
            "the case expects {} ({}), but",
            expect.detail, expect.code
        ))),
        (Err(error), None) => Err(error),
    }
}

/// Reads a case that is to be run, and makes sure that no fault of its own will be laid on a backend.
pub(crate) fn load_sound(
    folder: &Path,
    limits: Limits,
) -> Result<(TestCase, BTreeSet<String>), Error> {
    load_parsed(folder, read_case(folder, limits)?, limits)
}

/// Makes sure that no fault of a case's own will be laid on a backend.
pub(crate) fn load_parsed(
    folder: &Path,
    mut file: CaseFile,
    limits: Limits,
) -> Result<(TestCase, BTreeSet<String>), Error> {
    if let Soundness::NotRefused(expect) = check(folder, &file, limits)? {
        return Err(Error::Failed(format!(
            "it expects {}, but nothing is wrong with it",
            expect.detail
        )));
    }
    let warnings = std::mem::take(&mut file.warnings);
    Ok((TestCase::in_folder(folder, file)?, warnings))
}
