//! Opens the weights at a path, renamed, seen as a model and selected as the user asks.

use std::path::{Path, PathBuf};

use reshardcheck_case::Model;
use reshardcheck_core::{Checkpoint, Error};
use reshardcheck_engine::Source;
use reshardcheck_formats::model_view::{ModelView, QuantisedWeight};
use reshardcheck_formats::{Opened, ReadOptions};
use reshardcheck_support::text::quoted;

use super::choice::Reading;
use super::contents::{Contents, ModelContents};
use super::error::WeightsError;
use super::locate::Location;
use super::meter::Meter;
use super::model_config::{ConfigCandidates, FoundConfig};
use super::optimizer::TrainedModel;
use crate::describing::Describer;

/// The tensors at a path. Their metadata has been read, and their bytes have not.
pub struct Weights {
    pub path: PathBuf,
    pub source: Source<'static>,
    pub contents: Contents,
    /// The `config.json` that goes with the tensors, if there is one.
    pub config_file: Option<PathBuf>,
    /// The config by which the tensors were read, under `--model`.
    pub(super) config: Option<FoundConfig>,
    /// The weights that are held as codes and scales, under `--model`.
    pub(super) quantised: Vec<QuantisedWeight>,
    /// Whether llama.cpp quantised the weights with an importance matrix.
    pub(super) used_importance_matrix: bool,
    /// The folders in which the checkpoint may keep its tokenizer.
    pub(super) own_folders: Vec<PathBuf>,
    /// The source of the description by which they were read.
    pub(super) describer: Describer,
    /// Whether `source` is a case or a job, which has digests of its own to check.
    has_manifest: bool,
}

/// A path that has been located, and how to read it.
pub(super) struct Opener<'a> {
    pub(super) path: &'a Path,
    pub(super) location: &'a Location,
    pub(super) reading: &'a Reading,
    /// The config of the other side of a `diff`, for a checkpoint that has none.
    pub(super) lent: Option<&'a FoundConfig>,
}

impl Weights {
    pub fn open(path: &Path, reading: &Reading) -> Result<Self, WeightsError> {
        let location = &Location::of(path, reading.limits)?;
        let weights = Opener {
            path,
            location,
            reading,
            lent: None,
        }
        .open()?;
        if !reading.names.changes_nothing() && weights.source.checkpoint().tensors.is_empty() {
            return Err(WeightsError::NothingSelected);
        }
        Ok(weights)
    }

    /// Makes every check that `digest` makes, and hashes no more than those need.
    pub fn check(&self, meter: &dyn Meter) -> Result<(), WeightsError> {
        meter.begin(
            &format!("checking {}", self.path.display()),
            self.source.bytes(),
        );
        let progress = &|bytes| meter.advance(bytes);
        let checked = match self.has_manifest {
            true => self.source.validate(progress).map(drop),
            false => self.source.check_stored(progress),
        };
        checked.map_err(WeightsError::at(&self.path))
    }
}

