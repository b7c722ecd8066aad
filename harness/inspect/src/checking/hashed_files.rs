//! Holds files to the hashes that their folder gives: the names of blobs in the Hugging Face cache, and the
//! lines of Meta's `checklist.chk`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use md5::Md5;
use reshardcheck_core::{Detail, Hasher};
use reshardcheck_support::SystemError;
use reshardcheck_support::files::{folder_of, is_plain_name, open_regular, read_text};
use reshardcheck_support::text::quoted;
use sha1::{Digest as _, Sha1};

use super::finding::{CheckCause, CheckFinding};

const CHECKLIST: &str = "checklist.chk";
const LARGEST_CHECKLIST: u64 = 1 << 20;

/// A file, and the hash that it should have.
pub(super) struct HashedFile {
    path: PathBuf,
    kind: HashKind,
    /// The hash in hexadecimal.
    expected: String,
    pub(super) len: u64,
}

#[derive(Clone, Copy, strum::Display)]
enum HashKind {
    /// The cache names a large blob by this.
    #[strum(to_string = "SHA-256")]
    Sha256,
    /// The cache names a small blob as Git does.
    #[strum(to_string = "Git SHA-1")]
    GitSha1,
    /// Meta's checklist has these.
    #[strum(to_string = "MD5")]
    Md5,
}

/// Returns the files among these, or listed by them, whose hash is known. A blob that several link to comes
/// once. A file that is absent is left to the readers.
pub(super) fn hashed_files<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> Vec<HashedFile> {
    let mut blobs = BTreeMap::new();
    let mut listed = Vec::new();
    for file in files {
        blobs.extend(HashedFile::blob(file).map(|blob| (blob.expected.clone(), blob)));
        if file.ends_with(CHECKLIST) {
            let text = read_text(file, LARGEST_CHECKLIST, "a checklist").unwrap_or_default();
            let lines = text.lines();
            listed.extend(lines.filter_map(|line| HashedFile::listed(folder_of(file), line)));
        }
    }
    blobs.into_values().chain(listed).collect()
}

impl HashedFile {
    fn new(path: PathBuf, kind: HashKind, expected: &str) -> Option<Self> {
        let found = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some(Self {
            path,
            kind,
            expected: expected.to_owned(),
            len: found.len(),
        })
    }

    fn blob(link: &Path) -> Option<Self> {
        let blob = folder_of(link).join(fs::read_link(link).ok()?);
        let name = blob.file_name()?.to_str()?;
        let kind = match hex::decode(name).ok()?.len() {
            _ if !folder_of(&blob).ends_with("blobs") => return None,
            20 => HashKind::GitSha1,
            32 => HashKind::Sha256,
            _ => return None,
        };
        Self::new(link.to_owned(), kind, name)
    }

    /// Reads one line of `md5sum`'s output. Only the weights count, because users edit `params.json` on purpose.
    fn listed(folder: &Path, line: &str) -> Option<Self> {
        let (hash, name) = line.trim().split_once(char::is_whitespace)?;
        let name = name.trim_start().trim_start_matches(['*', '.', '/']);
        if !is_plain_name(name) || !name.ends_with(".pth") {
            return None;
        }
        Self::new(folder.join(name), HashKind::Md5, hash)
    }

    /// Returns a finding if the file has another hash than it should.
    pub(super) fn mismatch(
        &self,
        progress: &dyn Fn(u64),
    ) -> Result<Option<CheckFinding>, SystemError> {
        let found = self
            .hash(progress)
            .map_err(SystemError::io("read", &self.path))?;
        if found.eq_ignore_ascii_case(&self.expected) {
            return Ok(None);
        }
        let name = quoted(&self.path.file_name().unwrap_or_default().to_string_lossy());
        let Self { kind, expected, .. } = self;
        let finding = match kind {
            HashKind::Md5 => CheckCause::Damage(Detail::ChecksumMismatch).because(format!(
                "{name} has the {kind} {found}, but {CHECKLIST} lists {}",
                quoted(expected)
            )),
            HashKind::Sha256 | HashKind::GitSha1 => CheckCause::BlobHashMismatch.because(format!(
                "{name} is the blob {expected}, but its {kind} is {found}"
            )),
        };
        Ok(Some(finding.in_file(&self.path)))
    }

    fn hash(&self, progress: &dyn Fn(u64)) -> io::Result<String> {
        match self.kind {
            HashKind::Sha256 => {
                let mut hasher = Hasher::default();
                self.read(|bytes| hasher.update(bytes), progress)?;
                Ok(hex::encode(hasher.finish().bytes()))
            }
            HashKind::GitSha1 => {
                let mut hasher = Sha1::new_with_prefix(format!("blob {}\0", self.len));
                self.read(|bytes| hasher.update(bytes), progress)?;
                Ok(hex::encode(hasher.finalize()))
            }
            HashKind::Md5 => {
                let mut hasher = Md5::new();
                self.read(|bytes| hasher.update(bytes), progress)?;
                Ok(hex::encode(hasher.finalize()))
            }
        }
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
