//! Reads a job's shard files, whole or damaged. Only their headers are held in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use reshardcheck_case::Fragment;
use reshardcheck_core::tensor_file::{Entry, Header};
use reshardcheck_core::{Detail, Error, Piece};
use reshardcheck_support::SystemError;
use reshardcheck_support::files::is_plain_name;
use reshardcheck_support::text::quoted;
use serde_json::Value;

use super::copies::copies_by_tensor;
use super::error::{StagingError, Unfit};
use super::tensor::{ByteOrigin, JobTensor};

/// A job's shard files. The default value has read nothing, and takes every payload to be zeros of the declared
/// shape.
#[derive(Default)]
pub(super) struct JobShards {
    files: HashMap<String, JobShard>,
}

struct JobShard {
    path: PathBuf,
    state: FileState,
    /// The entries of the file's header. There are none unless the file is whole.
    entries: BTreeMap<String, Entry>,
    /// The keys of the payloads that hold one of several copies that disagree.
    disputed: BTreeSet<String>,
    /// The number to add to each element of a payload, by the payload's key.
    shifts: BTreeMap<String, i8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileState {
    Whole,
    Missing,
    /// The file lost this many bytes at its end.
    Cut(u64),
    /// Only this many bytes of the file are left, too few to tell how many there were.
    Stump(u64),
}

impl JobShards {
    pub(super) fn read(folder: &Path, fragments: &[Fragment]) -> Result<Self, StagingError> {
        let mut files = HashMap::new();
        for name in fragments.iter().map(|it| &it.piece.payload_file) {
            if !files.contains_key(name) {
                files.insert(name.clone(), JobShard::read(folder, name)?);
            }
        }
        Ok(Self { files })
    }

    /// Compares the bytes of all replicas, for [`Self::is_disputed`].
    pub(super) fn compare_copies(&mut self, fragments: &[Fragment]) -> io::Result<()> {
        let tensors = copies_by_tensor(fragments);
        for copies in tensors.values().flatten().filter(|it| it.len() > 1) {
            let regions = copies.iter().filter_map(|piece| self.region(piece));
            let digests: Vec<_> = regions.map(|it| it.digest()).collect::<Result<_, _>>()?;
            if digests.iter().all(|digest| *digest == digests[0]) {
                continue;
            }
            for piece in copies {
                if let Some(shard) = self.files.get_mut(&piece.payload_file) {
                    shard.disputed.insert(piece.payload_key.clone());
                }
            }
        }
        Ok(())
    }

    /// Makes the piece's payload come out with `shift` added to each element.
    pub(super) fn shift(&mut self, piece: &Piece, shift: i8) {
        if let Some(shard) = self.files.get_mut(&piece.payload_file) {
            shard.shifts.insert(piece.payload_key.clone(), shift);
        }
    }

    /// Whether the piece's payload disagrees with a copy of it.
    pub(super) fn is_disputed(&self, piece: &Piece) -> bool {
        let shard = self.files.get(&piece.payload_file);
        shard.is_some_and(|shard| shard.disputed.contains(&piece.payload_key))
    }

    pub(super) fn state(&self, piece: &Piece) -> FileState {
        let shard = self.files.get(&piece.payload_file);
        shard.map_or(FileState::Whole, |shard| shard.state)
    }

    /// Returns the state for a staged file that holds these pieces: that of the first damaged file among
    /// theirs.
    pub(super) fn state_of_all<'p>(
        &self,
        pieces: impl IntoIterator<Item = &'p Piece>,
    ) -> FileState {
        let mut states = pieces.into_iter().map(|piece| self.state(piece));
        let damaged = states.find(|&state| state != FileState::Whole);
        damaged.unwrap_or(FileState::Whole)
    }

    /// Returns what is wrong with a piece's file or payload.
    pub(super) fn fault(&self, piece: &Piece) -> Option<Detail> {
        match (self.state(piece), self.payload(piece)) {
            (FileState::Missing, _) => Some(Detail::MissingShard),
            (FileState::Cut(_) | FileState::Stump(_), _) => Some(Detail::TruncatedShard),
            (_, None) => Some(Detail::PayloadKeyMissing),
            (_, Some(found)) if found.shape != piece.payload_shape() => {
                Some(Detail::PayloadShapeMismatch)
            }
            (_, Some(found)) if found.dtype != piece.dtype => Some(Detail::PayloadDtypeMismatch),
            _ => None,
        }
    }

