//! Checks the JSON files that loaders read beside the weights.

use std::io::{BufRead, BufReader};
use std::path::Path;

use reshardcheck_models::configs::parse_python_json;
use reshardcheck_support::SystemError;
use reshardcheck_support::files::{open_regular, read_text};
use reshardcheck_support::text::quoted;
use serde::de::IgnoredAny;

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
const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];

#[derive(Debug, thiserror::Error)]
enum JsonFault {
    #[error(transparent)]
    Unreadable(#[from] SystemError),
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error(
        "it starts with a byte-order mark (BOM), which Python's loaders refuse; save it as plain UTF-8"
    )]
    ByteOrderMark,
}

/// Returns a finding if a loader would read this file and fail.
pub(super) fn malformed(path: &Path) -> Option<CheckFinding> {
    let name = path.file_name()?.to_str()?;
    if !LOADED_FILES.contains(&name) {
        return None;
    }
    let fault = read_as_python_does(path).err()?;
    let message = format!("{} cannot be read as JSON: {fault}", quoted(name));
    Some(CheckCause::JsonMalformed.because(message).in_file(path))
}

fn read_as_python_does(path: &Path) -> Result<IgnoredAny, JsonFault> {
    let failed = SystemError::io("read", path);
    let mut file = BufReader::new(open_regular(path).map_err(failed)?);
    let start = file.fill_buf().map_err(failed)?;
    if BYTE_ORDER_MARKS.iter().any(|mark| start.starts_with(mark)) {
        return Err(JsonFault::ByteOrderMark);
    }
    // A tokenizer can have tens of megabytes, so a file is held whole only if it is not plain JSON.
    if let Ok(plain) = serde_json::from_reader(file) {
        return Ok(plain);
    }
    Ok(parse_python_json(&read_text(
        path,
        LARGEST_FILE,
        "a JSON file",
    )?)?)
}
