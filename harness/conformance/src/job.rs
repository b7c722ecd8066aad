//! Presents a job to a backend that is written in Rust.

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
    /// Makes a job from two folders, so that you can call a backend yourself.
    pub fn new(source: impl Into<PathBuf>, output: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            output: output.into(),
        }
    }

    /// Returns the folder with `job.json` and the shards. The backend must leave it as it is.
    pub fn source(&self) -> &Path {
        &self.source
    }

    /// Returns the empty folder that the target's files go in.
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
    /// The regions that the shards in [`Job::source`] hold.
    pub fragments: Vec<SourceFragment>,
    /// The recipe that the source was cut by, if it has one.
    pub layout: Option<Value>,
    /// The number of target ranks.
    pub target_world_size: u64,
    /// The regions to write in [`Job::output`]. Stored elements outside all of them must be zero.
    pub targets: Vec<StoredRegion>,
    /// The recipe that the target was cut by, if it has one.
    pub target_layout: Option<Value>,
    /// Whether the target is every tensor whole, under its own name, in `model.safetensors`.
    pub plain_merge: bool,
    /// The model of a case in the `models` suite: its `config`, and the convention and sizes of its `source` and
    /// `target`.
    pub model: Option<Value>,
}

/// One region of a tensor that the source holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceFragment {
    /// The fragment's id, which is unique within the job.
    pub fragment_id: String,
    /// The region that the fragment holds, and where it is stored.
    pub region: StoredRegion,
    /// The id of the tensor's tie group. Tensors of one group must have the same bits.
    pub tie_group_id: Option<String>,
    /// The id of the fragment's replica group. Fragments with the same group, tensor and region must have the same
    /// bits.
    pub replica_group_id: Option<String>,
    /// The position of this fragment among its replicas.
    pub replica_index: u64,
    /// The number of replicas that there should be.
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
    /// The dtype as PyTorch names it, such as `bfloat16`.
    pub dtype: &'static str,
    /// The size of one element, in bytes.
    pub element_bytes: usize,
    /// The shape of the whole tensor.
    pub global_shape: Vec<u64>,
    /// The index in the whole tensor at which the region starts.
    pub element_offset: Vec<u64>,
    /// The length of the region on each axis.
    pub element_extent: Vec<u64>,
    /// The number of meaningless elements that are stored before the region, on each axis.
    pub padding_before: Vec<u64>,
    /// The number of meaningless elements that are stored after the region, on each axis.
    pub padding_after: Vec<u64>,
    /// The name of the safetensors file that holds the payload.
    pub payload_file: String,
    /// The payload's key in that file. Several regions may share a payload.
    pub payload_key: String,
    /// The payload's shape.
    pub payload_shape: Vec<u64>,
    /// The flat position in the payload at which the padded region starts, in elements.
    pub payload_offset: u64,
    /// The strides of the padded region in the payload, in elements.
    pub payload_strides: Vec<u64>,
    /// The region's coordinates, such as `("rank", 3)`. They only describe it, and never decide where data goes.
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
