//! Opens the weights at a path, renamed, seen as a model and selected as the user asks.

use std::path::{Path, PathBuf};

use reshardcheck_core::{Checkpoint, Error};
use reshardcheck_engine::Source;
use reshardcheck_formats::model_view::{ModelView, implied_config};
use reshardcheck_formats::{Opened, ReadOptions};
use reshardcheck_models::ModelConfig;
use reshardcheck_support::text::quoted;

use super::choice::Reading;
use super::contents::{Contents, ModelContents};
use super::error::WeightsError;
use super::locate::Location;
use super::meter::Meter;

/// Tensors whose metadata has been read.
pub struct Weights {
    pub path: PathBuf,
    pub source: Source<'static>,
    pub contents: Contents,
    /// Under `--model`.
    pub(super) config: Option<FoundConfig>,
    /// Whether `source` is a case or a job, which has digests of its own to check.
    has_manifest: bool,
}

#[derive(Clone)]
pub(super) struct FoundConfig {
    pub(super) config: ModelConfig,
    /// `None` if a case or a framework's own settings gave it.
    pub(super) file: Option<PathBuf>,
}

/// A path that has been located, and how to read it.
pub(super) struct Opener<'a> {
    pub(super) path: &'a Path,
    pub(super) location: &'a Location,
    pub(super) reading: &'a Reading,
    /// The config to use if neither the user nor the checkpoint has one.
    pub(super) spare: Option<&'a FoundConfig>,
}

impl Weights {
    pub fn open(path: &Path, reading: &Reading) -> Result<Self, WeightsError> {
        let location = &Location::of(path, reading.limits)?;
        let weights = Opener {
            path,
            location,
            reading,
            spare: None,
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
        let spare_file = self.spare.and_then(|spare| spare.file.as_deref());
        let options = ReadOptions {
            limits,
            optimizer: self.reading.optimizer,
            config: self.config_file().or(spare_file).map(Path::to_owned),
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
            return Ok(Weights {
                path: self.path.to_owned(),
                source,
                contents,
                config: None,
                has_manifest: true,
            });
        }
        // Its records do not survive a change of names, so they are checked now.
        source
            .check_stored(&|_| ())
            .map_err(WeightsError::at(self.path))?;
        let model = source
            .model
            .as_ref()
            .filter(|_| self.reading.model.is_some());
        let own_config = model
            .map(|model| ModelConfig::parse(&model.config))
            .transpose()?;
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
        own_config: Option<ModelConfig>,
    ) -> Result<Weights, WeightsError> {
        let names = &self.reading.names;
        self.refuse_unreadable(&opened)
            .map_err(WeightsError::at(self.path))?;
        contents.describe(&opened, names);
        names.rename_tensors(self.path, &mut opened.checkpoint)?;
        let mut config = None;
        if self.reading.model.is_some() {
            let found = config.insert(self.find_config(&opened, own_config)?);
            opened.checkpoint = self.view(&opened, &found.config, &mut contents)?;
        }
        names.select_tensors(&mut opened.checkpoint);
        let source = Source::of_checkpoint(self.path, opened.checkpoint, self.reading.limits);
        Ok(Weights {
            path: self.path.to_owned(),
            source: source.map_err(WeightsError::at(self.path))?,
            contents,
            config,
            has_manifest: false,
        })
    }

    /// A tensor that cannot be read blocks nothing unless it is wanted.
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

    fn find_config(
        &self,
        opened: &Opened,
        own: Option<ModelConfig>,
    ) -> Result<FoundConfig, WeightsError> {
        if let Some(file) = self.config_file() {
            let config = ModelConfig::read(file)?;
            return Ok(FoundConfig {
                config,
                file: Some(file.to_owned()),
            });
        }
        let unfiled = |config| FoundConfig { config, file: None };
        let found = own.map(unfiled).or(self.spare.cloned());
        let found = found.or_else(|| implied_config(opened).map(unfiled));
        found.ok_or_else(|| WeightsError::NoConfig(self.path.to_owned()))
    }

    fn view(
        &self,
        opened: &Opened,
        config: &ModelConfig,
        contents: &mut Contents,
    ) -> Result<Checkpoint, WeightsError> {
        let convention = self
            .reading
            .model
            .as_ref()
            .and_then(|model| model.convention);
        let view = ModelView::of(opened, config, convention);
        let view = view.map_err(|reason| WeightsError::View {
            path: self.path.to_owned(),
            reason,
        })?;
        contents.model = Some(ModelContents::of(&view, config, &self.reading.names));
        Ok(view.checkpoint)
    }
}
