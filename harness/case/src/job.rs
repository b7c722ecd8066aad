//! Defines the content of `job.json`, which says what a backend is asked to do.

use std::collections::BTreeMap;

use reshardcheck_core::{Dtype, Piece};
use serde::Serialize;
use serde_json::Value;

use crate::{Fragment, Model};

pub const JOB_FILE: &str = "job.json";
/// The name of the file that a plain merge writes.
pub const MERGED_FILE: &str = "model.safetensors";

#[derive(Clone, Copy, Debug, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub enum JobSchema {
    #[serde(rename = "reshardcheck.job")]
    Job,
}

/// The `job.json` in a backend's source folder.
// The type is generic so that the records of a damaged case can be passed on as they were written.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemas", schemars(rename = "Job"))]
pub struct JobDocument<Records = Vec<Fragment>> {
    pub schema_id: JobSchema,
    pub schema_version: String,
    pub world_size: u64,
    pub fragments: Records,
    pub manifest_digest: String,
    pub target: Target,
    /// Whether the target is every tensor whole, under its own name, in `model.safetensors`.
    #[cfg_attr(feature = "schemas", schemars(default))]
    pub plain_merge: bool,
    /// The layout hint, which gives the rules that the fragments were cut by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Value>,
    /// The model that the tensors make up, in a case of the `models` suite.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Model>,
}

/// The layout that the backend must produce.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Target {
    pub world_size: u64,
    pub fragments: Vec<Piece>,
    /// The layout hint, which gives the rules that the fragments are cut by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Value>,
}

impl Target {
    /// Returns the target that has every tensor whole, under its own name, in one file. If a name
    /// is repeated, its first entry counts.
    pub fn merge<'a>(tensors: impl IntoIterator<Item = (&'a str, Dtype, &'a [u64])>) -> Self {
        let mut pieces = BTreeMap::new();
        for (name, dtype, shape) in tensors {
            pieces
                .entry(name)
                .or_insert_with(|| Piece::whole(name, dtype, shape, MERGED_FILE));
        }
        Self {
            world_size: 1,
            fragments: pieces.into_values().collect(),
            layout: None,
        }
    }

    /// Returns whether this target is one that [`Target::merge`] makes, in any order.
    pub fn is_plain_merge(&self) -> bool {
        self.fragments.iter().all(|piece| {
            piece.payload_file == MERGED_FILE
                && piece.payload_key == piece.logical_tensor_id
                && piece.element_extent == piece.global_shape
                && piece.local_shape == piece.global_shape
                && piece.view.is_none()
        })
    }

    pub fn merge_of(fragments: &[Fragment]) -> Self {
        let pieces = fragments.iter().map(|fragment| &fragment.piece);
        Self::merge(
            pieces.map(|piece| (&*piece.logical_tensor_id, piece.dtype, &*piece.global_shape)),
        )
    }

    /// Groups the fragments by file and then by key.
    pub fn by_payload(&self) -> BTreeMap<&str, BTreeMap<&str, Vec<&Piece>>> {
        by_payload(&self.fragments)
    }
}

/// Groups `pieces` by file and then by key.
pub fn by_payload<'a>(
    pieces: impl IntoIterator<Item = &'a Piece>,
) -> BTreeMap<&'a str, BTreeMap<&'a str, Vec<&'a Piece>>> {
    let mut files: BTreeMap<&str, BTreeMap<&str, Vec<&Piece>>> = BTreeMap::new();
    for piece in pieces {
        files
            .entry(&piece.payload_file)
            .or_default()
            .entry(&piece.payload_key)
            .or_default()
            .push(piece);
    }
    files
}
