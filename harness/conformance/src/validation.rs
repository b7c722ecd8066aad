//! Checks that a case in a folder is valid, or is damaged exactly as it says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use reshardcheck_case::{CASE_FILE, CaseFile, Expect, has_entry, manifest_folder, read_manifest};
use reshardcheck_core::{Detail, Digest, Error, Limits};
use reshardcheck_engine::Source;
use reshardcheck_runner::{TestCase, stage_job};
use reshardcheck_support::{Scratch, SystemError};
use walkdir::WalkDir;

/// Returns the case folders at or below `path`, sorted. Hidden folders below it are skipped.
pub fn discover(path: &Path) -> Result<Vec<PathBuf>, Error> {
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
            Ok(entry) => {
                folders.extend(has_entry(entry.path(), CASE_FILE).then(|| entry.into_path()))
            }
            // A dangling or circular link is for the case that holds it to refuse.
            Err(error)
                if error.loop_ancestor().is_some()
                    || error.path().is_some_and(|path| !path.is_dir()) => {}
            Err(error) => return Err(Error::io("search", path)(error.into())),
        }
    }
    if folders.is_empty() {
        let folder = path.to_owned();
        return Err(SystemError::NoneFound {
            name: CASE_FILE,
            folder,
        }
        .into());
    }
    Ok(folders)
}

pub fn read_case(folder: &Path, limits: Limits) -> Result<CaseFile, Error> {
    Ok(CaseFile::parse(
        &read_manifest(&folder.join(CASE_FILE), limits)?,
        limits,
    )?)
}

/// Returns a folder's name, which serves as the id of a case whose file cannot be read.
pub fn folder_name(folder: &Path) -> String {
    let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    folder
        .file_name()
        .or(real.file_name())
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Checks a case, and returns the digests of its tensors. A damaged case that is refused as it expects has none.
pub fn check(
    folder: &Path,
    file: &CaseFile,
    limits: Limits,
) -> Result<BTreeMap<String, Digest>, Error> {
    let Some(expect) = &file.case.expect else {
        let tensors = Source::of_borrowed_case(folder, file, limits)?.validate(&|_| ())?;
        return Ok(tensors
            .into_iter()
            .map(|(name, tensor)| (name, tensor.sha256))
            .collect());
    };
    match validate_damaged(folder, file, expect, limits) {
        Ok(()) => {
            let why = format!(
                "the case expects {}, but nothing is wrong with it",
                expect.detail
            );
            Err(Detail::ExpectationNotMet.because(why).into())
        }
        Err(Error::Refused(found))
            if found.detail == expect.detail && found.detail.code() == expect.code =>
        {
            Ok(BTreeMap::new())
        }
        Err(error) => Err(error.within(format_args!(
            "the case expects {} ({}), but",
            expect.detail, expect.code
        ))),
    }
}

fn validate_damaged(
    folder: &Path,
    file: &CaseFile,
    expect: &Expect,
    limits: Limits,
) -> Result<(), Error> {
    if expect.stage.is_none() {
        return Source::of_borrowed_case(folder, file, limits)?
            .validate(&|_| ())
            .map(drop);
    }
    // The damage exists only in a staged job.
    let scratch = Scratch::private(None)?;
    let source = scratch.path().join("source");
    stage_job(&TestCase::in_folder(folder, file.clone())?, &source)?;
    Source::open_job(&source, limits)?
        .validate(&|_| ())
        .map(drop)
}

/// Checks a case before loading it, so that a backend is never blamed for a fault in the case.
pub fn load_parsed(
    folder: &Path,
    mut file: CaseFile,
    limits: Limits,
) -> Result<(TestCase, BTreeSet<String>), Error> {
    check(folder, &file, limits)?;
    let warnings = std::mem::take(&mut file.warnings);
    Ok((TestCase::in_folder(folder, file)?, warnings))
}
