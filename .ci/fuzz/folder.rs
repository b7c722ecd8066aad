//! What the targets of the checkpoint readers share: an input is a folder of files.
//!
//! Files are joined by [`SEPARATOR`], and each is its name, a newline and its content. So a mutation
//! changes a file's bytes or its length, and leaves the other files as they are.

use std::fs;
use std::path::Path;

use reshardcheck_core::{Checkpoint, Limits};
use reshardcheck_formats::{ReadOptions, survey};
use reshardcheck_support::files::is_plain_name;

const SEPARATOR: &[u8] = b"\n--file--";
/// Low enough that what the limits allow fits the fuzzer's memory and time.
const LIMITS: Limits = Limits {
    manifest_bytes: 1 << 24,
    fragments: 1 << 16,
};

/// Writes the folder, and opens each of its parts that has a format of one of these names.
pub fn read_parts(input: &[u8], formats: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let starts = memchr::memmem::find_iter(input, SEPARATOR);
    let mut start = 0;
    for end in starts.chain([input.len()]) {
        write_file(folder.path(), &input[start..end]);
        start = end + SEPARATOR.len();
    }
    let Ok(survey) = survey(folder.path(), LIMITS) else {
        return;
    };
    let options = ReadOptions {
        limits: LIMITS,
        optimizer: true,
        config: None,
    };
    for part in survey
        .parts
        .iter()
        .filter(|part| formats.contains(&part.format))
    {
        if let Ok(opened) = part.open(&options) {
            check_promises(&opened.checkpoint);
        }
    }
}

/// A name that cannot be a file's inside the folder is passed over.
fn write_file(folder: &Path, file: &[u8]) -> Option<()> {
    let newline = memchr::memchr(b'\n', file)?;
    let name = str::from_utf8(&file[..newline]).ok()?;
    if !name.split('/').all(is_plain_name) {
        return None;
    }
    let path = folder.join(name);
    fs::create_dir_all(path.parent()?).ok()?;
    fs::write(path, &file[newline + 1..]).ok()
}

/// What whoever reads a checkpoint relies on.
fn check_promises(checkpoint: &Checkpoint) {
    let len_of = |file: usize| fs::metadata(&checkpoint.files[file]).unwrap().len();
    for chunk in &checkpoint.chunks {
        let tensor = &checkpoint.tensors[chunk.tensor];
        assert_eq!(chunk.region.axes(), tensor.shape.len());
        assert!((0..tensor.shape.len()).all(|axis| chunk.region.end(axis) <= tensor.shape[axis]));
        assert!(chunk.start + chunk.span() * tensor.dtype.width() as u64 <= len_of(chunk.file));
    }
    for checksum in &checkpoint.checksums {
        assert!(checksum.start + checksum.len <= len_of(checksum.file));
    }
}
