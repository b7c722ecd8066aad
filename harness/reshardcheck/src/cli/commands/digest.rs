//! `digest`: checks that a checkpoint is complete, and prints digests that do not depend on its sharding.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use reshardcheck_inspect::weights::{CheckpointDigests, Weights};
use reshardcheck_support::text::{counted, one_line};

use super::{LimitFlags, Status, console};
use crate::cli::flags::weights::WeightFlags;
use crate::cli::print::checkpoint_notes::{print_notes, to_failure};

/// Check that a checkpoint is complete, and print digests that do not depend on its format or sharding
#[derive(Args)]
#[command(
    after_help = "Example:\n  reshardcheck digest checkpoints/step-1000 --json > step-1000.digest.json"
)]
pub(super) struct DigestCommand {
    /// A checkpoint's file or folder, or one part of a folder; a case or a job
    checkpoint: PathBuf,
    /// Print JSON, which `diff` accepts in place of the checkpoint
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    weights: WeightFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

impl DigestCommand {
    pub(super) fn run(self) -> Result<Status> {
        let reading = self.weights.reading(self.limits.limits())?;
        let weights = Weights::open(&self.checkpoint, &reading).map_err(to_failure)?;
        print_notes(&self.checkpoint, &weights.contents);
        let digests = CheckpointDigests::of(&weights, &console::stage_bar()).map_err(to_failure)?;
        if self.json {
            console::print_json(&digests);
        } else {
            print(&digests);
        }
        Ok(Status::finding_if(digests.contents.is_other_model()))
    }
}

fn print(digests: &CheckpointDigests) {
    for (name, tensor) in &digests.tensors {
        say!(
            "{}  {}  {} {:?}",
            tensor.sha256,
            one_line(name),
            tensor.dtype,
            tensor.shape
        );
    }
    for name in &digests.contents.skipped {
        say!("skipped, as not a tensor: {}", one_line(name));
    }
    say!(
        "{}  the whole: {}, {}",
        digests.digest,
        counted(digests.tensors.len(), "tensor"),
        digests.contents.format.as_deref().unwrap_or_default()
    );
}