    /// Whether the piece lies in part of a payload whose shape is wrong, so that there is no region to take.
    pub(super) fn has_lost_region(&self, piece: &Piece) -> bool {
        !piece.is_empty()
            && !is_plain(piece)
            && self.fault(piece) == Some(Detail::PayloadShapeMismatch)
    }

    /// Returns the whole stored tensor, or `None` if its key is missing. A damaged file gives zeros, because
    /// the staged file is then left out or cut short too.
    pub(super) fn payload(&self, piece: &Piece) -> Option<JobTensor<'_>> {
        let shard = self.files.get(&piece.payload_file);
        let Some(shard) = shard.filter(|shard| shard.state == FileState::Whole) else {
            return Some(JobTensor::zeros(piece.dtype, piece.payload_shape()));
        };
        let entry = shard.entries.get(&piece.payload_key)?;
        Some(JobTensor {
            dtype: entry.dtype()?,
            shape: entry.shape.clone(),
            origin: ByteOrigin::Stretch(&shard.path, entry.start..entry.start + entry.len),
            shift: shard.shifts.get(&piece.payload_key).copied().unwrap_or(0),
        })
    }

    /// Returns the piece's region alone, in the dtype that was found. A payload of the wrong shape has no
    /// region to take, and is given whole.
    pub(super) fn region<'a>(&'a self, piece: &'a Piece) -> Option<JobTensor<'a>> {
        let mut tensor = self.payload(piece)?;
        if is_plain(piece) || tensor.shape != piece.payload_shape() {
            return Some(tensor);
        }
        tensor.shape.clone_from(&piece.element_extent);
        if let ByteOrigin::Stretch(path, bytes) = tensor.origin {
            tensor.origin = ByteOrigin::Region(path, bytes.start, piece);
        }
        Some(tensor)
    }
}

/// Whether the payload is the piece's region and nothing else.
pub(super) fn is_plain(piece: &Piece) -> bool {
    piece.view.is_none() && piece.padding.is_zero()
}

impl JobShard {
    fn read(folder: &Path, name: &str) -> Result<Self, StagingError> {
        if !is_plain_name(name) {
            return Err(Unfit::ShardFault(Detail::PathTraversal.because(quoted(name))).into());
        }
        let mut shard = Self {
            path: folder.join(name),
            state: FileState::Whole,
            entries: BTreeMap::new(),
            disputed: BTreeSet::new(),
            shifts: BTreeMap::new(),
        };
        if !shard.path.exists() {
            shard.state = FileState::Missing;
            return Ok(shard);
        }
        match Header::read(&shard.path) {
            Ok(header) => shard.entries = header.entries,
            Err(Error::Refused(fault)) if fault.detail == Detail::TruncatedShard => {
                let failed = SystemError::io("read", &shard.path);
                shard.state = loss_of(&shard.path).map_err(failed)?;
            }
            Err(Error::Refused(fault)) => return Err(Unfit::ShardFault(fault).into()),
            Err(Error::System(error)) => return Err(error.into()),
        }
        Ok(shard)
    }
}

/// Works out how much a truncated safetensors file has lost, which its header tells if that is still whole.
fn loss_of(path: &Path) -> io::Result<FileState> {
    let mut file = File::open(path)?;
    let len = file.metadata()?.len();
    let mut prefix = [0; 8];
    if len < 8 {
        return Ok(FileState::Stump(len));
    }
    file.read_exact(&mut prefix)?;
    let mut json = Vec::new();
    file.take(u64::from_le_bytes(prefix))
        .read_to_end(&mut json)?;
    let entries: BTreeMap<String, Value> = serde_json::from_slice(&json).unwrap_or_default();
    let ends = entries.values().map(|it| it["data_offsets"][1].as_u64());
    let kept = len - 8 - json.len() as u64;
    Ok(match ends.flatten().max() {
        Some(end) if end > kept => FileState::Cut(end - kept),
        _ => FileState::Stump(len),
    })
}
