//! Exchanges lines of JSON with the pytest plugin, on standard input and output.
//!
//! The server says `hello`, and answers `start` with `cases`. It answers each `judge` with a `result`, before which it
//! sends any number of `job`s and gets a `reply` to each.

use std::io::{self, ErrorKind, Write};

use reshardcheck_runner::protocol::{JobRequest, Reply};
use serde::{Deserialize, Serialize};

use super::items::{ItemResult, TestItem};

/// The version of this protocol, in which two builds of one release may differ. `_judge_client.py` has the same number.
const PROTOCOL: u64 = 2;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ToPlugin<'a> {
    Hello {
        version: &'static str,
        protocol: u64,
    },
    Cases {
        items: Vec<TestItem>,
        warnings: Vec<String>,
    },
    Job {
        case: &'a str,
        #[serde(flatten)]
        request: &'a JobRequest,
    },
    Result(ItemResult),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FromPlugin {
    /// The plugin sends the flags that `conformance` made of its options.
    Start(Vec<String>),
    /// The plugin asks for the verdict on the item with this id.
    Judge(String),
    Reply(Reply),
    Quit,
}

/// The connection to the plugin. A value exists only once the plugin has been greeted.
#[derive(Clone, Copy)]
pub struct PluginChannel(());

impl PluginChannel {
    pub fn open() -> io::Result<Self> {
        let channel = Self(());
        channel.send(&ToPlugin::Hello {
            version: env!("CARGO_PKG_VERSION"),
            protocol: PROTOCOL,
        })?;
        Ok(channel)
    }

    pub fn receive_flags(self) -> io::Result<Vec<String>> {
        match self.receive()? {
            FromPlugin::Start(flags) => Ok(flags),
            _ => Err(out_of_turn()),
        }
    }

    pub(super) fn send(self, message: &ToPlugin) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let mut output = io::stdout().lock();
        output.write_all(&line)?;
        output.flush()
    }

    /// Waits for the plugin's next message. The end of input counts as `Quit`.
    pub(super) fn receive(self) -> io::Result<FromPlugin> {
        let mut line = String::new();
        if io::stdin().read_line(&mut line)? == 0 {
            return Ok(FromPlugin::Quit);
        }
        Ok(serde_json::from_str(&line)?)
    }
}

pub(super) fn out_of_turn() -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        "the pytest plugin left, or spoke out of turn",
    )
}
