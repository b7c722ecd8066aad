//! What PyTorch keeps in its zip, and the CRCs of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;

use reshardcheck_core::{Checksum, Detail, Error, Limits, Refusal};
use reshardcheck_support::text::quoted;

use super::directory::{self, LOCAL_HEADER, ZipEntry};
use super::legacy;
use super::storage_class::storage_dtype;
use crate::excess::check_bytes;
use crate::folder::NamedFile;
use crate::pickle::{Pickled, unpickle};
use crate::window::{BLOCK, SMALL_RANGE, Window};

const PICKLE: &str = "data.pkl";
const STORAGES: &str = "data/";
/// The pickled number that a file began with before PyTorch 1.6.
const LEGACY_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// The opcode that a pickle starts with.
const PROTOCOL: u8 = 0x80;

#[derive(Default)]
pub(crate) struct Archive {
    /// The entries by their names inside the zip's one folder. Those that describe the archive are
    /// left out.
    entries: BTreeMap<String, ZipEntry>,
    /// Where the zip starts in its file.
    start: u64,
    /// Whether the zip has CRCs. After `torch.serialization.set_crc32_options(False)` it has zeros.
    has_crcs: bool,
}

/// What was found in a zip's pickle.
pub(crate) struct Unpickled<T> {
    pub(crate) found: T,
    /// The CRCs that are left for whoever reads the data, or `None` if the zip has none.
    pub(crate) checksums: Option<Vec<Checksum>>,
}

/// Hands the saved object to `inspect`.
pub(crate) fn load<T>(
    window: &mut Window,
    limits: Limits,
    inspect: impl FnOnce(Pickled, &Archive) -> Result<T, Refusal>,
) -> Result<Unpickled<T>, Error> {
    let mut archive = Archive::read(window, limits)?;
    let no_pickle = || unsupported("a zip without data.pkl, so not one that torch.save wrote");
    let entry = archive.entries.remove(PICKLE).ok_or_else(no_pickle)?;
    check_bytes("its pickle", entry.len, limits.manifest_bytes)?;
    let path = window.path;
    let bytes = archive.checked(window, &entry)?;
    let pickle = unpickle(bytes, entry.len, path, Detail::ShardMalformed, limits)?;
    Ok(Unpickled {
        found: inspect(pickle.root(), &archive)?,
        checksums: archive.into_checksums(window)?,
    })
}

/// Hands the saved object of a whole file to `inspect`. Refusals name the file.
pub(crate) fn load_file<T>(
    file: &NamedFile,
    limits: Limits,
    inspect: impl FnOnce(Pickled, &Archive) -> Result<T, Refusal>,
) -> Result<Unpickled<T>, Error> {
    let (handle, len) = file.open()?;
    let mut window = Window::new(&handle, &file.path, 0, len);
    let loaded = if is_legacy(window.read(0, len.min(32))?) {
        load_legacy(&handle, file, len, limits, inspect)
    } else {
        load(&mut window, limits, inspect)
    };
    loaded.map_err(|error| file.blame_error(error))
}

/// Reads a file in the format from before PyTorch 1.6 as if it were a zip without CRCs.
fn load_legacy<T>(
    handle: &File,
    file: &NamedFile,
    len: u64,
    limits: Limits,
    inspect: impl FnOnce(Pickled, &Archive) -> Result<T, Refusal>,
) -> Result<Unpickled<T>, Error> {
    let width_of = |class: Pickled| Some(storage_dtype(class.global()?).ok()?.width() as u64);
    let contents = legacy::read(handle, &file.path, len, limits, width_of)?;
    let mut archive = Archive::default();
    for (key, bytes) in contents.storages {
        let entry = ZipEntry {
            name: format!("{STORAGES}{key}"),
            at: bytes.start,
            len: bytes.end - bytes.start,
            crc32: 0,
            is_plain: true,
        };
        archive.entries.insert(entry.name.clone(), entry);
    }
    Ok(Unpickled {
        found: inspect(contents.pickle.root(), &archive)?,
        checksums: None,
    })
}

/// Whether a file that starts with these bytes was written by `torch.save`.
pub(crate) fn starts_as_torch_save(head: &[u8]) -> bool {
    // PyTorch writes its pickle first, which tells its zips from all the others.
    head.starts_with(LOCAL_HEADER) && contains(head, b"/data.pkl") || is_legacy(head)
}

/// Whether the file can be read, and starts as one of `torch.save` does.
pub(crate) fn is_torch_save(file: &NamedFile) -> bool {
    file.head(512).is_ok_and(|head| starts_as_torch_save(&head))
}

