//! A backend written in Rust, and the reference one.

use std::fmt;
use std::path::{Path, PathBuf};

use reshardcheck_format::{Error, Limits};
use reshardcheck_runner::driver::{Answer, InProcess};
use reshardcheck_runner::report::Identity;

use crate::input::Input;

/// Code that reshards. It may be called for several jobs at once.
pub trait Backend: Send + Sync + 'static {
    /// Writes every file of the job's target into its output folder. A panic is a crash.
    fn reshard(&self, job: &Job) -> Result<(), Failure>;
}

/// One piece of work for a [`Backend`].
#[derive(Clone, Debug)]
pub struct Job {
    source: PathBuf,
    output: PathBuf,
}

impl Job {
    /// A job in these folders, for calling a backend yourself.
    pub fn new(source: impl Into<PathBuf>, output: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            output: output.into(),
        }
    }

    /// The folder with `job.json` and the shards. It must be left as it is.
    pub fn source(&self) -> &Path {
        &self.source
    }

    /// The empty folder that the target's files go in.
    pub fn output(&self) -> &Path {
        &self.output
    }
}

/// Why a [`Backend`] did not finish a job.
///
/// Any error converts into one with `?`, and then counts as a crash: a rejection has to be meant.
#[derive(Clone, Debug)]
pub struct Failure(Answer);

impl Failure {
    /// The source is damaged.
    pub fn rejected(message: impl fmt::Display) -> Self {
        Self(Answer::Rejected {
            message: message.to_string(),
            code: None,
        })
    }

    /// The backend lacks a feature that the job needs. This is neither a pass nor a failure.
    pub fn unsupported(reason: impl fmt::Display) -> Self {
        Self(Answer::Unsupported(reason.to_string()))
    }

    /// Something went wrong that is not the source's fault.
    pub fn error(message: impl fmt::Display) -> Self {
        Self(Answer::Crashed(format!("it returned an error: {message}")))
    }

    /// Gives a rejection one of the format's codes, which the `manifest` suite then checks.
    #[must_use]
    pub fn with_code(mut self, code: impl Into<String>) -> Self {
        if let Answer::Rejected { code: slot, .. } = &mut self.0 {
            *slot = Some(code.into());
        }
        self
    }

    /// Whether the source was rejected as damaged.
    pub fn is_rejection(&self) -> bool {
        matches!(self.0, Answer::Rejected { .. })
    }

    /// The code of a rejection that has one.
    pub fn code(&self) -> Option<&str> {
        match &self.0 {
            Answer::Rejected { code, .. } => code.as_deref(),
            _ => None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Answer::Rejected { message, .. }
            | Answer::Unsupported(message)
            | Answer::Crashed(message) => formatter.write_str(message),
            other => write!(formatter, "{other:?}"),
        }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::error(error)
    }
}

impl From<Failure> for Box<dyn std::error::Error> {
    fn from(failure: Failure) -> Self {
        failure.to_string().into()
    }
}

/// The reference backend: [`reshard`] as a [`Backend`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Backend for Reference {
    fn reshard(&self, job: &Job) -> Result<(), Failure> {
        reshard(job.source(), job.output())
    }
}

/// Checks a job, a case or a real checkpoint, and writes its target into the folder `output`.
/// Without a target, that is `model.safetensors` with every tensor whole.
pub fn reshard(source: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<(), Failure> {
    let done = Input::open(source.as_ref(), Limits::default())
        .and_then(|input| input.source.reshard(output.as_ref(), true, &|_| ()));
    done.map(drop).map_err(|error| match error {
        Error::Refused(refusal) => Failure::rejected(&refusal).with_code(refusal.detail.code()),
        failed => Failure::error(failed),
    })
}

pub(crate) fn in_process(name: &str, backend: impl Backend) -> InProcess {
    let identity = Identity {
        name: name.to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
    };
    InProcess::new(identity, move |source, output| {
        backend
            .reshard(&Job::new(source, output))
            .map_or_else(|failure| failure.0, |()| Answer::Done)
    })
}
