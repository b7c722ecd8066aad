//! Finds the config by which a checkpoint is read as a model.

use std::path::{Path, PathBuf};

use reshardcheck_case::Model;
use reshardcheck_formats::Opened;
use reshardcheck_models::configs::read_config;
use reshardcheck_models::settings::{
    ConfigOrigin, Contradiction, GgufSettings, Inexpressible, Settings,
};
use reshardcheck_models::{ModelConfig, check_convention};

use super::error::WeightsError;
use crate::describing::{ConfigToDescribe, Describer};

/// The config of a checkpoint, after its own settings have had their say.
#[derive(Clone)]
pub(super) struct FoundConfig {
    pub(super) config: ModelConfig,
    pub(super) source: ConfigSource,
    /// What messages call the checkpoint's settings, if it has any.
    pub(super) settings: Option<&'static str>,
    /// The fields in which the checkpoint's own config contradicts its settings. `config` follows the settings.
    pub(super) contradictions: Vec<Contradiction>,
    pub(super) inexpressible: Vec<Inexpressible>,
    /// The fields about which the checkpoint itself says nothing, although it has settings.
    pub(super) unstated: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub(super) enum ConfigSource {
    /// The config is the checkpoint's own file, or the one that the user gave for it.
    File(PathBuf),
    /// The config is in the manifest of a case or a job.
    Manifest,
    /// The config was written from the checkpoint's settings.
    Settings,
    /// The config is that of the other side of a `diff`.
    Borrowed,
}

/// The places where a checkpoint's config may be, in the order in which they count.
pub(super) struct ConfigCandidates<'a> {
    pub(super) file: Option<&'a Path>,
    pub(super) in_manifest: Option<Model>,
    pub(super) of_other_side: Option<&'a FoundConfig>,
}

impl FoundConfig {
    /// `path` is the checkpoint's, for messages.
    pub(super) fn find(
        path: &Path,
        opened: &Opened,
        candidates: ConfigCandidates,
        describer: &Describer,
    ) -> Result<Self, WeightsError> {
        if let Some(gguf) = &opened.gguf {
            return Self::from_gguf(path, &gguf.settings, candidates);
        }
        let settings = opened.settings();
        if let Some(file) = candidates.file {
            let config = ConfigToDescribe {
                json: &read_config(file)?,
                file: Some(file),
            };
            let found = Self::plain(
                describer.describe_stored(config, opened)?,
                ConfigSource::File(file.to_owned()),
            );
            return found.under(settings.as_ref(), describer);
        }
        if let Some(model) = candidates.in_manifest {
            return Ok(Self::plain(model.described()?, ConfigSource::Manifest));
        }
        let Some(other) = candidates.of_other_side else {
            let settings = settings.ok_or_else(|| WeightsError::NoConfig(path.to_owned()))?;
            return Self::from_settings(path, &settings);
        };
        let borrowed = Self::plain(other.config.clone(), ConfigSource::Borrowed)
            .under(settings.as_ref(), describer);
        // The other side may be of a family that this checkpoint cannot be, and then it shows nothing of this one.
        let fits = borrowed.as_ref().is_ok_and(|found| {
            let is_stored_so = |convention| check_convention(&found.config, convention).is_ok();
            !found.has_other_tensors() && opened.convention.is_none_or(is_stored_so)
        });
        match settings {
            Some(settings) if !fits => Self::from_settings(path, &settings).or(borrowed),
            _ => borrowed,
        }
    }

    fn plain(config: ModelConfig, source: ConfigSource) -> Self {
        Self {
            config,
            source,
            settings: None,
            contradictions: Vec::new(),
            inexpressible: Vec::new(),
            unstated: Vec::new(),
        }
    }

    /// Lays the checkpoint's settings over the config.
    fn under(
        mut self,
        settings: Option<&Settings>,
        describer: &Describer,
    ) -> Result<Self, WeightsError> {
        let Some(settings) = settings else {
            return Ok(self);
        };
        let is_borrowed = self.source == ConfigSource::Borrowed;
        let origin = if is_borrowed {
            ConfigOrigin::Borrowed
        } else {
            ConfigOrigin::Own
        };
        let settled = settings.laid_over(&self.config.standard(), origin);
        if settled.json != *self.config.json() {
            let config = ConfigToDescribe {
                json: &settled.json,
                file: self.file(),
            };
            self.config = describer.describe(config)?;
        }
        self.settings = Some(settings.name());
        self.inexpressible = settled.inexpressible;
        if is_borrowed {
            self.unstated = settled.unstated;
        } else {
            self.contradictions = settled.contradictions;
        }
        Ok(self)
    }

    fn from_settings(path: &Path, settings: &Settings) -> Result<Self, WeightsError> {
        let settled = settings.as_config();
        if settled
            .inexpressible
            .iter()
            .any(|setting| setting.changes_tensors)
        {
            return Err(WeightsError::Inexpressible {
                path: path.to_owned(),
                model_type: settled.json["model_type"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
                settings: settled.inexpressible,
                has_config: false,
            });
        }
        let config = match ModelConfig::parse(&settled.json) {
            Err(_) if !settled.unstated.is_empty() => {
                return Err(WeightsError::Unstated {
                    path: path.to_owned(),
                    fields: settled.unstated,
                });
            }
            described => described?,
        };
        Ok(Self {
            settings: Some(settings.name()),
            inexpressible: settled.inexpressible,
            unstated: settled.unstated,
            ..Self::plain(config, ConfigSource::Settings)
        })
    }

    /// llama.cpp reads no `config.json`, so another config only helps to tell Mistral from Llama.
    fn from_gguf(
        path: &Path,
        settings: &GgufSettings,
        candidates: ConfigCandidates,
    ) -> Result<Self, WeightsError> {
        let of_file = || ModelConfig::read(candidates.file?).ok();
        let like = candidates
            .of_other_side
            .map(|other| other.config.clone())
            .or_else(of_file);
        let settled =
            settings
                .as_config(like.as_ref())
                .map_err(|reason| WeightsError::GgufMetadata {
                    path: path.to_owned(),
                    reason,
                })?;
        let config = ModelConfig::parse(&settled.json)?;
        Ok(Self {
            settings: Some("its GGUF metadata"),
            inexpressible: settled.inexpressible,
            unstated: settled.unstated,
            ..Self::plain(config, ConfigSource::Settings)
        })
    }

    fn has_other_tensors(&self) -> bool {
        self.inexpressible
            .iter()
            .any(|setting| setting.changes_tensors)
    }

    /// Whether the checkpoint has neither a config nor settings, so that nothing is known of its own model.
    pub(super) fn is_only_borrowed(&self) -> bool {
        self.source == ConfigSource::Borrowed && self.settings.is_none()
    }

    pub(super) fn file(&self) -> Option<&Path> {
        match &self.source {
            ConfigSource::File(path) => Some(path),
            _ => None,
        }
    }
}
