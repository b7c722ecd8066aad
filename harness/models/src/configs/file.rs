//! Reads JSON as Python writes it.

use std::path::Path;

use reshardcheck_support::SystemError;
use reshardcheck_support::files::{open_regular, read_text};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::ModelError;

const LARGEST_FILE: u64 = 16 << 20;
const SPECIAL_FLOATS: [&str; 3] = ["-Infinity", "Infinity", "NaN"];

/// Reads a `config.json`, or any other small JSON object that Python wrote.
pub fn read_config(path: &Path) -> Result<Map<String, Value>, ModelError> {
    parse_python_json(&read_config_text(path)?).map_err(|cause| ModelError::NotAConfig {
        path: path.to_owned(),
        cause,
    })
}

/// Reads the text of a config, in any encoding that editors mark.
pub fn read_config_text(path: &Path) -> Result<String, SystemError> {
    // Opening a FIFO that lies in a checkpoint's folder would block for ever.
    if path.ends_with("config.json") {
        open_regular(path).map_err(SystemError::io("read", path))?;
    }
    read_text(path, LARGEST_FILE, "a config")
}

/// Parses JSON that may hold Python's bare `Infinity`, `-Infinity` and `NaN`. Each of them becomes an object
/// such as `{"__float__": "NaN"}`, which is how transformers 5 writes it, so that the two spellings are equal.
pub fn parse_python_json<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    if !SPECIAL_FLOATS.iter().any(|word| text.contains(word)) {
        return serde_json::from_str(text);
    }
    serde_json::from_str(&tag_special_floats(text))
}

fn tag_special_floats(text: &str) -> String {
    let mut tagged = String::with_capacity(text.len());
    let mut rest = text;
    let mut is_in_string = false;
    let mut is_escaped = false;
    while let Some(character) = rest.chars().next() {
        if !is_in_string
            && let Some(word) = SPECIAL_FLOATS.iter().find(|word| rest.starts_with(**word))
        {
            tagged += &format!(r#"{{"__float__":"{word}"}}"#);
            rest = &rest[word.len()..];
            continue;
        }
        if character == '"' && !is_escaped {
            is_in_string = !is_in_string;
        }
        is_escaped = character == '\\' && !is_escaped;
        tagged.push(character);
        rest = &rest[character.len_utf8()..];
    }
    tagged
}
