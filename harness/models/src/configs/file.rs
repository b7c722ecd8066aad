//! Reads a `config.json`.

use std::path::Path;

use reshardcheck_support::files::read_text;
use serde_json::{Map, Value};

use crate::error::ModelError;

const LARGEST_FILE: u64 = 16 << 20;

pub fn read_config(path: &Path) -> Result<Map<String, Value>, ModelError> {
    let text = read_text(path, LARGEST_FILE, "a config")?;
    serde_json::from_str(&text).map_err(|cause| ModelError::NotAConfig {
        path: path.to_owned(),
        cause,
    })
}
