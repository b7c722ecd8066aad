//! A job's shard files in memory, as whole or as damaged as they are.

use std::collections::BTreeMap;
use std::path::Path;

use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{
    Detail, Dtype, Error, JOB_FILE, Job, Limits, Piece, element_count, parse_job, read_manifest,
};
use reshardcheck_support::files::is_plain_name;
use reshardcheck_support::text::quoted;
use serde_json::Value;

use super::{Stop, unsupported};
use crate::folder::Folder;

/// Staging works in memory. This bounds the files, and also the tensors that a damaged job only declares.
const STAGED_BYTES: u64 = 1 << 30;

pub(super) struct Source {
    pub(super) job: Job,
    files: BTreeMap<String, ShardFile>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileState {
    Whole,
    Missing,
    /// It lost this many bytes at its end.
    Cut(u64),
    /// Only this many bytes are left, too few to tell how many there were.
    Stump(u64),
}

struct ShardFile {
    state: FileState,
    /// Zeros stand in for what was cut off.
    bytes: Vec<u8>,
    header: Option<Header>,
}

/// A stored tensor as it is found, which in a damaged job is not as it is declared.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Data {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<u64>,
    pub(super) bytes: Vec<u8>,
}

impl FileState {
    /// Does to a staged file what was done to the job's.
    pub(super) fn apply(self, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let len = bytes.len() as u64;
        let kept = match self {
            Self::Whole => len,
            Self::Missing => return None,
            Self::Cut(lost) => len.saturating_sub(lost),
            Self::Stump(left) => left.min(len / 2),
        };
        bytes.truncate(kept as usize);
        Some(bytes)
    }
}

fn too_large() -> Stop {
    unsupported(format!(
        "only cases of up to {} GiB are staged in real formats",
        STAGED_BYTES >> 30
    ))
}

impl Source {
    pub(super) fn load(job_folder: &Path) -> Result<Self, Stop> {
        let limits = Limits::default();
        let (job, _) = parse_job(&read_manifest(&job_folder.join(JOB_FILE), limits)?, limits)
            .map_err(Error::from)?;
        let folder = Folder::list(job_folder)?;
        let size =
            |piece: &Piece, shape| element_count(shape)?.checked_mul(piece.dtype.width() as u64);
        let pieces = || job.fragments.iter().map(|fragment| &fragment.piece);
        let boxed = pieces().try_fold(0u64, |sum, piece| {
            sum.checked_add(size(piece, &piece.element_extent)?)
        });
        let fits = |bytes: Option<u64>| bytes.is_some_and(|bytes| bytes <= STAGED_BYTES);
        if !fits(boxed) || !pieces().all(|piece| fits(size(piece, piece.payload_shape()))) {
            return Err(too_large());
        }
        let (mut files, mut room) = (BTreeMap::new(), STAGED_BYTES);
        for piece in pieces() {
            if !files.contains_key(&piece.payload_file) {
                let file = ShardFile::load(&folder, &piece.payload_file, room)?;
                room -= file.bytes.len() as u64;
                files.insert(piece.payload_file.clone(), file);
            }
        }
        if let Some(extra) = folder
            .names()
            .find(|name| name.ends_with(".safetensors") && !files.contains_key(*name))
        {
            return Err(Error::from(Detail::ExtraShard.because(quoted(extra))).into());
        }
        Ok(Self { job, files })
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.job.fragments.iter().map(|fragment| &fragment.piece)
    }

    pub(super) fn state(&self, piece: &Piece) -> FileState {
        self.files[&piece.payload_file].state
    }

    /// The dtype, shape and bytes of a piece's payload, if its file's header lists it.
    fn found(&self, piece: &Piece) -> Option<(Dtype, &[u64], &[u8])> {
        let file = &self.files[&piece.payload_file];
        let entry = file.header.as_ref()?.entries.get(&piece.payload_key)?;
        Some((
            entry.dtype()?,
            &entry.shape,
            &file.bytes[entry.start as usize..][..entry.len as usize],
        ))
    }

