//! Opens the weights at a path, renamed, seen as a model and selected as the user asks.

use std::path::{Path, PathBuf};

use super::plain_view::{ModelView, implied_config};
use reshardcheck_engine::Source;
use reshardcheck_format::Checkpoint;
use reshardcheck_models::ModelConfig;
use reshardcheck_native::{Opened, ReadOptions};
use reshardcheck_support::text::quoted;

use super::choice::{ModelChoice, NameChoice, Reading};
use super::contents::{Contents, ModelContents};
use super::error::WeightsError;
use super::locate::Location;
use super::meter::Meter;

/// Tensors whose metadata has been read.
pub(crate) struct Weights {
    pub(crate) path: PathBuf,
    pub(crate) source: Source<'static>,
    pub(crate) contents: Contents,
    /// Under `--model`.
    pub(super) config: Option<FoundConfig>,
    /// Whether `source` is a case or a job, which has digests of its own to check.
    pub(super) has_manifest: bool,
}

#[derive(Clone)]
pub(super) struct FoundConfig {
    pub(super) config: ModelConfig,
    /// `None` if a case or a framework's own settings gave it.
    pub(super) file: Option<PathBuf>,
}

impl Weights {
    pub(crate) fn open(path: &Path, reading: &Reading) -> Result<Self, WeightsError> {
        let weights = Self::open_at(path, &Location::of(path, reading.limits)?, reading, None)?;
        if !reading.names.changes_nothing() && weights.source.checkpoint().tensors.is_empty() {
            return Err(WeightsError::NothingSelected);
        }
        Ok(weights)
    }

    /// `spare` is the config to use if neither the user nor the checkpoint has one.
    pub(super) fn open_at(
        path: &Path,
        location: &Location,
        reading: &Reading,
        spare: Option<&FoundConfig>,
    ) -> Result<Self, WeightsError> {
        let given = reading
            .model
            .as_ref()
            .and_then(|model| model.config.as_deref());
        let file = given.or(location.config_file());
        let limits = reading.limits;
        let mut contents = Contents::default();
        let mut config = None;
        let opened = match location {
            Location::Part { part, unread } => {
                contents.part = Some(part.name.clone());
                contents.unread = unread.clone();
                let config = file
                    .or(spare.and_then(|spare| spare.file.as_deref()))
                    .map(Path::to_owned);
                let options = ReadOptions {
                    limits,
                    optimizer: reading.optimizer,
                    config,
                };
                part.open(&options).map_err(WeightsError::at(path))?
            }
            Location::Job(folder) | Location::Case(folder) => {
                let (format, source) = match location {
                    Location::Job(_) => ("reshardcheck job", Source::open_job(folder, limits)),
                    _ => ("reshardcheck case", Source::open_case(folder, limits)),
                };
                let source = source.map_err(WeightsError::at(path))?;
                contents.warnings.extend(source.warnings.iter().cloned());
                if reading.model.is_none() && reading.names.changes_nothing() {
                    contents.format = Some(format.to_owned());
                    return Ok(Self {
                        path: path.to_owned(),
                        source,
                        contents,
                        config: None,
                        has_manifest: true,
                    });
                }
                // Its records do not survive a change of names, so they are checked now.
                source
                    .check_stored(&|_| ())
                    .map_err(WeightsError::at(path))?;
                let own = source.model.as_ref().filter(|_| reading.model.is_some());
                config = own
                    .map(|model| ModelConfig::parse(&model.config))
                    .transpose()?;
                Opened {
                    format,
                    checkpoint: source.into_checkpoint(),
                    ..Opened::default()
                }
            }
        };
        let config = match (&reading.model, file) {
            (None, _) => None,
            (_, Some(file)) => Some(FoundConfig::read(file)?),
            (_, None) => {
                let unfiled = |config| FoundConfig { config, file: None };
                let found = config
                    .map(unfiled)
                    .or(spare.cloned())
                    .or_else(|| implied_config(&opened).map(unfiled));
                Some(found.ok_or_else(|| WeightsError::NoConfig(path.to_owned()))?)
            }
        };
        Self::choose_from(path, opened, contents, config, reading)
    }

    fn choose_from(
        path: &Path,
        mut opened: Opened,
        mut contents: Contents,
        config: Option<FoundConfig>,
        reading: &Reading,
    ) -> Result<Self, WeightsError> {
        let names = &reading.names;
        refuse_unreadable(&opened, reading).map_err(WeightsError::at(path))?;
        contents.describe(&opened, names);
        names.rename_tensors(path, &mut opened.checkpoint)?;
        let mut checkpoint = match reading.model.as_ref().zip(config.as_ref()) {
            Some((choice, found)) => {
                let (checkpoint, model) = as_model(path, &opened, &found.config, choice, names)?;
                contents.model = Some(model);
                checkpoint
            }
            None => opened.checkpoint,
        };
        names.select_tensors(&mut checkpoint);
        let source = Source::of_checkpoint(path, checkpoint, reading.limits)
            .map_err(WeightsError::at(path))?;
        Ok(Self {
            path: path.to_owned(),
            source,
            contents,
            config,
            has_manifest: false,
        })
    }

    /// Makes every check that `digest` makes, and hashes no more than those need.
    pub(crate) fn check(&self, meter: &dyn Meter) -> Result<(), WeightsError> {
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

impl FoundConfig {
    pub(super) fn read(file: &Path) -> Result<Self, WeightsError> {
        Ok(Self {
            config: ModelConfig::read(file)?,
            file: Some(file.to_owned()),
        })
    }
}

impl Contents {
    fn describe(&mut self, opened: &Opened, names: &NameChoice) {
        self.format = Some(opened.format.to_owned());
        self.skipped = opened
            .skipped
            .iter()
            .filter_map(|name| names.chosen(name))
            .collect();
        let values = opened.values.iter();
        self.values = values
            .filter_map(|(name, value)| Some((names.chosen(name)?, value.clone())))
            .collect();
        self.caveats = opened.caveats.clone();
        self.warnings
            .extend(opened.flaws.iter().map(|flaw| flaw.message.clone()));
    }
}

/// A tensor that cannot be read blocks nothing unless it is wanted.
fn refuse_unreadable(opened: &Opened, reading: &Reading) -> Result<(), WeightsError> {
    for entry in &opened.unreadable {
        let Some(name) = reading.names.chosen(&entry.name) else {
            continue;
        };
        if reading.model.is_none() || !name.starts_with("optim") {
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

fn as_model(
    path: &Path,
    opened: &Opened,
    config: &ModelConfig,
    choice: &ModelChoice,
    names: &NameChoice,
) -> Result<(Checkpoint, ModelContents), WeightsError> {
    let view = ModelView::of(opened, config, choice.convention);
    let mut view = view.map_err(|reason| WeightsError::View {
        path: path.to_owned(),
        reason,
    })?;
    view.unaccounted
        .retain(|tensor| names.selects(&tensor.name));
    view.missing.retain(|name| names.selects(name));
    let unaccounted = view
        .unaccounted
        .iter()
        .map(|tensor| (tensor.name.clone(), tensor.to_string()));
    let model = ModelContents {
        model_type: config.model_type().to_owned(),
        convention: view.convention,
        unaccounted: unaccounted.collect(),
        missing: view.missing,
        left_out: view.left_out,
    };
    Ok((view.checkpoint, model))
}
