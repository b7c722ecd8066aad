//! `reshardcheck check`.

use clap::Args;

use super::Status;

/// Check that a checkpoint folder can be loaded and resumed
#[derive(Args)]
pub(super) struct Check {}

impl Check {
    pub(super) fn run(self) -> anyhow::Result<Status> {
        anyhow::bail!("this command is not built yet")
    }
}
