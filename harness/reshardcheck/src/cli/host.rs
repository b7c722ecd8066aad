//! `reshardcheck host`.

use clap::Args;

use super::Status;

/// Serve jobs and verdicts to the pytest plugin
#[derive(Args)]
pub(super) struct Host {}

impl Host {
    pub(super) fn run(self) -> anyhow::Result<Status> {
        anyhow::bail!("this command is not built yet")
    }
}
