//! Defines the layout hint, which gives the rules that a source or a target was cut by. The kinds
//! and their fields are specified in docs/layouts.md.
//!
//! Cases and jobs store a hint as plain JSON, so that a kind from a later release passes through
//! unchanged. Code that writes or follows a hint uses these types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The rules that spread tensors over ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum LayoutHint {
    Mesh(MeshHint),
    Flat(FlatHint),
    Boxes(BoxesHint),
}

impl LayoutHint {
    /// Parses a stored hint. Returns `None` if it is malformed or of an unknown kind.
    pub fn from_json(json: &Value) -> Option<Self> {
        Self::deserialize(json).ok()
    }

    pub fn to_json(&self) -> Value {
        serde_json::json!(self)
    }
}

/// A mesh of ranks, with a rule for each tensor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MeshHint {
    pub axes: Vec<MeshAxis>,
    pub tensors: BTreeMap<String, TensorRule>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub joins: Vec<Join>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MeshAxis {
    pub name: String,
    pub size: u64,
}

/// The way in which one tensor is placed on a mesh and stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TensorRule {
    /// One placement for each axis of the mesh.
    pub placements: Vec<Placement>,
    /// The payload key, if it is not the tensor's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pad: Option<Pad>,
    /// The order of the stored axes. Stored axis `k` is axis `permute[k]` of the tensor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permute: Option<Vec<usize>>,
    /// The key under which each index of the first axis is stored, with `{}` for that index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unstack: Option<String>,
    /// The tensor whose payloads this one shares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias_of: Option<String>,
}

/// The way in which one axis of a mesh divides a tensor. `dim` is the tensor's axis that is cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Placement {
    Replicate,
    /// Only the rank at `index` has the tensor.
    Only {
        index: u64,
    },
    Shard {
        dim: usize,
        cut: Cut,
    },
    /// The axis is chunked `split_factor` ways, and each rank gets a chunk of each of those.
    StridedShard {
        dim: usize,
        split_factor: u64,
    },
    /// The axis is made of parts, such as Q, K and V, and each is cut between its heads.
    Fused {
        dim: usize,
        parts: Vec<FusedPart>,
        interleave: bool,
    },
    /// The axis is made of parts, and each is padded and cut as a vocabulary is.
    PaddedFused {
        dim: usize,
        sizes: Vec<u64>,
        multiple: u64,
    },
    /// The axis is padded until each rank's equal share is a multiple of `multiple`.
    Vocab {
        dim: usize,
        multiple: u64,
    },
    /// Each rank gets the scales for its chunk of a weight that has `rows` rows.
    BlockScale {
        dim: usize,
        block: u64,
        rows: u64,
    },
}

/// The rule that gives the sizes of a tensor's shards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    Chunk,
    PaddedChunk,
    TensorSplit,
    Sizes(Vec<u64>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FusedPart {
    pub size: u64,
    pub heads: u64,
}

/// The amounts of padding before and after a stored part, on each axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pad {
    pub before: Vec<u64>,
    pub after: Vec<u64>,
}

/// Several tensors that are stored in one payload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub key: String,
    pub tensors: Vec<String>,
    /// The axis that they are concatenated on, or `None` if they are stacked on a new first axis.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dim: Option<usize>,
}

/// Groups of flattened tensors, each of which is cut into one buffer for each rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlatHint {
    pub scheme: FlatScheme,
    pub world_size: u64,
    pub groups: Vec<Vec<FlatMember>>,
    /// Maps each tied tensor to the tensor whose storage it shares.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub aliases: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlatScheme {
    Zero1,
    Zero2,
    Zero3,
    Fsdp1,
}

/// A tensor in a flat group, and the number of padding elements after it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlatMember {
    pub tensor: String,
    pub padding: u64,
}

/// Regions that are listed one by one, each as a payload of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BoxesHint {
    pub world_size: u64,
    pub boxes: Vec<PlacedBox>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacedBox {
    pub tensor: String,
    pub rank: u64,
    pub offset: Vec<u64>,
    pub extent: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pad: Option<Pad>,
}

impl Placement {
    /// Returns the tensor's axis that this placement cuts, if it cuts one.
    pub fn dim(&self) -> Option<usize> {
        match *self {
            Self::Replicate | Self::Only { .. } => None,
            Self::Shard { dim, .. }
            | Self::StridedShard { dim, .. }
            | Self::Fused { dim, .. }
            | Self::PaddedFused { dim, .. }
            | Self::Vocab { dim, .. }
            | Self::BlockScale { dim, .. } => Some(dim),
        }
    }
}

impl From<Placement> for TensorRule {
    fn from(placement: Placement) -> Self {
        Self::new([placement])
    }
}

impl<const N: usize> From<[Placement; N]> for TensorRule {
    fn from(placements: [Placement; N]) -> Self {
        Self::new(placements)
    }
}

impl TensorRule {
    /// Makes a rule that stores each rank's part unchanged, under the tensor's name.
    pub fn new(placements: impl Into<Vec<Placement>>) -> Self {
        Self {
            placements: placements.into(),
            ..Self::default()
        }
    }

    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    pub fn pad(mut self, before: impl Into<Vec<u64>>, after: impl Into<Vec<u64>>) -> Self {
        self.pad = Some(Pad {
            before: before.into(),
            after: after.into(),
        });
        self
    }

    pub fn permute(mut self, order: impl Into<Vec<usize>>) -> Self {
        self.permute = Some(order.into());
        self
    }

    pub fn unstack(mut self, key: &str) -> Self {
        self.unstack = Some(key.to_owned());
        self
    }

    pub fn alias_of(mut self, original: &str) -> Self {
        self.alias_of = Some(original.to_owned());
        self
    }
}
