//! The JSON files that loaders read beside the weights.

use std::io::BufReader;
use std::path::Path;

use regex_lite::Regex;
use reshardcheck_support::SystemError;
use reshardcheck_support::files::{open_regular, read_text};
use reshardcheck_support::text::quoted;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};

use super::finding::{CheckCause, CheckFinding};

const LOADED_FILES: &[&str] = &[
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "model_index.json",
    "params.json",
    "preprocessor_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "trainer_state.json",
    "vocab.json",
];
const LARGEST_FILE: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
enum JsonFault {
    #[error(transparent)]
    Unreadable(#[from] SystemError),
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
}

/// A config, or `None` if it cannot be read, which [`malformed`] reports.
pub(super) fn read_config(path: &Path) -> Option<Map<String, Value>> {
    read_as_python_does(path).ok()
}

/// A finding if a loader would read this file and fail.
pub(super) fn malformed(path: &Path) -> Option<CheckFinding> {
    let name = path
        .file_name()?
        .to_str()
        .filter(|it| LOADED_FILES.contains(it))?;
    let fault = match open_regular(path).map(BufReader::new) {
        // A tokenizer can have tens of megabytes, so a file is held whole only if it is not plain JSON.
        Ok(file) => {
            serde_json::from_reader::<_, IgnoredAny>(file).err()?;
            read_as_python_does::<IgnoredAny>(path).err()?
        }
        Err(cause) => SystemError::io("open", path)(cause).into(),
    };
    let message = format!("{} cannot be read as JSON: {fault}", quoted(name));
    Some(CheckCause::JsonMalformed.because(message).in_file(path))
}

/// Python writes `NaN` and `Infinity`, as in a loss or in Mamba's `time_step_limit`.
fn read_as_python_does<T: DeserializeOwned>(path: &Path) -> Result<T, JsonFault> {
    open_regular(path).map_err(SystemError::io("open", path))?;
    let text = read_text(path, LARGEST_FILE, "a JSON file")?;
    let constant = Regex::new(r"([:,\[]\s*)(-?Infinity|NaN)\b").expect("the pattern is valid");
    Ok(serde_json::from_str(
        &constant.replace_all(&text, "${1}null"),
    )?)
}
