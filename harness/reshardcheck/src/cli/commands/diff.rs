//! `diff`: compares two checkpoints bit for bit, whatever their formats and layouts.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use reshardcheck_inspect::weights::{DiffOptions, DiffRequest};

use super::{LimitFlags, Status, console};
use crate::cli::flags::json_copy::JsonCopyFlag;
use crate::cli::flags::weights::WeightFlags;
use crate::cli::print::checkpoint_notes::{print_notes, to_failure};
use crate::cli::print::difference;

const EXAMPLES: &str = "\
Examples:
  reshardcheck diff checkpoints/step-1000 merged/model.safetensors
  reshardcheck diff megatron/iter_0001000 exported/ --model --allow-cast
  reshardcheck diff base/ merged/ --model --adapter adapter/
  reshardcheck diff step-1000.digest.json exported/ --strip-prefix model. --exclude 'optim*'";

/// Compare two checkpoints bit for bit, in any formats and layouts, and with --model their configs too
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Diff {
    /// The checkpoint, case or saved `digest --json` that is taken as right
    a: PathBuf,
    /// The checkpoint, case or saved digest that is compared with A
    b: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Take floats of two dtypes as equal if the wider, rounded to nearest even, is the narrower. With --model, also take a quantised weight as equal if it is within one step of its original
    #[arg(long)]
    allow_cast: bool,
    /// Ask whether B is A with this LoRA adapter merged in
    #[arg(long, value_name = "FOLDER", requires = "model")]
    adapter: Option<PathBuf>,
    #[command(flatten)]
    weights: WeightFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    json_copy: JsonCopyFlag,
}

impl Diff {
    pub(super) fn run(self) -> Result<Status> {
        let request = DiffRequest {
            a: &self.a,
            b: &self.b,
            reading: self.weights.reading(self.limits.limits())?,
            options: DiffOptions {
                allows_cast: self.allow_cast,
                wants_digests: self.json,
                adapter: self.adapter.clone(),
            },
        };
        let report = request.run(&console::stage_bar()).map_err(to_failure)?;
        print_notes(&self.a, &report.a);
        print_notes(&self.b, &report.b);
        self.json_copy.write(&report)?;
        if self.json {
            console::print_json(&report);
        } else {
            difference::print(&report);
        }
        Ok(Status::finding_if(!report.equal))
    }
}
