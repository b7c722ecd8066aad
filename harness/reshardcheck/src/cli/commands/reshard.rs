//! `reshard`: merges, reshards or exports a checkpoint with the reference backend.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use reshardcheck_inspect::weights::Weights;
use reshardcheck_support::text::{counted, one_line};

use super::{LimitFlags, Status, console};
use crate::cli::flags::weights::WeightFlags;
use crate::cli::print::checkpoint_notes::{print_notes, some_names, to_failure};

const EXAMPLES: &str = "\
Examples:
  reshardcheck reshard checkpoints/step-1000 merged/
  reshardcheck reshard megatron/iter_0001000 exported/ --model --config hf/config.json";

/// Merge or reshard a job, a case or a real checkpoint
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Reshard {
    /// A job, a case or a real checkpoint. Without a target it is merged into model.safetensors
    source: PathBuf,
    /// The folder to write in. Files of the target's names are replaced, once all of the new ones are whole
    output: PathBuf,
    /// Skip digests and checksums. Coverage, replicas and ties are still checked
    #[arg(long)]
    no_verify: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    weights: WeightFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Reshard {
    pub(super) fn run(self) -> Result<Status> {
        let reading = self.weights.reading(self.limits.limits())?;
        let weights = Weights::open(&self.source, &reading).map_err(to_failure)?;
        weights.require_true_config()?;
        let contents = &weights.contents;
        print_notes(&self.source, contents);
        if !contents.skipped.is_empty() {
            warn!(
                "skipped, as not tensors: {}",
                some_names(contents.skipped.iter())
            );
        }
        if contents.is_other_model() {
            console::print_error(
                "nothing was written, since it would not load as this model; --exclude accepts the loss of a tensor",
            );
            return Ok(Status::Finding);
        }
        let export = weights.export(&self.output, !self.no_verify, &console::stage_bar());
        let export = export.map_err(to_failure)?;
        if let Some(stale) = export.stale.first() {
            warn!(
                "{} also holds {stale}, which is not part of this output",
                self.output.display()
            );
        }
        if !export.fields_left_out.is_empty() {
            warn!(
                "the source does not give {}, so the config leaves that to transformers' default",
                export.fields_left_out.join(", ")
            );
        }
        if self.json {
            console::print_json(&export);
        } else {
            let files = counted(export.written.len(), "file");
            say!(
                "Wrote {files} in {}",
                one_line(&self.output.to_string_lossy())
            );
        }
        Ok(Status::Fine)
    }
}
