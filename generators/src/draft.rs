//! Holds a case while it is made in memory: its records, its whole tensors, and the shards that are
//! cut from them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use reshardcheck_case::{CASE_FILE, Case, CaseFile, CaseFiles, Suite, to_canonical_json};
use reshardcheck_core::{Digest, Dtype, Hasher, Limits, Piece};
use serde_json::Value;

use crate::content::CaseContent;
use crate::record_edit::RecordEdit;
use crate::records::finish_records;
use crate::shard::{FileStyle, Shard, StoredTensor};
use crate::values::POISON;

/// A case that is being made in memory, which variations and damage may still change.
pub(crate) struct Draft {
    pub(crate) case: Case,
    pub(crate) oracles: BTreeMap<String, StoredTensor>,
    pub(crate) shards: BTreeMap<String, Shard>,
    /// Returns the byte that fills the padding of a rank.
    pub(crate) poison: fn(u64) -> u8,
    /// Whether the fragments say everything that the hint does, so that the hint may be dropped.
    pub(crate) hint_is_redundant: bool,
    /// The labels of an already published case, which replace the computed features.
    pub(crate) labels: Option<Vec<String>>,
    /// Whether fragments carry digests.
    pub(crate) has_digests: bool,
    pub(crate) file_style: FileStyle,
    pub(crate) record_edit: Option<RecordEdit>,
    pub(crate) file_edit: Option<FileEdit>,
}

/// A change to one shard's bytes.
pub(crate) struct FileEdit {
    pub(crate) file: String,
    pub(crate) change: FileChange,
}

/// A function that changes a file's bytes. The file is deleted if it returns `None`.
pub(crate) type FileChange = fn(Vec<u8>) -> Option<Vec<u8>>;

/// A case that has been generated in memory and is ready to run.
pub struct GeneratedCase {
    pub file: CaseFile,
    /// The case's safetensors files, including the oracle file.
    pub shards: CaseFiles,
}

impl Draft {
    pub(crate) fn new(case: Case, hint_is_redundant: bool) -> Self {
        Self {
            case,
            oracles: BTreeMap::new(),
            shards: BTreeMap::new(),
            poison: |_| POISON,
            hint_is_redundant,
            labels: None,
            has_digests: true,
            file_style: FileStyle::Library,
            record_edit: None,
            file_edit: None,
        }
    }

    /// Generates the whole tensors, and cuts every fragment from them.
    pub(crate) fn cut_shards(&mut self, content: &CaseContent) {
        for (tensor, generator) in content.value_generators() {
            let mut whole = StoredTensor::filled(tensor.dtype, &tensor.shape, 0);
            generator.fill(0, &mut whole.bytes);
            self.oracles.insert(tensor.name.clone(), whole);
        }
        for index in 0..self.case.fragments.len() {
            self.cut_fragment(index);
        }
        for index in 0..self.case.fragments.len() {
            self.digest_fragment(index);
        }
    }

    /// Recomputes a fragment's digest from its payload, if the case has digests.
    pub(crate) fn digest_fragment(&mut self, index: usize) {
        let digest = self.has_digests.then(|| self.region_digest(index));
        self.case.fragments[index].fragment_digest = digest;
    }

    pub(crate) fn region_digest(&self, index: usize) -> Digest {
        let mut hasher = Hasher::default();
        self.region_runs(index).for_each(|run| hasher.update(run));
        hasher.finish()
    }

    /// Copies a fragment's region from its whole tensor into its payload. A new payload starts out
    /// filled with poison.
    pub(crate) fn cut_fragment(&mut self, index: usize) {
        let piece = &self.case.fragments[index].piece;
        let whole = &self.oracles[&piece.logical_tensor_id].bytes;
        let poison = match piece.dtype {
            Dtype::Bool => 1,
            _ => (self.poison)(piece.rank().unwrap_or(0)),
        };
        let shard = self.shards.entry(piece.payload_file.clone()).or_default();
        let stored = shard
            .entry(piece.payload_key.clone())
            .or_insert_with(|| StoredTensor::filled(piece.dtype, piece.payload_shape(), poison));
        for run in byte_runs(piece) {
            stored.bytes[run.stored..][..run.len].copy_from_slice(&whole[run.whole..][..run.len]);
        }
    }

    pub(crate) fn payload(&mut self, index: usize) -> Option<&mut StoredTensor> {
        let piece = &self.case.fragments[index].piece;
        self.shards
            .get_mut(&piece.payload_file)?
            .get_mut(&piece.payload_key)
    }

