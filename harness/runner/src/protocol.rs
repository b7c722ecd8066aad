//! Defines the lines that the runner and a worker exchange.

use std::path::Path;

use reshardcheck_case::Model;
use reshardcheck_support::text::shortened;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::driver::interface::{Answer, JobCall};
use crate::error::RunError;

const VERSION: u64 = 1;

/// A worker's first line.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Hello {
    #[cfg_attr(feature = "schemas", schemars(range(min = 1, max = 1)))]
    pub protocol: u64,
    pub name: String,
    pub version: String,
    /// One line on what the backend runs, for the results page.
    pub description: Option<String>,
}

/// The runner's line for one job. Both paths are absolute.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemas", schemars(rename = "Request"))]
pub struct JobRequest {
    pub id: u64,
    pub source: String,
    pub output: String,
    /// The case's model, as in `job.json`. Only model cases have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Model>,
}

/// A worker's answer to the request with the same id.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Reply {
    pub id: u64,
    pub status: ReplyStatus,
    pub message: Option<String>,
    pub code: Option<String>,
    pub detail: Option<String>,
}

#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "schemas", schemars(rename = "Status"))]
pub enum ReplyStatus {
    Done,
    Rejected,
    Unsupported,
    Error,
}

/// Why a line is not the one that the protocol asks for.
#[derive(Debug, thiserror::Error)]
pub enum BadLine {
    #[error("not a JSON object")]
    NotAnObject,
    #[error("{}", shortened(&.0.to_string(), 200))]
    Malformed(serde_json::Error),
    #[error("it speaks protocol {0}, and this release speaks {VERSION}")]
    OtherVersion(u64),
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T, BadLine> {
    // A message in another encoding, or a byte-order mark, is no reason to blame a backend.
    let text = String::from_utf8_lossy(line);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    // serde would take a list for a struct.
    if !text.starts_with('{') {
        return Err(BadLine::NotAnObject);
    }
    serde_json::from_str(text).map_err(BadLine::Malformed)
}

impl Hello {
    pub fn parse(line: &[u8]) -> Result<Self, BadLine> {
        let hello: Self = parse(line)?;
        if hello.protocol != VERSION {
            return Err(BadLine::OtherVersion(hello.protocol));
        }
        Ok(hello)
    }
}

impl Reply {
    pub fn parse(line: &[u8]) -> Result<Self, BadLine> {
        parse(line)
    }
}

impl JobRequest {
    pub fn of(id: u64, job: &JobCall) -> Result<Self, RunError> {
        Ok(Self {
            id,
            source: unicode(&job.source)?,
            output: unicode(&job.output)?,
            model: job.model.cloned(),
        })
    }
}

pub(crate) fn unicode(path: &Path) -> Result<String, RunError> {
    match path.to_str() {
        Some(text) => Ok(text.to_owned()),
        None => Err(RunError::PathNotUnicode(path.to_owned())),
    }
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        let mut reasons: Vec<String> = reply.detail.into_iter().chain(reply.message).collect();
        reasons.retain(|reason| !reason.is_empty());
        let message = if reasons.is_empty() {
            "it gave no reason".to_owned()
        } else {
            reasons.join(": ")
        };
        match reply.status {
            ReplyStatus::Done => Self::Done,
            ReplyStatus::Rejected => Self::Rejected {
                message,
                code: reply.code,
            },
            ReplyStatus::Unsupported => Self::Unsupported(message),
            ReplyStatus::Error => Self::Crashed(format!("it replied error: {message}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_another_encoding_and_unknown_fields_are_taken() {
        let line = b"\xef\xbb\xbf{\"id\": 3, \"status\": \"done\", \"message\": \"caf\xe9\", \"x\": 1}\r\n";
        assert_eq!(Reply::parse(line).unwrap().id, 3);
    }

    #[test]
    fn a_list_and_another_version_are_not() {
        let list = Hello::parse(br#"[1, "name", "1", null]"#);
        assert!(matches!(list, Err(BadLine::NotAnObject)));
        let later = Hello::parse(br#"{"protocol": 2, "name": "a", "version": "1"}"#);
        assert!(matches!(later, Err(BadLine::OtherVersion(2))));
    }
}
