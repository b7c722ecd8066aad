//! A job, as a backend written in Rust sees it.

use std::path::{Path, PathBuf};

use reshardcheck_case::{Fragment, JobFile};
use reshardcheck_core::{Limits, Piece, row_major_strides};
use serde_json::Value;

use crate::failure::{Failure, failure_of_reading};

/// One piece of work for a [`Backend`](crate::Backend).
#[derive(Clone, Debug)]
pub struct Job {
    source: PathBuf,
    output: PathBuf,
}

impl Job {
    /// A job in these folders, for calling a backend yourself.
    pub fn new(source: impl Into<PathBuf>, output: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            output: output.into(),
        }
    }

    /// The folder with `job.json` and the shards. It must be left as it is.
    pub fn source(&self) -> &Path {
        &self.source
    }

    /// The empty folder that the target's files go in.
    pub fn output(&self) -> &Path {
        &self.output
    }

    /// Reads `job.json`. One that breaks the format gives a rejection, with the format's code.
    ///
    /// No shard is opened: whether they are whole and agree is for the backend to find out.
    pub fn manifest(&self) -> Result<Manifest, Failure> {
        let file = JobFile::read(&self.source, Limits::default());
        let job = file.map_err(failure_of_reading)?.job;
        Ok(Manifest {
            world_size: job.world_size,
            fragments: job.fragments.into_iter().map(source_fragment).collect(),
            layout: job.layout,
            target_world_size: job.target.world_size,
            targets: job
                .target
                .fragments
                .into_iter()
                .map(stored_region)
                .collect(),
            target_layout: job.target.layout,
            plain_merge: job.plain_merge,
            model: job.model.map(|model| serde_json::json!(model)),
        })
    }
}

/// What a job's source holds, and what its output must hold.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Manifest {
    /// The number of source ranks.
    pub world_size: u64,
    /// What the shards in [`Job::source`] hold.
    pub fragments: Vec<SourceFragment>,
    /// The recipe that the source was cut by, if it has one.
    pub layout: Option<Value>,
    /// The number of target ranks.
    pub target_world_size: u64,
    /// What to write in [`Job::output`]. Stored elements outside all of them must be zero.
    pub targets: Vec<StoredRegion>,
    /// The recipe that the target was cut by, if it has one.
    pub target_layout: Option<Value>,
    /// Whether the target is every tensor whole, under its own name, in `model.safetensors`.
    pub plain_merge: bool,
    /// In the `models` suite: the `config`, and the convention and sizes of `source` and `target`.
    pub model: Option<Value>,
}

/// One region of a tensor that the source holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceFragment {
    /// Unique within the job.
    pub fragment_id: String,
    /// Which region it is, and where.
    pub region: StoredRegion,
    /// Tensors with the same id must have the same bits.
    pub tie_group_id: Option<String>,
    /// Fragments with the same id, tensor and region are copies, which must have the same bits.
    pub replica_group_id: Option<String>,
    /// Which of the copies this is.
    pub replica_index: u64,
    /// How many copies there should be.
    pub replica_count: u64,
}

/// A region of a tensor, and the stored tensor (the payload) that holds it.
///
/// Element `element_offset + i` of the whole tensor is at this flat position in the payload:
/// `payload_offset + sum((padding_before[k] + i[k]) * payload_strides[k])`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredRegion {
    /// The tensor's name.
    pub logical_tensor_id: String,
    /// As PyTorch names it, such as `bfloat16`.
    pub dtype: &'static str,
    /// The size of one element.
    pub element_bytes: usize,
    /// The shape of the whole tensor.
    pub global_shape: Vec<u64>,
    /// Where the region starts.
    pub element_offset: Vec<u64>,
    /// How large the region is.
    pub element_extent: Vec<u64>,
    /// Meaningless elements that are stored before the region, on each axis.
    pub padding_before: Vec<u64>,
    /// The same, after it.
    pub padding_after: Vec<u64>,
    /// The safetensors file.
    pub payload_file: String,
    /// The payload's key in it. Regions may share a payload.
    pub payload_key: String,
    /// The payload's shape.
    pub payload_shape: Vec<u64>,
    /// In elements.
    pub payload_offset: u64,
    /// In elements.
    pub payload_strides: Vec<u64>,
    /// Names and indices, such as `("rank", 3)`. They describe, and never place data.
    pub topology_coordinates: Vec<(String, u64)>,
}

fn source_fragment(fragment: Fragment) -> SourceFragment {
    SourceFragment {
        fragment_id: fragment.fragment_id,
        region: stored_region(fragment.piece),
        tie_group_id: fragment.tie_group_id,
        replica_group_id: fragment.replica.group_id,
        replica_index: fragment.replica.member_index,
        replica_count: fragment.replica.member_count,
    }
}

fn stored_region(piece: Piece) -> StoredRegion {
    StoredRegion {
        payload_shape: piece.payload_shape().to_vec(),
        payload_offset: piece.view.as_ref().map_or(0, |view| view.offset),
        payload_strides: match piece.view {
            Some(view) => view.strides,
            None => row_major_strides(&piece.local_shape),
        },
        logical_tensor_id: piece.logical_tensor_id,
        dtype: piece.dtype.name(),
        element_bytes: piece.dtype.width(),
        global_shape: piece.global_shape,
        element_offset: piece.element_offset,
        element_extent: piece.element_extent,
        padding_before: piece.padding.before,
        padding_after: piece.padding.after,
        payload_file: piece.payload_file,
        payload_key: piece.payload_key,
        topology_coordinates: piece.topology_coordinates,
    }
}
