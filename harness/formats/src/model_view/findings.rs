//! Where a checkpoint is not the model that its config describes.

use std::fmt;

use reshardcheck_core::Dtype;
use reshardcheck_models::{Convention, ModelError};
use reshardcheck_support::text::quoted;

/// Why a checkpoint cannot be seen as a model at all.
#[derive(Debug, thiserror::Error)]
pub enum ViewError {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("its args have {flag} set, so its weights are no rearrangement of Hugging Face's")]
    OtherMeaning { flag: &'static str },
    #[error(
        "{} is quantised, and its scales cannot be cut or joined as the model's weights are",
        quoted(name)
    )]
    ScalesCannotFollow { name: String },
}

/// A stored tensor that is no part of the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unaccounted {
    pub name: String,
    pub reason: UnaccountedReason,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnaccountedReason {
    NoRule(Convention),
    /// Its key is known, but the config has no such layer, expert or bias.
    NotInConfig,
    OtherShape {
        shape: Vec<u64>,
        expected: Vec<u64>,
    },
    /// Another tensor holds the same weight in this dtype.
    OtherDtype(Dtype),
}

/// A weight that is stored whole, in another shape than the config implies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misshapen {
    pub name: String,
    pub shape: Vec<u64>,
    pub expected: Vec<u64>,
}

impl fmt::Display for Unaccounted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = quoted(&self.name);
        match &self.reason {
            UnaccountedReason::NoRule(convention) => {
                write!(formatter, "no rule of {convention} accounts for {name}")
            }
            UnaccountedReason::NotInConfig => {
                write!(formatter, "the config has no place for {name}")
            }
            UnaccountedReason::OtherShape { shape, expected } => {
                write!(
                    formatter,
                    "{name} is {shape:?}, but the config implies {expected:?}"
                )
            }
            UnaccountedReason::OtherDtype(dtype) => {
                write!(formatter, "{name} holds a weight that is {dtype} elsewhere")
            }
        }
    }
}

impl fmt::Display for Misshapen {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            shape,
            expected,
        } = self;
        write!(
            formatter,
            "{} is {shape:?}, but the config implies {expected:?}",
            quoted(name)
        )
    }
}
