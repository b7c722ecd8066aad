//! Defines how a backend written in Rust says that it did not finish.

use std::fmt;

use reshardcheck_core::Error;
use reshardcheck_runner::driver::Answer;

/// Why a [`Backend`](crate::Backend) did not finish a job.
///
/// Any error converts into one with `?`, and then counts as a crash: a rejection has to be meant.
#[derive(Clone, Debug)]
pub struct Failure(pub(crate) Answer);

impl Failure {
    /// Says that the source is damaged.
    pub fn rejected(message: impl fmt::Display) -> Self {
        Self(Answer::Rejected {
            message: message.to_string(),
            code: None,
        })
    }

    /// Says that the backend lacks a feature that the job needs. This is neither a pass nor a failure.
    pub fn unsupported(reason: impl fmt::Display) -> Self {
        Self(Answer::Unsupported(reason.to_string()))
    }

    /// Says that something went wrong that is not the source's fault.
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

    /// Tells whether the source was rejected as damaged.
    pub fn is_rejection(&self) -> bool {
        matches!(self.0, Answer::Rejected { .. })
    }

    /// Returns the code of a rejection, if it has one.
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

/// Converts an error in reading a source. A refusal becomes a rejection with the refusal's code.
pub fn failure_of_reading(error: Error) -> Failure {
    match error {
        Error::Refused(refusal) => Failure::rejected(&refusal).with_code(refusal.detail.code()),
        failed => Failure::error(failed),
    }
}
