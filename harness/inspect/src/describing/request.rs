//! The messages that the binary and `describe.py` exchange, each as one line of JSON.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A config to describe.
#[derive(Clone, Copy)]
pub struct ConfigToDescribe<'a> {
    pub json: &'a Map<String, Value>,
    /// The file that it came from. The model's own code, if it has any, lies beside it.
    pub file: Option<&'a Path>,
}

impl<'a> ConfigToDescribe<'a> {
    /// Returns the config's `model_type`, which is empty if it has none.
    pub(super) fn model_type(self) -> &'a str {
        let model_type = self.json.get("model_type").and_then(Value::as_str);
        model_type.unwrap_or_default()
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Task {
    /// Asks for the listing of a config.
    List,
    /// Asks which of some stored names transformers loads, and as which tensors.
    Rename,
    /// Asks for a tiny config of the same architecture.
    Shrink,
}

#[derive(Serialize)]
pub(super) struct Request<'a> {
    pub(super) task: Task,
    pub(super) config: &'a Map<String, Value>,
    pub(super) names: &'a [String],
    /// The folder of the model's own code, if that may be run.
    pub(super) code_folder: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Reply {
    pub(super) outcome: Outcome,
    /// The answer if the task is done, and otherwise the reason.
    pub(super) text: String,
    /// The config as transformers reads it. It comes with a listing.
    #[serde(default)]
    pub(super) read_as: Map<String, Value>,
    /// The `__init__.py` of the transformers that answered, which holds its version.
    pub(super) package_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Done,
    /// The interpreter lacks transformers or torch.
    NoPackage,
    /// transformers lacks the model type or the class.
    Unknown,
    /// transformers lacks the model, but the config names code that has it.
    NeedsOwnCode,
    /// The model needs a package or a file that is not there.
    Unavailable,
    /// transformers raises an error on the config.
    Rejected,
    TooLarge,
    NotShrunk,
    /// The script itself raised an error.
    Failed,
}
