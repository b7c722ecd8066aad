//! Writes weights as their target, or merged into one file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use reshardcheck_case::to_canonical_json;
use reshardcheck_support::SystemError;
use reshardcheck_support::files::{folder_of, read_limited, shards_in};
use serde::Serialize;

use super::contents::Contents;
use super::error::WeightsError;
use super::meter::Meter;
use super::open::{FoundConfig, Weights};

/// What transformers reads beside `config.json`.
const COMPANIONS: [&str; 9] = [
    "added_tokens.json",
    "chat_template.jinja",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
];
const COMPANION_BYTES: u64 = 256 << 20;

/// What `reshard --json` prints.
#[derive(Serialize)]
pub struct ExportReport {
    pub written: BTreeSet<String>,
    /// Other safetensors files in the output folder.
    pub stale: BTreeSet<String>,
    #[serde(flatten)]
    pub contents: Contents,
}

impl Weights {
    pub fn export(
        mut self,
        output: &Path,
        checks_digests: bool,
        meter: &dyn Meter,
    ) -> Result<ExportReport, WeightsError> {
        if let Some(found) = &self.config {
            self.source.companions = companions(found)?;
        }
        meter.begin(&self.path.to_string_lossy(), self.source.bytes());
        let written = self
            .source
            .reshard(output, checks_digests, &|bytes| meter.advance(bytes))?;
        let present = shards_in(output).map_err(SystemError::io("list", output))?;
        let stale = present.filter(|name| !written.contains(name)).collect();
        Ok(ExportReport {
            written,
            stale,
            contents: self.contents,
        })
    }
}

/// The config, and the tokenizer that lies beside it.
fn companions(found: &FoundConfig) -> Result<BTreeMap<String, Vec<u8>>, SystemError> {
    let mut files = BTreeMap::from([(
        "config.json".to_owned(),
        to_canonical_json(found.config.json()),
    )]);
    let Some(config) = &found.file else {
        return Ok(files);
    };
    for name in COMPANIONS {
        let path = folder_of(config).join(name);
        if path.is_file() {
            files.insert(
                name.to_owned(),
                read_limited(&path, COMPANION_BYTES, "a tokenizer")?,
            );
        }
    }
    Ok(files)
}
