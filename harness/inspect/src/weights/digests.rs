//! Digests that do not depend on a checkpoint's format or sharding, and their saved form.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use reshardcheck_case::to_compact_json;
use reshardcheck_core::{Digest, Dtype};
use reshardcheck_support::files::read_text;
use serde::{Deserialize, Serialize};

use super::choice::NameChoice;
use super::contents::Contents;
use super::error::WeightsError;
use super::meter::Meter;
use super::open::Weights;

/// The largest saved digest, which has room for a million tensors.
const SAVED_BYTES: u64 = 256 << 20;

/// What `digest --json` prints.
#[derive(Serialize)]
pub struct CheckpointDigests {
    /// The digest of `tensors` alone.
    pub digest: Digest,
    pub tensors: BTreeMap<String, TensorSummary>,
    #[serde(flatten)]
    pub contents: Contents,
    /// The tensors that are in Megatron's `common.pt`.
    #[serde(skip)]
    in_common_file: HashSet<String>,
    #[serde(skip)]
    unseen: UnseenTensors,
}

/// The tensors that the release which saved a digest did not read.
#[derive(Default)]
struct UnseenTensors {
    /// The entries that it skipped although they may hold tensors.
    inside_entries: Vec<String>,
    /// Whether it left out Megatron's `common.pt`.
    in_common_file: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TensorSummary {
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub sha256: Digest,
}

/// The tensors of a saved digest. They are read apart from [`Contents`], since serde would buffer all of a
/// flattened struct.
#[derive(Deserialize)]
struct SavedTensors {
    digest: Digest,
    tensors: BTreeMap<String, TensorSummary>,
}

impl CheckpointDigests {
    /// Reads all of the weights, and checks them on the way.
    pub fn of(weights: &Weights, meter: &dyn Meter) -> Result<Self, WeightsError> {
        meter.begin(&weights.path.to_string_lossy(), weights.source.bytes());
        let validated = weights.source.validate(&|bytes| meter.advance(bytes));
        let mut tensors = BTreeMap::new();
        for (name, found) in validated.map_err(WeightsError::at(&weights.path))? {
            tensors.insert(
                name,
                TensorSummary {
                    dtype: found.dtype,
                    shape: found.shape,
                    sha256: found.sha256,
                },
            );
        }
        let checkpoint = weights.source.checkpoint();
        let common = checkpoint
            .files
            .iter()
            .position(|file| file.ends_with("common.pt"));
        let common = checkpoint
            .chunks
            .iter()
            .filter(|chunk| Some(chunk.file) == common);
        Ok(Self {
            digest: Digest::of(&to_compact_json(&tensors)),
            tensors,
            contents: weights.contents.clone(),
            in_common_file: common
                .map(|chunk| checkpoint.tensors[chunk.tensor].name.clone())
                .collect(),
            unseen: UnseenTensors::default(),
        })
    }

    /// Reads a saved digest, with its entries renamed and selected.
    pub(super) fn read(path: &Path, names: &NameChoice) -> Result<Self, WeightsError> {
        let text = read_text(path, SAVED_BYTES, "a saved digest")?;
        let not_saved = |reason| WeightsError::NotSaved {
            path: path.to_owned(),
            reason,
        };
        let saved: SavedTensors = serde_json::from_str(&text).map_err(not_saved)?;
        let mut contents: Contents = serde_json::from_str(&text).map_err(not_saved)?;
        names.check_distinct(path, saved.tensors.keys())?;
        contents.skipped = contents
            .skipped
            .iter()
            .filter_map(|name| names.chosen(name))
            .collect();
        contents.values = names.choose_among(contents.values);
        let mut digests = Self {
            digest: saved.digest,
            tensors: names.choose_among(saved.tensors),
            contents,
            in_common_file: HashSet::new(),
            unseen: UnseenTensors::default(),
        };
        digests.upgrade();
        Ok(digests)
    }

    /// Brings a digest that an earlier release saved up to date. The first release, whose digests have no
    /// `format`, did not look into tuples, arrays, objects or `common.pt`.
    fn upgrade(&mut self) {
        if self.contents.format.is_none() {
            self.unseen = UnseenTensors {
                inside_entries: self.contents.skipped.clone(),
                in_common_file: true,
            };
        }
    }

    /// Whether this tensor of `other` lies where this digest has not looked.
    pub(super) fn passed_over(&self, tensor: &str, other: &Self) -> bool {
        let lies_in = |entry: &String| {
            tensor
                .strip_prefix(entry)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.unseen.in_common_file && other.in_common_file.contains(tensor)
            || self.unseen.inside_entries.iter().any(lies_in)
    }
}
