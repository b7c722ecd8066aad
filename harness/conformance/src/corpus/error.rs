//! Defines the errors of a corpus, and of one of its cases.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use reshardcheck_support::text::quoted;

#[derive(Debug, thiserror::Error)]
pub enum CorpusError {
    #[error("{0}")]
    Unsearchable(Box<dyn Error + Send + Sync>),
    #[error("two cases have the id {}: {} and {}", quoted(id), first.display(), second.display())]
    RepeatedId {
        id: String,
        first: PathBuf,
        second: PathBuf,
    },
}

/// Says why a case cannot be run. A control's fault is found once, and shared by all the cases that depend on it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CaseFault {
    #[error("{0}")]
    Invalid(Arc<dyn Error + Send + Sync>),
    #[error("its damage has nothing to act on")]
    NothingToDamage,
    #[error("its control, {}, was not found; add its folder with --cases", quoted(.0))]
    ControlMissing(String),
    #[error("its control, {}, is itself damaged", quoted(.0))]
    ControlDamaged(String),
    #[error("its control, {}, has another target", quoted(.0))]
    ControlHasOtherTarget(String),
    #[error("its control, {}, is broken: {}", quoted(.0), .1)]
    ControlBroken(String, Box<CaseFault>),
}

impl CaseFault {
    pub fn invalid(cause: impl Error + Send + Sync + 'static) -> Self {
        Self::Invalid(Arc::new(cause))
    }
}