    /// What is wrong with a piece's file or payload.
    pub(super) fn fault(&self, piece: &Piece) -> Option<Detail> {
        match (self.state(piece), self.found(piece)) {
            (FileState::Missing, _) => Some(Detail::MissingShard),
            (FileState::Cut(_) | FileState::Stump(_), _) => Some(Detail::TruncatedShard),
            (_, None) => Some(Detail::PayloadKeyMissing),
            (_, Some((_, shape, _))) if shape != piece.payload_shape() => {
                Some(Detail::PayloadShapeMismatch)
            }
            (_, Some((dtype, ..))) if dtype != piece.dtype => Some(Detail::PayloadDtypeMismatch),
            _ => None,
        }
    }

    /// The whole stored tensor. `None` if its key is missing. Zeros if its file is, for the staged file is
    /// then left out or cut short in turn.
    pub(super) fn payload(&self, piece: &Piece) -> Option<Data> {
        match self.found(piece) {
            Some((dtype, shape, bytes)) => Some(Data {
                dtype,
                shape: shape.to_vec(),
                bytes: bytes.to_vec(),
            }),
            None => self.zeros(piece, piece.payload_shape()),
        }
    }

    /// The box alone, row-major, in the dtype that was found. A payload of the wrong shape has no box to
    /// take, and is given whole.
    pub(super) fn boxed(&self, piece: &Piece) -> Option<Data> {
        let Some((dtype, shape, payload)) = self.found(piece) else {
            return self.zeros(piece, &piece.element_extent);
        };
        if shape != piece.payload_shape() {
            return self.payload(piece);
        }
        let width = dtype.width();
        let mut bytes = Vec::with_capacity(piece.elements() as usize * width);
        for row in piece.rows() {
            let (runs, run_len) = if row.step == 1 {
                (1, row.len as usize)
            } else {
                (row.len, 1)
            };
            for run in 0..runs {
                bytes.extend_from_slice(
                    &payload[(row.stored + run * row.step) as usize * width..][..run_len * width],
                );
            }
        }
        Some(Data {
            dtype,
            shape: piece.element_extent.clone(),
            bytes,
        })
    }

    fn zeros(&self, piece: &Piece, shape: &[u64]) -> Option<Data> {
        let len = element_count(shape).filter(|_| self.state(piece) != FileState::Whole)?;
        Some(Data {
            dtype: piece.dtype,
            shape: shape.to_vec(),
            bytes: vec![0; len as usize * piece.dtype.width()],
        })
    }
}

impl ShardFile {
    fn load(folder: &Folder, name: &str, room: u64) -> Result<Self, Stop> {
        let shard = folder.shard(name);
        if !is_plain_name(name) || shard.path.is_symlink() {
            return Err(unsupported(format!(
                "{shard} is not a plain file of the job"
            )));
        }
        if !shard.path.exists() {
            return Ok(Self {
                state: FileState::Missing,
                bytes: Vec::new(),
                header: None,
            });
        }
        let len = shard.len()?;
        if len > room {
            return Err(too_large());
        }
        let mut bytes = shard.head(len)?;
        let mut state = FileState::Whole;
        if Header::parse(&bytes).is_err_and(|fault| fault.detail == Detail::TruncatedShard) {
            let Some(whole) = described_len(&bytes).filter(|whole| (len..=room).contains(whole))
            else {
                return Ok(Self {
                    state: FileState::Stump(len),
                    bytes: Vec::new(),
                    header: None,
                });
            };
            state = FileState::Cut(whole - len);
            bytes.resize(whole as usize, 0);
        }
        let header = Header::parse(&bytes).map_err(|fault| Error::from(fault.within(&shard)))?;
        Ok(Self {
            state,
            bytes,
            header: Some(header),
        })
    }
}

/// How long a safetensors file was before it was cut, if its header is still whole.
fn described_len(bytes: &[u8]) -> Option<u64> {
    let (prefix, rest) = bytes.split_first_chunk()?;
    let json = rest.get(..usize::try_from(u64::from_le_bytes(*prefix)).ok()?)?;
    let entries: BTreeMap<String, Value> = serde_json::from_slice(json).ok()?;
    let data_len = entries
        .values()
        .filter_map(|entry| entry["data_offsets"][1].as_u64())
        .max()?;
    data_len.checked_add(8 + json.len() as u64)
}
