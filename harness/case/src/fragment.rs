//! Defines the record of a source fragment, and the digest of a set of such records.

use rayon::prelude::*;
use reshardcheck_core::{Digest, Dtype, Hasher, Padding, Piece, Role, View};
use serde::Serialize;

use crate::canonical::to_ascii_json;

/// One region of one logical tensor, as one rank stores it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Fragment {
    #[serde(flatten)]
    pub piece: Piece,
    pub fragment_id: String,
    pub fqn: String,
    pub component_id: String,
    pub role: Role,
    /// The digest of the region's row-major bytes, without padding. `null` skips the check.
    pub fragment_digest: Option<Digest>,
    pub replica: Replica,
    pub tie_group_id: Option<String>,
    pub partition_axes: Vec<u64>,
    pub shared_storage_id: Option<String>,
    pub shard_file_id: String,
    pub shard_digest_ref: String,
    pub evidence_refs: Vec<String>,
}

/// Says which of several equal copies of a region a fragment is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Replica {
    pub group_id: Option<String>,
    pub member_count: u64,
    pub member_index: u64,
}

impl Replica {
    pub const NONE: Self = Self {
        group_id: None,
        member_count: 1,
        member_index: 0,
    };
}

impl Fragment {
    /// Makes a parameter's fragment with no replica, tie or digest. The descriptive fields are
    /// derived from `piece`.
    pub fn new(fragment_id: String, piece: Piece) -> Self {
        let is_cut = |&axis: &usize| piece.element_extent[axis] != piece.global_shape[axis];
        Self {
            fragment_id,
            fqn: piece.logical_tensor_id.clone(),
            component_id: "model".to_owned(),
            role: Role::Parameter,
            fragment_digest: None,
            replica: Replica::NONE,
            tie_group_id: None,
            partition_axes: (0..piece.global_shape.len())
                .filter(is_cut)
                .map(|axis| axis as u64)
                .collect(),
            shared_storage_id: None,
            shard_file_id: piece.payload_file.clone(),
            shard_digest_ref: format!("source-digest:{}", piece.payload_file),
            evidence_refs: Vec::new(),
            piece,
        }
    }
}

/// The fields of a fragment that the manifest digest covers. The digest needs them in alphabetical
/// order.
#[derive(Serialize)]
struct ManifestRecord<'a> {
    component_id: &'a str,
    dtype: Dtype,
    element_extent: &'a [u64],
    element_offset: &'a [u64],
    evidence_refs: Vec<&'a String>,
    fqn: &'a str,
    fragment_digest: Option<Digest>,
    fragment_id: &'a str,
    global_shape: &'a [u64],
    local_shape: &'a [u64],
    logical_tensor_id: &'a str,
    padding: &'a Padding,
    partition_axes: &'a [u64],
    replica: &'a Replica,
    role: Role,
    shard_digest_ref: &'a str,
    shard_file_id: &'a str,
    shared_storage_id: Option<&'a str>,
    tie_group_id: Option<&'a str>,
    topology_coordinates: Vec<&'a (String, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    view: Option<&'a View>,
}

fn manifest_record(fragment: &Fragment) -> Vec<u8> {
    fn sorted<T: Ord>(items: &[T]) -> Vec<&T> {
        let mut items: Vec<&T> = items.iter().collect();
        items.sort();
        items
    }
    let piece = &fragment.piece;
    let record = ManifestRecord {
        component_id: &fragment.component_id,
        dtype: piece.dtype,
        element_extent: &piece.element_extent,
        element_offset: &piece.element_offset,
        evidence_refs: sorted(&fragment.evidence_refs),
        fqn: &fragment.fqn,
        fragment_digest: fragment.fragment_digest,
        fragment_id: &fragment.fragment_id,
        global_shape: &piece.global_shape,
        local_shape: &piece.local_shape,
        logical_tensor_id: &piece.logical_tensor_id,
        padding: &piece.padding,
        partition_axes: &fragment.partition_axes,
        replica: &fragment.replica,
        role: fragment.role,
        shard_digest_ref: &fragment.shard_digest_ref,
        shard_file_id: &fragment.shard_file_id,
        shared_storage_id: fragment.shared_storage_id.as_deref(),
        tie_group_id: fragment.tie_group_id.as_deref(),
        topology_coordinates: sorted(&piece.topology_coordinates),
        view: piece.view.as_ref(),
    };
    to_ascii_json(&record)
}

/// Returns the digest of all fragment records. It depends neither on their order nor on where their
/// payloads are.
pub fn manifest_digest(fragments: &[Fragment]) -> Digest {
    let mut sorted: Vec<&Fragment> = fragments.iter().collect();
    sorted.sort_by_key(|fragment| &fragment.fragment_id);
    let mut hasher = Hasher::default();
    hasher.update(b"[");
    let mut separator: &[u8] = b"";
    for batch in sorted.chunks(4096) {
        let records = batch
            .par_iter()
            .with_min_len(256)
            .map(|fragment| manifest_record(fragment));
        for record in records.collect::<Vec<_>>() {
            hasher.update(separator);
            hasher.update(&record);
            separator = b",";
        }
    }
    hasher.update(b"]");
    hasher.finish()
}
