//! What reading one part of a folder takes, and what it gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use reshardcheck_core::{Checkpoint, GgmlType, Limits, Refusal};
use reshardcheck_models::settings::GgufSettings;
use reshardcheck_models::{Arrangement, Convention};
use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub limits: Limits,
    /// Adds the moments of ZeRO and universal checkpoints, as `NAME.exp_avg` and `NAME.exp_avg_sq`.
    pub optimizer: bool,
    /// A `config.json` to use in place of the part's own.
    pub config: Option<PathBuf>,
}

/// A part whose metadata has been read. Its tensor bytes have not: coverage, replicas, ties and the
/// listed checksums are left to whoever reads them.
#[derive(Clone, Debug, Default)]
pub struct Opened {
    /// The exact name of the format, such as "PyTorch DCP". It is for display only.
    pub format: &'static str,
    pub checkpoint: Checkpoint,
    /// The entries that are not read as tensors, by name.
    pub skipped: Vec<String>,
    /// The values of the skipped entries that can be compared, much as Python prints them. A long
    /// value ends in a hash.
    pub values: BTreeMap<String, String>,
    /// The steps of optimizer groups that are inside entries which `values` has only as a hash.
    pub steps_in_objects: BTreeSet<i64>,
    pub unreadable: Vec<Unreadable>,
    /// Sentences that say where the format cannot show that it is complete, and what was left out.
    pub caveats: Vec<String>,
    pub flaws: Vec<Flaw>,
    /// The convention of the tensors' names, if the files show it.
    pub convention: Option<Convention>,
    /// The parallel sizes, where each rank has files of its own.
    pub sizes: Option<Arrangement>,
    /// Whether the format records where each chunk lies, so that it loads at any parallel sizes.
    pub loads_at_any_sizes: bool,
    /// Megatron's settings under the names that its `args` has, or the content of Meta's
    /// `params.json`.
    pub args: Map<String, Value>,
    /// The settings and the quantised types of a GGUF file.
    pub gguf: Option<GgufContents>,
}

/// What a GGUF file says beyond the names, dtypes and shapes of its tensors.
#[derive(Clone, Debug, Default)]
pub struct GgufContents {
    pub settings: GgufSettings,
    /// The type of each quantised tensor, by the tensor's index in the checkpoint.
    pub quantised_types: BTreeMap<usize, GgmlType>,
}

/// A tensor of a kind that is not read, such as a sparse one. It blocks nothing if it is not wanted.
#[derive(Clone, Debug)]
pub struct Unreadable {
    pub name: String,
    pub refusal: Refusal,
}

/// A defect that does not stop the tensors from being read.
#[derive(Clone, Debug)]
pub struct Flaw {
    pub kind: FlawKind,
    /// The names of the files concerned, relative to the part's folder.
    pub files: Vec<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FlawKind {
    IndexMissing,
    IndexStale,
    /// A file has another format's extension.
    WrongExtension,
    /// The stack's own loader needs something that is absent.
    NotLoadable,
    /// The ranks' files are from different steps.
    MixedSteps,
}
