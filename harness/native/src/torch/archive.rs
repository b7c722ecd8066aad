//! What PyTorch keeps in its zip, and the CRCs of it.

use std::collections::BTreeMap;

use reshardcheck_format::{Checksum, Detail, Error, Limits, Refusal};
use reshardcheck_support::text::quoted;

use super::LEGACY_MAGIC;
use super::directory::{self, Entry};
use crate::excess::check_bytes;
use crate::window::{BLOCK, Window};

const PICKLE: &str = "data.pkl";
const STORAGES: &str = "data/";

#[derive(Default)]
pub(crate) struct Archive {
    /// The entries whose CRCs are still to check, by their names inside the zip's one folder.
    unread: BTreeMap<String, Entry>,
    /// Where the zip starts in its file.
    start: u64,
    /// False after `torch.serialization.set_crc32_options(False)`, which writes zeros.
    pub(crate) has_crcs: bool,
}

fn unsupported(what: &str) -> Error {
    Detail::FormatUnsupported.because(what).into()
}

impl Archive {
    /// Reads the headers, and checks the small entries that describe the archive.
    pub(crate) fn read(window: &mut Window, limits: Limits) -> Result<Self, Error> {
        refuse_other_formats(window)?;
        let entries = directory::read(window, limits)?;
        let has_crcs = entries.iter().any(|entry| entry.crc32 != 0);
        let mut archive = Self {
            unread: BTreeMap::new(),
            start: window.start,
            has_crcs,
        };
        let inner_name = |entry: &Entry| {
            entry
                .name
                .split_once('/')
                .map_or("", |(_, inner)| inner)
                .to_owned()
        };
        if !entries.iter().any(|entry| inner_name(entry) == PICKLE) {
            return Err(unsupported(
                "a zip without data.pkl, so not one that torch.save wrote",
            ));
        }
        if entries
            .iter()
            .any(|entry| inner_name(entry) == "constants.pkl")
        {
            return Err(unsupported(
                "TorchScript archives are not read; save the module's state_dict()",
            ));
        }
        for entry in entries {
            if !entry.is_plain {
                return Err(unsupported(
                    "compressed or encrypted zips are not read; torch.save writes neither",
                ));
            }
            let name = inner_name(&entry);
            if name != PICKLE && !name.starts_with(STORAGES) && entry.len <= BLOCK {
                let contents = archive.checked(window, &entry)?;
                if name == "byteorder" && contents != b"little" {
                    return Err(unsupported("big-endian checkpoints are not read"));
                }
            } else if let Some(twin) = archive.unread.insert(name, entry) {
                let why = format!("the zip holds {} twice", quoted(&twin.name));
                return Err(Detail::ShardMalformed.because(why).into());
            }
        }
        Ok(archive)
    }

    fn checked<'w>(&self, window: &'w mut Window, entry: &Entry) -> Result<&'w [u8], Error> {
        let contents = window.read(entry.at, entry.len)?;
        if self.has_crcs && crc32fast::hash(contents) != entry.crc32 {
            let why = format!("{} does not match its CRC-32", quoted(&entry.name));
            return Err(Detail::ChecksumMismatch.because(why).into());
        }
        Ok(contents)
    }

    pub(super) fn take_pickle(
        &mut self,
        window: &mut Window,
        limits: Limits,
    ) -> Result<Vec<u8>, Error> {
        let entry = self
            .unread
            .remove(PICKLE)
            .ok_or_else(|| unsupported("a zip without data.pkl"))?;
        check_bytes("its pickle", entry.len, limits.manifest_bytes)?;
        Ok(self.checked(window, &entry)?.to_vec())
    }

    /// The start in the file and the length of a storage, in bytes.
    pub(super) fn storage(&self, key: &str) -> Result<(u64, u64), Refusal> {
        // The key is the pickle's to choose, and is looked up once for each tensor that shares it.
        let entry = (key.len() <= Limits::IDENTIFIER_BYTES)
            .then(|| self.unread.get(&format!("{STORAGES}{key}")));
        let missing = || {
            Detail::PayloadKeyMissing.because(format!("the zip lacks its storage {}", quoted(key)))
        };
        entry
            .flatten()
            .map(|entry| (self.start + entry.at, entry.len))
            .ok_or_else(missing)
    }

    /// The byte ranges in the file of the storages that are not empty.
    pub(super) fn storage_ranges(&self) -> impl Iterator<Item = std::ops::Range<u64>> {
        let storages = self
            .unread
            .iter()
            .filter(|(name, entry)| name.starts_with(STORAGES) && entry.len > 0);
        storages.map(|(_, entry)| self.start + entry.at..self.start + entry.at + entry.len)
    }

    /// The CRCs that are left for whoever reads the data.
    pub(crate) fn checksums(&self, file: usize) -> impl Iterator<Item = Checksum> {
        self.unread
            .values()
            .filter(|entry| self.has_crcs && entry.len > 0)
            .map(move |entry| Checksum {
                file,
                start: self.start + entry.at,
                len: entry.len,
                crc32: entry.crc32,
            })
    }
}

fn refuse_other_formats(window: &mut Window) -> Result<(), Error> {
    let head = window.read(0, window.len.min(32))?;
    if head.first() == Some(&0x80)
        && head
            .windows(LEGACY_MAGIC.len())
            .any(|bytes| bytes == LEGACY_MAGIC)
    {
        return Err(unsupported(
            "the legacy torch.save format from before PyTorch 1.6 is not read; load it and save it again",
        ));
    }
    if head.starts_with(b"version https://git-lfs") {
        return Err(Detail::ShardMalformed
            .because("it looks like a Git LFS pointer; run `git lfs pull`")
            .into());
    }
    if !directory::LOCAL_HEADER.starts_with(&head[..head.len().min(4)]) {
        return Err(Detail::ShardMalformed
            .because("it does not start as a torch.save zip does")
            .into());
    }
    Ok(())
}
