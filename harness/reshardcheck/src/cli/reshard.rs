//! `reshard`: the reference backend as a command.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use reshardcheck_support::files::shards_in;
use reshardcheck_support::text::{counted, one_line};

use super::digest::open;
use super::{LimitFlags, Status, console};

/// Merge or reshard a job, a case or a real checkpoint
#[derive(Args)]
#[command(after_help = "Example:\n  reshardcheck reshard checkpoints/step-1000 merged/")]
pub(super) struct Reshard {
    /// A job, a case or a real checkpoint. Without a target it is merged into model.safetensors
    source: PathBuf,
    /// The folder to write in. Files of the target's names are replaced, once all of the new ones are whole
    output: PathBuf,
    /// Skip digests and checksums. Coverage, replicas and ties are still checked
    #[arg(long)]
    no_verify: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Reshard {
    pub(super) fn run(self) -> Result<Status> {
        let input = open(&self.source, self.limits.limits())?;
        if !input.skipped.is_empty() {
            warn!("skipped, as not tensors: {}", input.skipped.join(", "));
        }
        let bar = console::byte_bar(input.source.bytes());
        let written = input
            .source
            .reshard(&self.output, !self.no_verify, &|bytes| bar.inc(bytes))?;
        drop(bar);
        if let Some(stale) = shards_in(&self.output)?
            .filter(|name| !written.contains(name))
            .min()
        {
            warn!(
                "{} also holds {stale}, which is not part of this output",
                self.output.display()
            );
        }
        say!(
            "Wrote {} in {}",
            counted(written.len(), "file"),
            one_line(&self.output.to_string_lossy())
        );
        Ok(Status::Fine)
    }
}
