use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};

use reshardcheck_engine::Source;
use reshardcheck_format::{Detail, Error, Limits};
use reshardcheck_native::{Opened, open};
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
        let found = digests(&folder.join("checkpoint"))
            .unwrap_or_else(|error| panic!("{folder:?}: {error}"));
        assert_eq!(found, expected_in(folder), "{folder:?}");
    }
    folders.len()
}

pub(crate) fn opened(path: &Path) -> Opened {
    open(path, Limits::default()).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

/// Opens and validates, as `reshardcheck digest` does.
pub(crate) fn digests(path: &Path) -> Result<Digests, Error> {
    let checkpoint = open(path, Limits::default())?.checkpoint;
    let tensors = Source::of_checkpoint(path, checkpoint, Limits::default())?.validate(&|_| {})?;
    let described = tensors.into_iter().map(|(name, it)| {
        (
            name,
            json!({"dtype": it.dtype, "shape": it.shape, "sha256": it.sha256}),
        )
    });
    Ok(described.collect())
}

#[track_caller]
pub(crate) fn assert_refused(path: &Path, detail: Detail, mention: &str) {
    match digests(path) {
        Err(Error::Refused(refusal)) => {
            assert!(
                refusal.detail == detail && refusal.message.contains(mention),
                "{refusal}"
            );
        }
        other => panic!("expected {detail}, got {other:?}"),
    }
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

/// Changes the entry of a `torch.save` file whose name has this ending, and keeps the CRCs right.
pub(crate) fn edit_entry(path: &Path, ending: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut zip = ZipArchive::new(fs::File::open(path).unwrap()).unwrap();
    let mut entries = Vec::new();
    for index in 0..zip.len() {
        let (mut entry, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        entries.push((String::from_utf8(entry.name_raw().to_vec()).unwrap(), bytes));
    }
    change(
        &mut entries
            .iter_mut()
            .find(|(name, _)| name.ends_with(ending))
            .unwrap()
            .1,
    );
    fs::write(
        path,
        zip_of(
            entries
                .iter()
                .map(|(name, bytes)| (name.as_str(), bytes.as_slice())),
        ),
    )
    .unwrap();
}