fn is_legacy(head: &[u8]) -> bool {
    head.first() == Some(&PROTOCOL) && contains(head, LEGACY_MAGIC)
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

fn unsupported(what: &str) -> Error {
    Detail::FormatUnsupported.because(what).into()
}

impl Archive {
    /// Reads the headers, and checks the small entries that describe the archive.
    fn read(window: &mut Window, limits: Limits) -> Result<Self, Error> {
        refuse_other_formats(window.read(0, window.len.min(32))?)?;
        let entries = directory::read(window, limits)?;
        let mut archive = Self {
            entries: BTreeMap::new(),
            start: window.start,
            has_crcs: entries.iter().any(|entry| entry.crc32 != 0),
        };
        if entries
            .iter()
            .any(|entry| inner_name(entry) == "constants.pkl")
        {
            let why = "TorchScript archives are not read; save the module's state_dict()";
            return Err(unsupported(why));
        }
        for entry in entries {
            if !entry.is_plain {
                let why = "compressed or encrypted zips are not read; torch.save writes neither";
                return Err(unsupported(why));
            }
            let name = inner_name(&entry);
            if name != PICKLE && !name.starts_with(STORAGES) && entry.len <= BLOCK {
                let contents = archive.checked(window, &entry)?;
                if name == "byteorder" && contents != b"little" {
                    return Err(unsupported("big-endian checkpoints are not read"));
                }
            } else if let Some(twin) = archive.entries.insert(name.to_owned(), entry) {
                let why = format!("the zip holds {} twice", quoted(&twin.name));
                return Err(Detail::ShardMalformed.because(why).into());
            }
        }
        Ok(archive)
    }

    fn checked<'w>(&self, window: &'w mut Window, entry: &ZipEntry) -> Result<&'w [u8], Error> {
        let contents = window.read(entry.at, entry.len)?;
        if self.has_crcs && crc32fast::hash(contents) != entry.crc32 {
            let why = format!("{} does not match its CRC-32", quoted(&entry.name));
            return Err(Detail::ChecksumMismatch.because(why).into());
        }
        Ok(contents)
    }

    /// Returns the CRC of each storage, which tells whether two zips hold the same values.
    pub(crate) fn storage_crcs(&self) -> Vec<u32> {
        let storages = self
            .entries
            .iter()
            .filter(|(name, _)| name.starts_with(STORAGES));
        storages.map(|(_, entry)| entry.crc32).collect()
    }

    /// Returns the bytes of a storage in the file.
    pub(super) fn storage(&self, key: &str) -> Result<Range<u64>, Refusal> {
        // The key is the pickle's to choose, and is looked up once for each tensor that shares it.
        if key.len() <= Limits::IDENTIFIER_BYTES
            && let Some(entry) = self.entries.get(&format!("{STORAGES}{key}"))
        {
            let start = self.start + entry.at;
            return Ok(start..start + entry.len);
        }
        let why = format!("the zip lacks its storage {}", quoted(key));
        Err(Detail::PayloadKeyMissing.because(why))
    }

    /// Returns the CRCs that are left to check. A small zip is in memory already, so its CRCs are
    /// checked at once.
    fn into_checksums(self, window: &mut Window) -> Result<Option<Vec<Checksum>>, Error> {
        if !self.has_crcs {
            return Ok(None);
        }
        let mut checksums = Vec::new();
        for entry in self.entries.values().filter(|entry| entry.len > 0) {
            if window.len <= SMALL_RANGE {
                self.checked(window, entry)?;
                continue;
            }
            checksums.push(Checksum {
                file: 0,
                start: self.start + entry.at,
                len: entry.len,
                crc32: entry.crc32,
            });
        }
        Ok(Some(checksums))
    }
}

fn inner_name(entry: &ZipEntry) -> &str {
    entry.name.split_once('/').map_or("", |(_, inner)| inner)
}

fn refuse_other_formats(head: &[u8]) -> Result<(), Error> {
    let malformed = |why| Err(Detail::ShardMalformed.because(why).into());
    if matches!(head, [PROTOCOL, 2..=5, ..]) {
        return Err(unsupported(
            "a bare pickle is not read; load it and save it with torch.save",
        ));
    }
    if head.starts_with(b"version https://git-lfs") {
        return malformed("it looks like a Git LFS pointer; run `git lfs pull`");
    }
    if !LOCAL_HEADER.starts_with(&head[..head.len().min(4)]) {
        return malformed("it does not start as a torch.save zip does");
    }
    Ok(())
}
