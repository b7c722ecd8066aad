//! The form of `adapter_config.json`, and why one may be unusable.

use std::fmt;

use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

pub(crate) const ADAPTER_CONFIG_FILE: &str = "adapter_config.json";

#[derive(Debug, thiserror::Error)]
pub(crate) enum AdapterConfigError {
    #[error(transparent)]
    Unreadable(#[from] SystemError),
    #[error("{ADAPTER_CONFIG_FILE} is not a config that PEFT can load: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error(
        "{ADAPTER_CONFIG_FILE} has the pattern {}, which cannot be read: {cause}",
        quoted(pattern)
    )]
    BadPattern {
        pattern: String,
        cause: Box<fancy_regex::Error>,
    },
    #[error("adapters with {0} are not supported")]
    Unsupported(String),
}

/// The fields that are read.
#[derive(Deserialize)]
pub(super) struct SavedConfig {
    pub(super) r: Option<u64>,
    pub(super) lora_alpha: Option<f64>,
    pub(super) use_rslora: Option<bool>,
    pub(super) rank_pattern: Option<OrderedNumbers>,
    pub(super) alpha_pattern: Option<OrderedNumbers>,
    pub(super) target_modules: Option<OneOrMany<String>>,
    pub(super) exclude_modules: Option<OneOrMany<String>>,
    pub(super) layers_to_transform: Option<OneOrMany<u64>>,
    pub(super) layers_pattern: Option<OneOrMany<String>>,
    pub(super) modules_to_save: Option<Vec<String>>,
    pub(super) target_parameters: Option<Vec<String>>,
    pub(super) ensure_weight_tying: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

/// The entries of a JSON object in the order of the file, since the first pattern that matches counts.
#[derive(Default)]
pub(super) struct OrderedNumbers(pub(super) Vec<(String, f64)>);

impl<T> OneOrMany<T> {
    pub(super) fn into_vec(self) -> Vec<T> {
        match self {
            Self::One(item) => vec![item],
            Self::Many(items) => items,
        }
    }
}

impl<'de> Deserialize<'de> for OrderedNumbers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for OrderedNumbers {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of numbers")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut entries: M) -> Result<Self, M::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
