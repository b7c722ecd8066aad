//! Why the weights at a path cannot be used.

use std::path::{Path, PathBuf};

use reshardcheck_core::{Error, Refusal};
use reshardcheck_formats::OpenError;
use reshardcheck_formats::model_view::ViewError;
use reshardcheck_models::ModelError;
use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;

#[derive(Debug, thiserror::Error)]
pub enum WeightsError {
    /// Faults of the checkpoint, or a variant that is not read. There is at least one.
    #[error("{}", .0[0])]
    Refused(Vec<Refusal>),
    #[error(transparent)]
    System(#[from] SystemError),
    #[error(transparent)]
    NoPart(OpenError),
    #[error("{} is neither a checkpoint in a known format nor what `digest --json` prints: {reason}", path.display())]
    NotSaved {
        path: PathBuf,
        reason: serde_json::Error,
    },
    #[error("in {}, renaming gives {} and {} the same name", path.display(), quoted(first), quoted(second))]
    SameName {
        path: PathBuf,
        first: String,
        second: String,
    },
    #[error("--allow-cast needs the values of both sides, and a saved digest has none")]
    CastOfDigest,
    #[error("no tensor is selected")]
    NothingSelected,
    #[error("--model needs a config.json, and {} has none; give one with --config FILE", .0.display())]
    NoConfig(PathBuf),
    #[error(transparent)]
    Config(#[from] ModelError),
    #[error("{}: {reason}", path.display())]
    View { path: PathBuf, reason: ViewError },
}

impl WeightsError {
    /// For `map_err`: says which checkpoint a refusal is about.
    pub(super) fn at<E: Into<Self>>(path: &Path) -> impl Fn(E) -> Self {
        move |error| match error.into() {
            // A file's own faults name it already.
            Self::Refused(refusals) if !path.is_file() => {
                let placed = refusals
                    .into_iter()
                    .map(|refusal| refusal.within(path.display()));
                Self::Refused(placed.collect())
            }
            other => other,
        }
    }
}

impl From<Error> for WeightsError {
    fn from(error: Error) -> Self {
        OpenError::from(error).into()
    }
}

impl From<OpenError> for WeightsError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Damaged(refusals) => Self::Refused(refusals),
            OpenError::Unsupported(refusal) => Self::Refused(vec![refusal]),
            OpenError::System(error) => Self::System(error),
            other => Self::NoPart(other),
        }
    }
}
