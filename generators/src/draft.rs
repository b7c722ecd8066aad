//! A case being made in memory: records, whole tensors, and the shards cut from them.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_case::{CASE_FILE, Case, CaseFile, CaseFiles, Suite, to_canonical_json};
use reshardcheck_core::{Digest, Dtype, Limits, Piece};
use serde_json::Value;

use crate::record_edit::RecordEdit;
use crate::records::seal;
use crate::scene::Scene;
use crate::shard::{FileStyle, Shard, Stored};
use crate::values::POISON;

pub(crate) struct Draft {
    pub(crate) case: Case,
    pub(crate) oracles: BTreeMap<String, Stored>,
    pub(crate) shards: BTreeMap<String, Shard>,
    /// The byte that fills a rank's padding.
    pub(crate) poison: fn(u64) -> u8,
    /// Whether the case can do without its hint.
    pub(crate) hint_is_evident: bool,
    /// Labels that a published case already has, in place of the computed features.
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

/// The file is deleted if this gives `None`.
pub(crate) type FileChange = fn(Vec<u8>) -> Option<Vec<u8>>;

/// A case in memory, ready to run.
pub struct Made {
    pub file: CaseFile,
    /// Its safetensors files, the oracles' too.
    pub shards: CaseFiles,
}

impl Draft {
    pub(crate) fn new(case: Case, hint_is_evident: bool) -> Self {
        Self {
            case,
            oracles: BTreeMap::new(),
            shards: BTreeMap::new(),
            poison: |_| POISON,
            hint_is_evident,
            labels: None,
            has_digests: true,
            file_style: FileStyle::Library,
            record_edit: None,
            file_edit: None,
        }
    }

    /// Makes the whole tensors, and cuts every fragment from them.
    pub(crate) fn cut_shards(&mut self, scene: &Scene) {
        for (tensor, sequence) in scene.sequences() {
            let mut bytes = vec![0; tensor.bytes() as usize];
            sequence.fill(0, &mut bytes);
            let whole = Stored {
                dtype: tensor.dtype,
                shape: tensor.shape.clone(),
                bytes,
            };
            self.oracles.insert(tensor.name.clone(), whole);
        }
        for index in 0..self.case.fragments.len() {
            self.cut_fragment(index);
        }
        for index in 0..self.case.fragments.len() {
            self.digest_fragment(index);
        }
    }

    /// Makes a fragment's digest, if there are digests, true to its payload as it is now.
    pub(crate) fn digest_fragment(&mut self, index: usize) {
        let digest = self
            .has_digests
            .then(|| Digest::of(&self.region_bytes(index)));
        self.case.fragments[index].fragment_digest = digest;
    }

    /// Copies a fragment's region from its whole tensor into its poisoned payload.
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
            .or_insert_with(|| Stored::filled(piece.dtype, piece.payload_shape(), poison));
        for run in byte_runs(piece) {
            stored.bytes[run.stored..][..run.len].copy_from_slice(&whole[run.whole..][..run.len]);
        }
    }

    pub(crate) fn payload(&mut self, index: usize) -> Option<&mut Stored> {
        let piece = &self.case.fragments[index].piece;
        self.shards
            .get_mut(&piece.payload_file)?
            .get_mut(&piece.payload_key)
    }

    /// A fragment's region as its payload has it now.
    pub(crate) fn region_bytes(&self, index: usize) -> Vec<u8> {
        let piece = &self.case.fragments[index].piece;
        let stored = &self.shards[&piece.payload_file][&piece.payload_key].bytes;
        let mut bytes = Vec::with_capacity(piece.elements() as usize * piece.dtype.width());
        for run in byte_runs(piece) {
            bytes.extend_from_slice(&stored[run.stored..][..run.len]);
        }
        bytes
    }

    pub(crate) fn into_files(mut self) -> CaseFiles {
        let mut files = self.take_shards();
        files.insert(CASE_FILE.to_owned(), to_canonical_json(&self.into_json()));
        files
    }

    /// `None` if damage has left the case unreadable.
    pub(crate) fn into_made(mut self) -> Option<Made> {
        let shards = self.take_shards();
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
            seal(&mut self.case, self.labels, self.hint_is_evident);
            CaseFile {
                case: self.case,
                fault: None,
                raw_fragments: None,
                warnings: BTreeSet::new(),
            }
        };
        Some(Made { file, shards })
    }

    /// The safetensors files, the oracles' too.
    fn take_shards(&mut self) -> CaseFiles {
        let mut files = CaseFiles::new();
        for (name, shard) in std::mem::take(&mut self.shards) {
            files.insert(name, self.file_style.write(&shard));
        }
        if let Some(FileEdit { file, change }) = self.file_edit.take()
            && let Some(bytes) = files.remove(&file).and_then(change)
        {
            files.insert(file, bytes);
        }
        let mut whole = Shard::new();
        for oracle in &mut self.case.oracles {
            if let Some(stored) = self.oracles.remove(&oracle.logical_tensor_id) {
                oracle.sha256 = Digest::of(&stored.bytes).to_string();
                whole.insert(oracle.payload_key.clone(), stored);
            }
        }
        files.insert(
            self.case.oracle_file.clone(),
            FileStyle::Library.write(&whole),
        );
        files
    }

    fn into_json(mut self) -> Value {
        seal(&mut self.case, self.labels, self.hint_is_evident);
        let mut json = serde_json::json!(self.case);
        if let Some(edit) = self.record_edit {
            edit.apply(&mut json);
        }
        json
    }
}

/// Bytes that follow each other both in a whole tensor and in a payload.
pub(crate) struct ByteRun {
    pub(crate) whole: usize,
    pub(crate) stored: usize,
    pub(crate) len: usize,
}

/// A piece's region in row-major order: by rows, or by elements where a row is not stored in one run.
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
