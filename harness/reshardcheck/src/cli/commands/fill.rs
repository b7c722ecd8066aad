//! `fill` completes a case that was written by hand.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use reshardcheck_case::manifest_folder;
use reshardcheck_conformance::authoring::{fill, validate};
use reshardcheck_support::text::{counted, one_line};

use super::validate::print_warnings;
use crate::cli::Status;
use crate::cli::console::GOOD;
use crate::cli::flags::limits::LimitFlags;

/// Fill in the descriptive fields and digests of a case that you wrote, and validate it
#[derive(Args)]
#[command(after_help = "\
Example:
  reshardcheck fill my-case/

The folder holds your shards, the whole tensors in oracles.safetensors, and a case.json as short as:
  {\"fragments\": [
    {\"logical_tensor_id\": \"w\", \"payload_file\": \"rank0.safetensors\", \"element_offset\": [0, 0]},
    {\"logical_tensor_id\": \"w\", \"payload_file\": \"rank1.safetensors\", \"element_offset\": [3, 0]}]}")]
pub(super) struct Fill {
    /// The case folder. Its case.json is rewritten
    case: PathBuf,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Fill {
    pub(super) fn run(self) -> Result<Status> {
        let folder = manifest_folder(&self.case);
        fill(folder, self.limits.limits())?;
        let case = validate(folder, self.limits.limits());
        print_warnings(&case);
        let digests = case
            .result
            .context("the case is filled in, but it is not valid")?;
        say!(
            "{GOOD}valid{GOOD:#} {}: {} checked against the oracles",
            one_line(&case.id),
            counted(digests.tensors.len(), "tensor")
        );
        Ok(Status::Fine)
    }
}