impl Opener<'_> {
    pub(super) fn open(&self) -> Result<Weights, WeightsError> {
        let limits = self.reading.limits;
        let (part, unread) = match self.location {
            Location::Job(folder) => {
                return self.open_manifest("reshardcheck job", Source::open_job(folder, limits));
            }
            Location::Case(folder) => {
                return self.open_manifest("reshardcheck case", Source::open_case(folder, limits));
            }
            Location::Part { part, unread } => (part, unread),
        };
        let lent_file = self.lent.and_then(FoundConfig::file);
        let options = ReadOptions {
            limits,
            optimizer: self.reading.optimizer,
            config: self.config_file().or(lent_file).map(Path::to_owned),
        };
        let opened = part.open(&options).map_err(WeightsError::at(self.path))?;
        let contents = Contents {
            part: Some(part.name.clone()),
            unread: unread.clone(),
            ..Contents::default()
        };
        self.choose_from(opened, contents, None)
    }

    fn open_manifest(
        &self,
        format: &'static str,
        source: Result<Source<'static>, Error>,
    ) -> Result<Weights, WeightsError> {
        let source = source.map_err(WeightsError::at(self.path))?;
        let contents = Contents {
            format: Some(format.to_owned()),
            warnings: source.warnings.iter().cloned().collect(),
            ..Contents::default()
        };
        if self.reading.model.is_none() && self.reading.names.changes_nothing() {
            self.require_moments(source.checkpoint(), format)?;
            return Ok(Weights {
                path: self.path.to_owned(),
                source,
                contents,
                config_file: None,
                config: None,
                quantised: Vec::new(),
                used_importance_matrix: false,
                own_folders: Vec::new(),
                describer: self.reading.describer.clone(),
                has_manifest: true,
            });
        }
        // The manifest's records do not survive a change of names, so they are checked now.
        source
            .check_stored(&|_| ())
            .map_err(WeightsError::at(self.path))?;
        let own_config = source.model.clone();
        let opened = Opened {
            format,
            checkpoint: source.into_checkpoint(),
            ..Opened::default()
        };
        self.choose_from(opened, contents, own_config)
    }

    fn choose_from(
        &self,
        mut opened: Opened,
        mut contents: Contents,
        own_config: Option<Model>,
    ) -> Result<Weights, WeightsError> {
        let names = &self.reading.names;
        self.refuse_unreadable(&opened)
            .map_err(WeightsError::at(self.path))?;
        contents.describe(&opened, names);
        names.rename_tensors(self.path, &mut opened.checkpoint)?;
        let mut config = None;
        let mut quantised = Vec::new();
        if self.reading.model.is_some() {
            let candidates = ConfigCandidates {
                file: self.config_file(),
                in_manifest: own_config,
                of_other_side: self.lent,
            };
            let found = config.insert(FoundConfig::find(
                self.path,
                &opened,
                candidates,
                &self.reading.describer,
            )?);
            let view = self.view(&opened, found, &mut contents)?;
            (opened.checkpoint, quantised) = (view.checkpoint, view.quantised);
        }
        self.require_moments(&opened.checkpoint, opened.format)?;
        names.select_tensors(&mut opened.checkpoint, &quantised);
        let source = Source::of_checkpoint(self.path, opened.checkpoint, self.reading.limits);
        Ok(Weights {
            path: self.path.to_owned(),
            source: source.map_err(WeightsError::at(self.path))?,
            contents,
            config_file: self.config_file().map(Path::to_owned),
            config,
            quantised,
            used_importance_matrix: opened
                .gguf
                .is_some_and(|gguf| gguf.settings.used_importance_matrix()),
            own_folders: self.location.own_folders(self.path),
            describer: self.reading.describer.clone(),
            has_manifest: false,
        })
    }

    /// Fails on a tensor that cannot be read, unless the user leaves it out.
    fn refuse_unreadable(&self, opened: &Opened) -> Result<(), WeightsError> {
        for entry in &opened.unreadable {
            let Some(name) = self.reading.names.chosen(&entry.name) else {
                continue;
            };
            if self.reading.model.is_none() || !name.starts_with("optim") {
                let mut refusal = entry.refusal.clone();
                refusal.message += &format!(
                    "; --exclude {} leaves it out",
                    quoted(&globset::escape(&name))
                );
                return Err(WeightsError::Refused(vec![refusal]));
            }
        }
        Ok(())
    }

    fn config_file(&self) -> Option<&Path> {
        self.reading
            .config
            .as_deref()
            .or(self.location.config_file())
    }

    /// Fails if `--optimizer` was given and there is nothing for it to add.
    fn require_moments(
        &self,
        checkpoint: &Checkpoint,
        format: &'static str,
    ) -> Result<(), WeightsError> {
        let has_moments = || {
            checkpoint
                .tensors
                .iter()
                .any(|tensor| tensor.name.contains(".exp_avg"))
        };
        if self.reading.optimizer && !has_moments() {
            return Err(WeightsError::NoMoments {
                path: self.path.to_owned(),
                format,
            });
        }
        Ok(())
    }

    fn view(
        &self,
        opened: &Opened,
        found: &FoundConfig,
        contents: &mut Contents,
    ) -> Result<ModelView, WeightsError> {
        let convention = self
            .reading
            .model
            .as_ref()
            .and_then(|model| model.convention);
        let view = ModelView::of(opened, &found.config, convention);
        let mut view = view.map_err(|reason| WeightsError::View {
            path: self.path.to_owned(),
            reason,
        })?;
        if self.reading.optimizer {
            let model = TrainedModel {
                path: self.path,
                part: match self.location {
                    Location::Part { part, .. } => Some(part),
                    _ => None,
                },
                opened,
                config: &found.config,
                reading: self.reading,
            };
            model.add_optimizer(&mut view, contents)?;
        }
        contents.model = Some(ModelContents::of(&view, found, &self.reading.names));
        if let Some(settings) = found.settings {
            let warnings = found.contradictions.iter().map(|contradiction| {
                format!("the config contradicts {settings}, by which the tensors are read: {contradiction}")
            });
            contents.warnings.extend(warnings);
        }
        // Megatron's arguments have been read as the config, so they were not skipped.
        let is_other =
            |name: &String| found.settings.is_none() || !name.split('.').any(|part| part == "args");
        contents.skipped.retain(is_other);
        contents.values.retain(|name, _| is_other(name));
        if opened.gguf.is_some() {
            // The other keys are compared as the config, or only describe the file.
            contents.skipped.retain(|key| key.starts_with("tokenizer."));
            contents
                .values
                .retain(|key, _| key.starts_with("tokenizer."));
        }
        Ok(view)
    }
}
