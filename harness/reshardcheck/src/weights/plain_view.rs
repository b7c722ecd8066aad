//! The view of a checkpoint that is in Hugging Face's names already.

use reshardcheck_format::{Arrangement, Checkpoint, Convention};
use reshardcheck_models::ModelConfig;
use reshardcheck_native::Opened;

#[derive(Debug, thiserror::Error)]
#[error("the {0} convention is not read")]
pub(crate) struct ViewError(Convention);

#[derive(Debug, thiserror::Error)]
#[error("no rule accounts for {name}")]
pub(super) struct Unaccounted {
    pub(super) name: String,
}

pub(super) struct ModelView {
    pub(super) checkpoint: Checkpoint,
    pub(super) convention: Convention,
    pub(super) unaccounted: Vec<Unaccounted>,
    pub(super) missing: Vec<String>,
    pub(super) left_out: Vec<String>,
}

impl ModelView {
    pub(super) fn of(
        opened: &Opened,
        _: &ModelConfig,
        given: Option<Convention>,
    ) -> Result<Self, ViewError> {
        match given.or(opened.convention).unwrap_or(Convention::Hf) {
            Convention::Hf => Ok(Self {
                checkpoint: opened.checkpoint.clone(),
                convention: Convention::Hf,
                unaccounted: Vec::new(),
                missing: Vec::new(),
                left_out: Vec::new(),
            }),
            other => Err(ViewError(other)),
        }
    }
}

pub(super) fn implied_config(_: &Opened) -> Option<ModelConfig> {
    None
}

pub(super) fn wrong_sizes(_: &Opened, _: &Arrangement) -> Vec<String> {
    Vec::new()
}
