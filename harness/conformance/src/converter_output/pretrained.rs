//! Says whether transformers' `from_pretrained` would find a folder's weights, and load them unchanged.

use std::io::Read;
use std::path::Path;

use reshardcheck_core::Dtype;
use reshardcheck_formats::{FlawKind, Opened};
use reshardcheck_models::configs::read_config;
use reshardcheck_support::files::open_regular;
use reshardcheck_support::text::{quoted, shortened};
use serde_json::{Map, Value};

/// The files that `from_pretrained` looks for, in its order. The config's `transformers_weights` replaces them.
const LOADED_NAMES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadFailure {
    #[error("beside config.json there is none of {}", LOADED_NAMES.join(", "))]
    NoWeights,
    #[error(
        "the config's transformers_weights is {0}, which is no safetensors file or index beside it"
    )]
    NamedWeightsAbsent(String),
    #[error("{} does not begin as JSON in plain UTF-8 does", quoted(.0))]
    OtherEncoding(String),
    #[error("{} lacks the object \"metadata\"", quoted(.0))]
    IndexLacksMetadata(String),
    #[error("a file's extension is not that of its format: {0}")]
    WrongExtension(String),
    #[error("it would cast the {stored} weights to the config's dtype, which is {declared}")]
    OtherDtype { stored: Dtype, declared: String },
}

/// Checks the folder that holds `config`. `weights` are those that a loader would choose in the output.
pub(super) fn check_loadable(
    folder: &Path,
    config: &Map<String, Value>,
    weights: &Opened,
) -> Result<(), LoadFailure> {
    require_plain_utf8(folder, "config.json")?;
    let name = loaded_name(folder, config)?;
    if name.ends_with(".index.json") {
        require_plain_utf8(folder, name)?;
        let index = read_config(&folder.join(name)).unwrap_or_default();
        if !index.get("metadata").is_some_and(Value::is_object) {
            return Err(LoadFailure::IndexLacksMetadata(name.to_owned()));
        }
    }
    match weights
        .flaws
        .iter()
        .find(|flaw| flaw.kind == FlawKind::WrongExtension)
    {
        Some(flaw) => Err(LoadFailure::WrongExtension(flaw.message.clone())),
        None => Ok(()),
    }
}

fn loaded_name<'a>(folder: &Path, config: &'a Map<String, Value>) -> Result<&'a str, LoadFailure> {
    let is_present = |name: &&str| folder.join(name).is_file();
    let Some(named) = config
        .get("transformers_weights")
        .filter(|name| !name.is_null())
    else {
        return LOADED_NAMES
            .into_iter()
            .find(is_present)
            .ok_or(LoadFailure::NoWeights);
    };
    match named.as_str() {
        Some(name)
            if name
                .trim_end_matches(".index.json")
                .ends_with(".safetensors")
                && is_present(&name) =>
        {
            Ok(name)
        }
        _ => Err(LoadFailure::NamedWeightsAbsent(shortened(
            &named.to_string(),
            200,
        ))),
    }
}

/// Refuses a byte-order mark, which our readers accept but Python's `json` does not.
fn require_plain_utf8(folder: &Path, name: &str) -> Result<(), LoadFailure> {
    let mut start = [0];
    let read = open_regular(&folder.join(name)).and_then(|mut file| file.read_exact(&mut start));
    if read.is_err() || !start.is_ascii() {
        return Err(LoadFailure::OtherEncoding(name.to_owned()));
    }
    Ok(())
}

/// `from_pretrained` casts every weight to the config's dtype. That must not round what the case's own
/// config would keep.
pub(super) fn check_dtype(
    config: &Map<String, Value>,
    of_case: &Map<String, Value>,
    weights: &Opened,
) -> Result<(), LoadFailure> {
    let largest = weights
        .checkpoint
        .tensors
        .iter()
        .max_by_key(|tensor| tensor.shape.iter().product::<u64>());
    let (Some(declared), Some(largest)) = (declared_dtype(config), largest) else {
        return Ok(());
    };
    let stored = largest.dtype;
    let keeps_values = [stored.name(), "float32", "float64"]
        .iter()
        .any(|name| declared == name);
    if keeps_values || Some(declared) == declared_dtype(of_case) {
        return Ok(());
    }
    Err(LoadFailure::OtherDtype {
        stored,
        declared: shortened(&declared.to_string(), 40),
    })
}

fn declared_dtype(config: &Map<String, Value>) -> Option<&Value> {
    let mut spellings = ["dtype", "torch_dtype"]
        .into_iter()
        .filter_map(|name| config.get(name));
    spellings.find(|value| !value.is_null())
}
