//! Writes a sound case straight to a folder, a little at a time, for cases that are too large for
//! memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use rayon::prelude::*;
use reshardcheck_case::{CASE_FILE, Case, by_payload, to_canonical_json};
use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Detail, Digest, Dtype, Error, Hasher, Piece};
use reshardcheck_support::files::{create_zeroed, read_at, require_space, write_at};

use crate::content::CaseContent;
use crate::joined_writes::JoinedWrites;
use crate::records::finish_records;
use crate::values::{POISON, ValueGenerator};

const STEP_BYTES: u64 = 1 << 20;

/// A function that writes a named tensor, whole and row-major, at a position in the oracle file.
pub(crate) type TensorWriter<'a> = &'a (dyn Fn(&str, &File, u64) -> io::Result<()> + Sync);

/// A case's records and the planned header of each of its files.
pub(crate) struct FilePlan {
    case: Case,
    shards: BTreeMap<String, PlannedFile>,
    oracles: PlannedFile,
}

struct PlannedFile {
    header: Header,
    header_bytes: Vec<u8>,
}

/// The file and the byte at which a stored tensor starts.
#[derive(Clone, Copy)]
struct FilePosition<'a> {
    file: &'a File,
    start: u64,
}

impl PlannedFile {
    fn new<'a>(tensors: impl Iterator<Item = (&'a str, Dtype, &'a [u64])>) -> Result<Self, Error> {
        let too_large = || Detail::IntegerOverflow.because("the case is too large to store");
        let (header, header_bytes) = Header::plan(tensors).ok_or_else(too_large)?;
        Ok(Self {
            header,
            header_bytes,
        })
    }

    fn create(&self, path: &Path) -> io::Result<()> {
        create_zeroed(path, self.header.file_len)?.write_all(&self.header_bytes)
    }

    fn create_poisoned(&self, path: &Path) -> io::Result<()> {
        self.create(path)?;
        let file = open(path)?;
        for entry in self.header.entries.values() {
            let is_bool = entry.dtype() == Some(Dtype::Bool);
            let poison = vec![if is_bool { 1 } else { POISON }; entry.len.min(STEP_BYTES) as usize];
            for step in steps(entry.len) {
                write_at(&file, &poison[..step.len], entry.start + step.start)?;
            }
        }
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

impl FilePlan {
    pub(crate) fn new(case: Case) -> Result<Self, Error> {
        let mut shards = BTreeMap::new();
        for (name, payloads) in by_payload(case.fragments.iter().map(|fragment| &fragment.piece)) {
            let stored = payloads
                .iter()
                .map(|(&key, pieces)| (key, pieces[0].dtype, pieces[0].payload_shape()));
            shards.insert(name.to_owned(), PlannedFile::new(stored)?);
        }
        let mut whole: Vec<_> = case
            .oracles
            .iter()
            .map(|oracle| (&*oracle.payload_key, oracle.dtype, &*oracle.shape))
            .collect();
        whole.sort();
        let oracles = PlannedFile::new(whole.into_iter())?;
        Ok(Self {
            case,
            shards,
            oracles,
        })
    }

    pub(crate) fn bytes(&self) -> u64 {
        let files = self.shards.values().chain([&self.oracles]);
        files.map(|file| file.header.file_len).sum()
    }

    /// Writes the case into an empty folder, with values generated from `content`.
    pub(crate) fn write_generated(self, folder: &Path, content: &CaseContent) -> Result<(), Error> {
        let tensors: BTreeMap<_, _> = content
            .value_generators()
            .map(|(tensor, generator)| (&*tensor.name, (tensor, generator)))
            .collect();
        self.write_with(folder, &|name, file, start| {
            let (tensor, generator) = &tensors[name];
            write_values(generator, tensor.bytes(), FilePosition { file, start })
        })
    }

    pub(crate) fn write_with(
        mut self,
        folder: &Path,
        write_tensor: TensorWriter,
    ) -> Result<(), Error> {
        require_space(folder, self.bytes())?;
        self.write_tensors(folder, write_tensor)
            .map_err(Error::io("write a case in", folder))?;
        finish_records(&mut self.case, None, false);
        let path = folder.join(CASE_FILE);
        fs::write(&path, to_canonical_json(&self.case)).map_err(Error::io("write", &path))
    }

    /// Writes the oracles, cuts the shards from them, and fills in the digests of both.
    fn write_tensors(&mut self, folder: &Path, write_tensor: TensorWriter) -> io::Result<()> {
        let oracle_path = folder.join(&self.case.oracle_file);
        self.oracles.create(&oracle_path)?;
        let file = &open(&oracle_path)?;
        let mut wholes = BTreeMap::new();
        for oracle in &self.case.oracles {
            let start = self.oracles.header.entries[&oracle.payload_key].start;
            wholes.insert(
                oracle.logical_tensor_id.clone(),
                FilePosition { file, start },
            );
        }
        wholes
            .par_iter()
            .try_for_each(|(name, whole)| write_tensor(name, file, whole.start))?;
        self.shards
            .par_iter()
            .try_for_each(|(name, shard)| shard.create_poisoned(&folder.join(name)))?;

        let digest_oracles = || {
            self.case.oracles.par_iter_mut().try_for_each(|oracle| {
                let len = self.oracles.header.entries[&oracle.payload_key].len;
                oracle.sha256 = digest(wholes[&oracle.logical_tensor_id], len)?.to_string();
                io::Result::Ok(())
            })
        };
        let cut_fragments = || {
            self.case.fragments.par_iter_mut().try_for_each(|fragment| {
                let piece = &fragment.piece;
                let file = &open(&folder.join(&piece.payload_file))?;
                let start =
                    self.shards[&piece.payload_file].header.entries[&piece.payload_key].start;
                let whole = wholes[&piece.logical_tensor_id];
                fragment.fragment_digest = Some(cut(piece, whole, FilePosition { file, start })?);
                io::Result::Ok(())
            })
        };
        let (oracles, fragments) = rayon::join(digest_oracles, cut_fragments);
        oracles.and(fragments)
    }
}

/// A range of bytes that is small enough to hold in memory.
pub(crate) struct ByteStep {
    pub(crate) start: u64,
    pub(crate) len: usize,
}

pub(crate) fn steps(total: u64) -> impl Iterator<Item = ByteStep> + Send {
    (0..total)
        .step_by(STEP_BYTES as usize)
        .map(move |start| ByteStep {
            start,
            len: STEP_BYTES.min(total - start) as usize,
        })
}

fn write_values(generator: &ValueGenerator, len: u64, whole: FilePosition) -> io::Result<()> {
    steps(len)
        .collect::<Vec<_>>()
        .par_iter()
        .try_for_each(|step| {
            let mut bytes = vec![0; step.len];
            generator.fill(step.start / generator.dtype.width() as u64, &mut bytes);
            write_at(whole.file, &bytes, whole.start + step.start)
        })
}

fn digest(whole: FilePosition, len: u64) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    let mut bytes = Vec::new();
    for step in steps(len) {
        bytes.resize(step.len, 0);
        read_at(whole.file, &mut bytes, whole.start + step.start)?;
        hasher.update(&bytes);
    }
    Ok(hasher.finish())
}

/// Copies a region row by row from its whole tensor to its payload, and returns its digest.
fn cut(piece: &Piece, whole: FilePosition, payload: FilePosition) -> io::Result<Digest> {
    let width = piece.dtype.width() as u64;
    let mut hasher = Hasher::default();
    let mut writes = JoinedWrites::to(payload.file);
    let mut bytes = Vec::new();
    for row in piece.rows() {
        for step in steps(row.len * width) {
            bytes.resize(step.len, 0);
            read_at(
                whole.file,
                &mut bytes,
                whole.start + row.global * width + step.start,
            )?;
            hasher.update(&bytes);
            let run = if row.step == 1 {
                step.len
            } else {
                width as usize
            };
            for (number, part) in (0..).zip(bytes.chunks(run)) {
                let at = row.stored * width + (step.start + number * width) * row.step;
                writes.write(part, payload.start + at)?;
            }
        }
    }
    writes.finish()?;
    Ok(hasher.finish())
}
