use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};

use reshardcheck_core::{Detail, Limits};
use reshardcheck_engine::Source;
use reshardcheck_formats::{OpenError, Opened, ReadOptions, Survey, survey};
use serde_json::{Value, json};
use tempfile::TempDir;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

/// Dtype, shape and digest by name, as in an `expected.json`.
pub(crate) type Digests = BTreeMap<String, Value>;

pub(crate) fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    fixtures().join(name).join("checkpoint")
}

pub(crate) fn expected_in(folder: &Path) -> Digests {
    serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap()
}

pub(crate) fn expected(name: &str) -> Digests {
    expected_in(&fixtures().join(name))
}

/// Holds each checkpoint under `root` to its `expected.json`, and returns how many there were.
pub(crate) fn check_all(root: &Path) -> usize {
    let folders = fs::read_dir(root)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let folders: Vec<PathBuf> = folders
        .filter(|folder| folder.join("expected.json").exists())
        .collect();
    for folder in &folders {
        let expected = expected_in(folder);
        let options = ReadOptions {
            optimizer: expected.keys().any(|name| name.ends_with(".exp_avg")),
            ..ReadOptions::default()
        };
        let found = digests_with(&folder.join("checkpoint"), &options);
        assert_eq!(
            found.unwrap_or_else(|error| panic!("{folder:?}: {error}")),
            expected,
            "{folder:?}"
        );
    }
    folders.len()
}

pub(crate) fn surveyed(path: &Path) -> Survey {
    survey(path, Limits::default()).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

pub(crate) fn open_with(path: &Path, options: &ReadOptions) -> Result<Opened, OpenError> {
    survey(path, options.limits)?.model()?.open(options)
}

pub(crate) fn opened(path: &Path) -> Opened {
    open_with(path, &ReadOptions::default()).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

/// Opens and validates, as `reshardcheck digest` does.
pub(crate) fn digests(path: &Path) -> Result<Digests, OpenError> {
    digests_with(path, &ReadOptions::default())
}

fn digests_with(path: &Path, options: &ReadOptions) -> Result<Digests, OpenError> {
    let checkpoint = open_with(path, options)?.checkpoint;
    let tensors = Source::of_checkpoint(path, checkpoint, options.limits)?.validate(&|_| {})?;
    let described = tensors.into_iter().map(|(name, it)| {
        (
            name,
            json!({"dtype": it.dtype, "shape": it.shape, "sha256": it.sha256}),
        )
    });
    Ok(described.collect())
}

/// Some fault, or the variant that is not read, has this detail and mentions this.
#[track_caller]
pub(crate) fn assert_refused(path: &Path, detail: Detail, mention: &str) {
    let refusals = match digests(path) {
        Err(OpenError::Damaged(faults)) => faults,
        Err(OpenError::Unsupported(variant)) => vec![variant],
        other => panic!("expected {detail}, got {other:?}"),
    };
    let found = refusals
        .iter()
        .any(|it| it.detail == detail && it.message.contains(mention));
    assert!(found, "no {detail} mentions {mention}: {refusals:#?}");
}

pub(crate) fn swap(folder: &Path, first: &str, second: &str) {
    let spare = folder.join("spare");
    fs::rename(folder.join(first), &spare).unwrap();
    fs::rename(folder.join(second), folder.join(first)).unwrap();
    fs::rename(spare, folder.join(second)).unwrap();
}

/// Copies a file of a fixture, and makes the folders that it goes into.
pub(crate) fn copy_file(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::copy(from, to).unwrap();
}

#[track_caller]
pub(crate) fn assert_caveat(path: &Path, mention: &str) {
    let caveats = opened(path).caveats;
    assert!(
        caveats.iter().any(|caveat| caveat.contains(mention)),
        "{caveats:?}"
    );
}

pub(crate) fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

pub(crate) fn scratch() -> TempDir {
    tempfile::tempdir().unwrap()
}

pub(crate) fn copy_of(name: &str) -> TempDir {
    let copy = scratch();
    copy_tree(&fixture(name), copy.path());
    copy
}

pub(crate) fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Replaces the first occurrence, which there must be.
pub(crate) fn replace(bytes: &mut Vec<u8>, old: &[u8], new: &[u8]) {
    let at = bytes
        .windows(old.len())
        .position(|window| window == old)
        .expect("the bytes to replace");
    bytes.splice(at..at + old.len(), new.iter().copied());
}

pub(crate) fn zip_of<'a>(entries: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// The names and the contents of a zip's entries.
fn zip_entries(path: &Path) -> Vec<(String, Vec<u8>)> {
    let mut zip = ZipArchive::new(fs::File::open(path).unwrap()).unwrap();
    let mut entries = Vec::new();
    for index in 0..zip.len() {
        let mut entry = zip.by_index(index).unwrap();
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        entries.push((String::from_utf8(entry.name_raw().to_vec()).unwrap(), bytes));
    }
    entries
}

/// Changes the entry of a `torch.save` file whose name has this ending, and keeps the CRCs right.
pub(crate) fn edit_entry(path: &Path, ending: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut entries = zip_entries(path);
    let (_, bytes) = entries
        .iter_mut()
        .find(|(name, _)| name.ends_with(ending))
        .unwrap();
    change(bytes);
    let entries = entries
        .iter()
        .map(|(name, bytes)| (name.as_str(), bytes.as_slice()));
    fs::write(path, zip_of(entries)).unwrap();
}

/// The name of the first entry of a `torch.save` file that starts with these bytes.
pub(crate) fn entry_holding(path: &Path, content: &[u8]) -> String {
    let mut entries = zip_entries(path).into_iter();
    entries
        .find(|(_, bytes)| bytes.starts_with(content))
        .unwrap()
        .0
}
