//! Writes weights as their target, merged into one file, or as a folder that transformers loads.

mod form;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use reshardcheck_case::{MERGED_FILE, to_canonical_json};
use reshardcheck_compare::Cast;
use reshardcheck_engine::Rounding;
use reshardcheck_formats::model_view::Quantisation;
use reshardcheck_models::configs::{compare_configs, read_config, read_config_text};
use reshardcheck_support::SystemError;
use reshardcheck_support::files::{folder_of, shards_in};
use serde::Serialize;

use self::form::{ExportForm, INDEX_FILE};
use super::choice::{AsModel, Reading};
use super::companions::{files_in, read_companions};
use super::contents::Contents;
use super::diff::has_same_tensors;
use super::error::WeightsError;
use super::meter::Meter;
use super::model_config::FoundConfig;
use super::open::Weights;

const CONFIG_FILE: &str = "config.json";
/// Meta's files do not give the context length, and no logit depends on it.
const OPTIONAL_FIELD: &str = "max_position_embeddings";
const WEIGHT_SUFFIXES: &[&str] = &[
    ".safetensors",
    ".bin",
    ".pt",
    ".pth",
    ".ckpt",
    ".distcp",
    ".gguf",
    ".h5",
    ".msgpack",
    ".index.json",
];

/// What `reshard --json` prints.
#[derive(Serialize)]
pub struct ExportReport {
    pub written: BTreeSet<String>,
    /// The other safetensors files in the output folder.
    pub stale: BTreeSet<String>,
    /// The fields that the written config lacks because the source does not give them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields_left_out: Vec<String>,
    #[serde(flatten)]
    pub contents: Contents,
}

impl Weights {
    /// Fails if these weights were read as a model, and no config would describe them truly.
    pub fn require_true_config(&self) -> Result<(), WeightsError> {
        let Some(found) = &self.config else {
            return Ok(());
        };
        let path = self.path.clone();
        for weight in &self.quantised {
            if let Quantisation::Ggml(stored_type) = weight.quantisation {
                return Err(WeightsError::GgmlExport { path, stored_type });
            }
        }
        if !found.inexpressible.is_empty() {
            return Err(WeightsError::Inexpressible {
                path,
                model_type: found.config.model_type().to_owned(),
                settings: found.inexpressible.clone(),
                has_config: found.file().is_some(),
            });
        }
        if let (Some(file), Some(settings), [_, ..]) =
            (found.file(), found.settings, &*found.contradictions)
        {
            return Err(WeightsError::Contradicted {
                file: file.to_owned(),
                settings,
                contradictions: found.contradictions.clone(),
            });
        }
        if found.unstated.iter().any(|field| field != OPTIONAL_FIELD) {
            return Err(WeightsError::Unstated {
                path,
                fields: found.unstated.clone(),
            });
        }
        Ok(())
    }

    /// Writes the weights. `cast` and `largest_file` apply only if they were read as a model.
    pub fn export(
        mut self,
        output: &Path,
        checks_digests: bool,
        cast: Option<Cast>,
        largest_file: Option<u64>,
        meter: &dyn Meter,
    ) -> Result<ExportReport, WeightsError> {
        self.require_true_config()?;
        let form = ExportForm { cast, largest_file };
        if let Some(found) = &self.config {
            let mut files = self.small_files(found, form)?;
            let (target, index) = form.shards_of(self.source.checkpoint()).unzip();
            let mut weight_files = BTreeSet::from([MERGED_FILE.to_owned()]);
            if let (Some(target), Some(index)) = (target, index) {
                weight_files = target
                    .fragments
                    .iter()
                    .map(|piece| piece.payload_file.clone())
                    .collect();
                weight_files.insert(INDEX_FILE.to_owned());
                files.insert(INDEX_FILE.to_owned(), index);
                self.source.set_target(target);
            }
            self.refuse_other_model_in(output, found, form, &weight_files, meter)?;
            self.source.companions = files;
        }
        meter.begin(&self.path.to_string_lossy(), self.source.bytes());
        let rounding = cast.map(|_| &form as &dyn Rounding);
        let written = self
            .source
            .reshard_rounding(output, checks_digests, rounding, &|bytes| {
                meter.advance(bytes)
            })?;
        let present = shards_in(output).map_err(SystemError::io("list", output))?;
        let stale = present.filter(|name| !written.contains(name)).collect();
        Ok(ExportReport {
            written,
            stale,
            fields_left_out: self.config.map(|found| found.unstated).unwrap_or_default(),
            contents: self.contents,
        })
    }

    /// The config, and the companions that lie with the source or else beside the config.
    fn small_files(
        &self,
        found: &FoundConfig,
        form: ExportForm,
    ) -> Result<BTreeMap<String, Vec<u8>>, SystemError> {
        let mut folders = self.own_folders.clone();
        folders.extend(found.file().map(|file| folder_of(file).to_owned()));
        let mut files = read_companions(&folders)?;
        // A file's text is kept, so that it loads in the release of transformers that wrote it.
        let mut json = found.config.json().clone();
        form.adjust_config(&mut json);
        let config = match found
            .file()
            .filter(|file| file.is_file() && json == *found.config.json())
        {
            Some(file) => read_config_text(file)?.into_bytes(),
            None => to_canonical_json(&json),
        };
        files.insert(CONFIG_FILE.to_owned(), config);
        Ok(files)
    }

    /// An earlier export of this very model may be replaced, if it is in the same files and dtypes, so that a command can be run again.
    fn refuse_other_model_in(
        &self,
        output: &Path,
        found: &FoundConfig,
        form: ExportForm,
        weight_files: &BTreeSet<String>,
        meter: &dyn Meter,
    ) -> Result<(), WeightsError> {
        let occupied = |file: &str| WeightsError::OtherModelInOutput {
            output: output.to_owned(),
            file: file.to_owned(),
        };
        let is_weights = |name: &String| {
            name != "training_args.bin"
                && WEIGHT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        };
        let present: BTreeSet<String> = files_in(output).filter(is_weights).collect();
        if let Some(file) = present.difference(weight_files).next() {
            return Err(occupied(file));
        }
        if let Some(file) = present.first() {
            let reading = Reading {
                model: Some(AsModel::default()),
                describer: self.describer.clone(),
                ..Reading::default()
            };
            let earlier = Weights::open(output, &reading).ok();
            let holds_one_model = |earlier: &Weights| earlier.contents.unread.is_empty();
            match earlier.filter(holds_one_model) {
                Some(earlier) if has_same_tensors(self, &earlier, &form, meter)? => {}
                _ => return Err(occupied(file)),
            }
        }
        let config_file = output.join(CONFIG_FILE);
        if config_file.exists() {
            let own = found.config.standard();
            let is_same = |json| {
                compare_configs(&own, &own.with_json(&json), &[])
                    .different
                    .is_empty()
            };
            if !read_config(&config_file).is_ok_and(is_same) {
                return Err(occupied(CONFIG_FILE));
            }
        }
        Ok(())
    }
}
