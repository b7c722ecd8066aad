//! `reshard`: merges, reshards or exports a checkpoint with the reference backend.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use reshardcheck_compare::Cast;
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
    /// Round the weights to bfloat16, float16, float32 or float64
    #[arg(long, value_name = "DTYPE", requires = "model", value_parser = wide_cast)]
    cast: Option<Cast>,
    /// Cut the weights into files of at most this size, such as 5GB or 500MiB, with an index
    #[arg(long, value_name = "SIZE", requires = "model", value_parser = byte_count)]
    max_shard_size: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    weights: WeightFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

/// A model in 8 bits needs scales, which a cast does not make.
fn wide_cast(text: &str) -> Result<Cast, &'static str> {
    let cast = text
        .parse::<Cast>()
        .ok()
        .filter(|cast| cast.dtype().width() > 1);
    cast.ok_or("the dtypes are bfloat16, float16, float32 and float64")
}

fn byte_count(text: &str) -> Result<u64, &'static str> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim_end().trim_end_matches('b');
    let (prefix, step) = unit
        .strip_suffix('i')
        .map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == prefix);
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * step.powi(power as i32));
    bytes
        .filter(|bytes| *bytes >= 1.0)
        .map(|bytes| bytes as u64)
        .ok_or("give a size such as 5GB or 500MiB")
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
        let export = weights.export(
            &self.output,
            !self.no_verify,
            self.cast,
            self.max_shard_size,
            &console::stage_bar(),
        );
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
