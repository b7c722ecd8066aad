//! Holds each blob of the Hugging Face cache to its name, which is its hash.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use reshardcheck_core::Hasher;
use reshardcheck_support::SystemError;
use reshardcheck_support::files::{folder_of, open_regular};
use reshardcheck_support::text::quoted;
use sha1::{Digest as _, Sha1};

use super::finding::{CheckCause, CheckFinding};

pub(super) struct HubBlob {
    /// The file in the snapshot that links to the blob.
    link: PathBuf,
    path: PathBuf,
    name: String,
    pub(super) len: u64,
}

/// Returns the blobs that these files link to, each once. A link that leads nowhere is left to the readers.
pub(super) fn blobs_of<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> Vec<HubBlob> {
    let blobs = files.into_iter().filter_map(|file| HubBlob::behind(file));
    let by_name: BTreeMap<_, _> = blobs.map(|blob| (blob.name.clone(), blob)).collect();
    by_name.into_values().collect()
}

impl HubBlob {
    fn behind(link: &Path) -> Option<Self> {
        let path = folder_of(link).join(fs::read_link(link).ok()?);
        let name = path.file_name()?.to_str()?.to_owned();
        let is_hash = matches!(hex::decode(&name).ok()?.len(), 20 | 32);
        let found = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        (is_hash && folder_of(&path).ends_with("blobs")).then(|| Self {
            link: link.to_owned(),
            path,
            name,
            len: found.len(),
        })
    }

    /// Returns a finding if the blob does not hash to its name. A large file is named by its SHA-256, and a
    /// small one as Git names it.
    pub(super) fn mismatch(
        &self,
        progress: &dyn Fn(u64),
    ) -> Result<Option<CheckFinding>, SystemError> {
        let failed = SystemError::io("read", &self.path);
        let is_git = self.name.len() == 40;
        let found = if is_git {
            let mut hasher = Sha1::new_with_prefix(format!("blob {}\0", self.len));
            self.read(|bytes| hasher.update(bytes), progress)
                .map_err(failed)?;
            hex::encode(hasher.finalize())
        } else {
            let mut hasher = Hasher::default();
            self.read(|bytes| hasher.update(bytes), progress)
                .map_err(failed)?;
            hex::encode(hasher.finish().bytes())
        };
        if found.eq_ignore_ascii_case(&self.name) {
            return Ok(None);
        }
        let message = format!(
            "{} is the blob {}, but its {} is {found}",
            quoted(&self.link.file_name().unwrap_or_default().to_string_lossy()),
            self.name,
            if is_git { "Git SHA-1" } else { "SHA-256" },
        );
        Ok(Some(
            CheckCause::BlobHashMismatch
                .because(message)
                .in_file(&self.link),
        ))
    }

    fn read(&self, mut take: impl FnMut(&[u8]), progress: &dyn Fn(u64)) -> io::Result<()> {
        let mut file = open_regular(&self.path)?;
        let mut buffer = vec![0; 1 << 18];
        while let len @ 1.. = file.read(&mut buffer)? {
            take(&buffer[..len]);
            progress(len as u64);
        }
        Ok(())
    }
}
