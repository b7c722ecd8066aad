//! The lines that the runner and a worker exchange.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) const VERSION: u64 = 1;

/// A worker's first line.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Hello {
    #[schemars(range(min = 1, max = 1))]
    pub protocol: u64,
    pub name: String,
    pub version: String,
}

/// The runner's line for one job. Both paths are absolute.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Request {
    pub id: u64,
    pub source: String,
    pub output: String,
}

/// A worker's answer to the request with the same id.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Reply {
    pub id: u64,
    pub status: Status,
    pub message: Option<String>,
    pub code: Option<String>,
    pub detail: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Done,
    Rejected,
    Unsupported,
    Error,
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    // A message in another encoding, or a byte-order mark, is no reason to blame a backend.
    let text = String::from_utf8_lossy(line);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if !text.starts_with('{') {
        return Err("not a JSON object".to_owned());
    }
    serde_json::from_str(text)
        .map_err(|error| reshardcheck_support::text::shortened(&error.to_string(), 200))
}

impl Hello {
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        match parse::<Self>(line)? {
            hello if hello.protocol == VERSION => Ok(hello),
            hello => Err(format!(
                "it speaks protocol {}, and this release speaks {VERSION}",
                hello.protocol
            )),
        }
    }
}

impl Reply {
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        parse(line)
    }
}