    /// Returns the bytes that a fragment's payload now holds for its region.
    pub(crate) fn region_runs(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        let piece = &self.case.fragments[index].piece;
        let stored = &self.shards[&piece.payload_file][&piece.payload_key].bytes;
        byte_runs(piece).map(|run| &stored[run.stored..][..run.len])
    }

    pub(crate) fn into_files(mut self) -> CaseFiles {
        let mut files = self.take_shards();
        files.insert(CASE_FILE.to_owned(), to_canonical_json(&self.into_json()));
        files
    }

    /// Finishes the case. Returns `None` if damage has left it unreadable.
    pub(crate) fn into_generated(mut self) -> Option<GeneratedCase> {
        let shards = self.take_shards();
        let file = self.into_case_file()?;
        Some(GeneratedCase { file, shards })
    }

    /// Works like [`Self::into_generated`], but writes the safetensors files into `folder`.
    pub(crate) fn into_folder(mut self, folder: &Path) -> io::Result<Option<CaseFile>> {
        for (name, shard) in std::mem::take(&mut self.shards) {
            if self
                .file_edit
                .as_ref()
                .is_some_and(|edit| edit.file == name)
            {
                self.shards.insert(name, shard);
            } else {
                self.file_style.write_to(&shard, &folder.join(name))?;
            }
        }
        for (name, bytes) in self.take_edited_shards() {
            fs::write(folder.join(name), bytes)?;
        }
        FileStyle::Library.write_to(&self.take_oracles(), &folder.join(&self.case.oracle_file))?;
        Ok(self.into_case_file())
    }

    fn into_case_file(mut self) -> Option<CaseFile> {
        let has_faulty_records = self
            .case
            .expect
            .as_ref()
            .is_some_and(|expect| Suite::of_refusal(expect.detail) != Some(Suite::Refuse));
        let file = if has_faulty_records {
            // Only the parser can say what is left of such records.
            let text = String::from_utf8(to_canonical_json(&self.into_json())).ok()?;
            CaseFile::parse(&text, Limits::default()).ok()?
        } else {
            finish_records(&mut self.case, self.labels, self.hint_is_redundant);
            CaseFile {
                case: self.case,
                fault: None,
                raw_fragments: None,
                warnings: BTreeSet::new(),
            }
        };
        Some(file)
    }

    /// Serialises the safetensors files, including the oracle file.
    fn take_shards(&mut self) -> CaseFiles {
        let mut files = self.take_edited_shards();
        let oracles = FileStyle::Library.write(&self.take_oracles());
        files.insert(self.case.oracle_file.clone(), oracles);
        files
    }

    /// Serialises the shards, and changes the bytes of the one that damage acts on.
    fn take_edited_shards(&mut self) -> CaseFiles {
        let mut files = CaseFiles::new();
        for (name, shard) in std::mem::take(&mut self.shards) {
            files.insert(name, self.file_style.write(&shard));
        }
        if let Some(FileEdit { file, change }) = self.file_edit.take()
            && let Some(bytes) = files.remove(&file).and_then(change)
        {
            files.insert(file, bytes);
        }
        files
    }

    /// Returns the content of the oracle file, and records its digests.
    fn take_oracles(&mut self) -> Shard {
        let mut whole = Shard::new();
        for oracle in &mut self.case.oracles {
            if let Some(stored) = self.oracles.remove(&oracle.logical_tensor_id) {
                oracle.sha256 = Digest::of(&stored.bytes).to_string();
                whole.insert(oracle.payload_key.clone(), stored);
            }
        }
        whole
    }

    fn into_json(mut self) -> Value {
        finish_records(&mut self.case, self.labels, self.hint_is_redundant);
        let mut json = serde_json::json!(self.case);
        if let Some(edit) = self.record_edit {
            edit.apply(&mut json);
        }
        json
    }
}

/// A run of bytes that is contiguous both in a whole tensor and in a payload.
pub(crate) struct ByteRun {
    pub(crate) whole: usize,
    pub(crate) stored: usize,
    pub(crate) len: usize,
}

/// Returns the runs of a piece's region in row-major order. Each is a row, or one element if rows
/// are not stored contiguously.
pub(crate) fn byte_runs(piece: &Piece) -> impl Iterator<Item = ByteRun> {
    let width = piece.dtype.width();
    piece.rows().flat_map(move |row| {
        let len = if row.step == 1 { row.len } else { 1 };
        (0..row.len / len).map(move |number| ByteRun {
            whole: (row.global + number) as usize * width,
            stored: (row.stored + number * row.step) as usize * width,
            len: len as usize * width,
        })
    })
}
