//! Why a config has no description.

use std::io;

use reshardcheck_models::ModelError;
use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;

/// Why a config has no description.
#[derive(Debug, thiserror::Error)]
pub enum DescribeError {
    #[error(transparent)]
    Model(#[from] ModelError),
    /// Nothing is known against the config, but no source has its model.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// `from_pretrained` would fail on the config too.
    #[error("the config gives no model: {0}")]
    Rejected(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("no small model of this config runs: {0}; give a config that is small already")]
    NotShrunk(String),
    #[error(
        "the description is of the model_type {}, but the config's is {}",
        quoted(described),
        quoted(found)
    )]
    OtherModelType {
        described: &'static str,
        found: String,
    },
    #[error("{interpreter} was to describe the model, but {fault}")]
    Python {
        interpreter: String,
        fault: PythonFault,
    },
}

/// Why no source has a config's model, and how to get one that does.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("the config has no \"model_type\"")]
    NoModelType,
    #[error(
        "the model_type {} is not built in, and no Python with transformers and torch was found. Set \
         RESHARDCHECK_PYTHON to one, or give a --description",
        quoted(.0)
    )]
    NoPython(String),
    #[error(
        "{0}. Set RESHARDCHECK_PYTHON to a Python that can load the model, or give a --description"
    )]
    NotInTransformers(String),
    #[error("{0}. The model brings its own code, which --trust-remote-code runs")]
    NeedsOwnCode(String),
}

/// How a Python process failed to answer.
#[derive(Debug, thiserror::Error)]
pub enum PythonFault {
    #[error("it could not be started: {0}")]
    NotStarted(io::Error),
    #[error("it has no package {0}")]
    NoPackage(String),
    #[error("it timed out, with no answer in {0} s; --python-timeout gives it longer")]
    TimedOut(u64),
    #[error("it ended without an answer ({status}){}", last_words(.stderr))]
    Ended { status: String, stderr: String },
    #[error("it raised {0}")]
    Raised(String),
    #[error("its answer cannot be read: {0}")]
    BadReply(serde_json::Error),
    #[error(transparent)]
    System(#[from] SystemError),
}

fn last_words(stderr: &str) -> String {
    match stderr.lines().rfind(|line| !line.trim().is_empty()) {
        Some(line) => format!(" and last wrote {}", quoted(line)),
        None => String::new(),
    }
}
