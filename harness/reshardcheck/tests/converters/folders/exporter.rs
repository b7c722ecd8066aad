//! A converter that takes its tensors from `reshard --model`, and writes the folder itself.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use reshardcheck_core::Limits;
use reshardcheck_formats::{ReadOptions, survey};
use serde_json::{Map, Value, json};

use super::faults::FolderFault::{self, *};
use crate::array::{self, StateDict};

#[derive(Default)]
pub(super) struct Exporter {
    pub(super) fault: Option<FolderFault>,
    /// Fields to put into the config. A null removes the field.
    pub(super) edits: Vec<(&'static str, Value)>,
    pub(super) writes_only_weights: bool,
    pub(super) is_sharded: bool,
    pub(super) cache: Mutex<HashMap<String, StateDict>>,
}

impl Exporter {
    fn has(&self, fault: FolderFault) -> bool {
        self.fault == Some(fault)
    }

    pub(super) fn export(&self, source: &Path, output: &Path) {
        let config_file = output.join("config.json");
        if self.has(ExistingExportSkipped) && config_file.exists() {
            return;
        }
        let keeps_weights =
            self.has(EarlierFileKept) || self.has(EarlierShardsKept) || self.writes_only_weights;
        for entry in output.read_dir().unwrap().flatten() {
            if !keeps_weights && entry.path() != config_file {
                fs::remove_file(entry.path()).unwrap();
            }
        }
        let config = self.config(source);
        self.write_weights(self.weights(source, &config), output);
        if self.writes_only_weights {
            return;
        }
        fs::copy(source.join("tokenizer.json"), output.join("tokenizer.json")).unwrap();
        if !self.has(EarlierConfigKept) || !config_file.exists() {
            let mark = if self.has(ConfigWithByteOrderMark) {
                "\u{feff}"
            } else {
                ""
            };
            fs::write(config_file, format!("{mark}{config}")).unwrap();
        }
    }

    fn config(&self, source: &Path) -> Value {
        let text = fs::read(source.join("config.json")).unwrap();
        let mut config: Map<String, Value> = serde_json::from_slice(&text).unwrap();
        let arg = |name: &str| {
            let found = survey(source, Limits::default()).unwrap();
            found
                .model()
                .unwrap()
                .open(&ReadOptions::default())
                .unwrap()
                .args[name]
                .clone()
        };
        let mistake = match self.fault {
            Some(QueryGroupsAlwaysBelieved) => {
                Some(("num_key_value_heads", arg("num_query_groups")))
            }
            Some(PaddedVocabularyInConfig) => Some(("vocab_size", arg("padded_vocab_size"))),
            Some(UntiedWithoutHead) => Some(("tie_word_embeddings", false.into())),
            Some(DtypeAlwaysBfloat16) => Some(("dtype", "bfloat16".into())),
            _ => None,
        };
        for (field, value) in self.edits.iter().cloned().chain(mistake) {
            if value.is_null() {
                assert!(config.remove(field).is_some(), "the config has no {field}");
            } else {
                config.insert(field.to_owned(), value);
            }
        }
        config.into()
    }

    fn weights(&self, source: &Path, config: &Value) -> StateDict {
        let mut step = source.to_owned();
        if self.has(NewestStepRead) {
            let entries = source.read_dir().unwrap().flatten();
            step = entries
                .map(|entry| entry.path())
                .filter(|path| path.is_dir())
                .max()
                .unwrap();
        }
        let mut weights = merged(&step, &["--model"]);
        if self.has(CenteredNormsCopied) {
            let stored = merged(&step, &[]).remove("model.decoder.final_layernorm.weight");
            weights.insert("model.norm.weight".to_owned(), stored.unwrap());
        }
        if self.edits.contains(&("tie_word_embeddings", false.into())) {
            weights.insert(
                "lm_head.weight".to_owned(),
                weights["model.embed_tokens.weight"].clone(),
            );
        }
        if self.has(WeightsCachedByConfig) {
            return self
                .cache
                .lock()
                .unwrap()
                .entry(config.to_string())
                .or_insert(weights)
                .clone();
        }
        weights
    }

    fn write_weights(&self, mut weights: StateDict, output: &Path) {
        let is_about_shards = matches!(
            self.fault,
            Some(EarlierFileKept | IndexLeftOut | IndexWithoutMetadata)
        );
        if !self.is_sharded && !is_about_shards {
            let path = output.join(match self.fault {
                Some(WeightsUnderVariantName) => "model.fp32.safetensors",
                Some(SafetensorsNamedBin) => "pytorch_model.bin",
                Some(WeightsInSubfolder) => "model/model.safetensors",
                _ => "model.safetensors",
            });
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            return fs::write(path, array::save(&weights)).unwrap();
        }
        let later_layers = weights.split_off("model.layers.1");
        let mut weight_map = BTreeMap::new();
        for (number, shard) in (1..).zip([weights, later_layers]) {
            let file = format!("model-{number:05}-of-00002.safetensors");
            fs::write(output.join(&file), array::save(&shard)).unwrap();
            weight_map.extend(shard.into_keys().map(|name| (name, file.clone())));
        }
        let index = match self.fault {
            Some(IndexLeftOut) => return,
            Some(IndexWithoutMetadata) => json!({"weight_map": weight_map}),
            _ => json!({"metadata": {}, "weight_map": weight_map}),
        };
        fs::write(
            output.join("model.safetensors.index.json"),
            index.to_string(),
        )
        .unwrap();
    }
}

/// Returns what `reshard` with these flags makes of a checkpoint.
fn merged(checkpoint: &Path, flags: &[&str]) -> StateDict {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_reshardcheck"));
    let done = command
        .arg("reshard")
        .args(flags)
        .args([checkpoint, scratch.path()])
        .output()
        .unwrap();
    assert!(done.status.success(), "{done:?}");
    array::load(&fs::read(scratch.path().join("model.safetensors")).unwrap())
}
