//! `digest`: checks that a checkpoint is complete, and prints digests that do not depend on its sharding.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use reshardcheck_format::{Digest, Dtype, Error, Limits, to_compact_json};
use reshardcheck_support::text::{counted, one_line};
use serde::{Deserialize, Serialize};

use super::{LimitFlags, Status, console};
use crate::input::Input;

/// Check that a checkpoint is complete, and print digests that do not depend on its format or sharding
#[derive(Args)]
#[command(
    after_help = "Example:\n  reshardcheck digest checkpoints/step-1000 --json > step-1000.digest.json"
)]
pub(super) struct DigestCommand {
    /// A safetensors or torch.save file; a Hugging Face, DCP or ZeRO folder; a case or a job
    checkpoint: PathBuf,
    /// Print JSON, which `diff` accepts in place of the checkpoint
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Digests {
    pub(super) digest: Digest,
    pub(super) tensors: BTreeMap<String, Summary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    caveats: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Summary {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<u64>,
    pub(super) sha256: Digest,
}

/// Opens a source, and passes on what its reader has to say.
pub(super) fn open(path: &Path, limits: Limits) -> Result<Input, Error> {
    let input = Input::open(path, limits).map_err(|error| {
        if path.is_dir() {
            error.within(path.display())
        } else {
            error
        }
    })?;
    input
        .source
        .warnings
        .iter()
        .for_each(|warning| warn!("{}: {warning}", path.display()));
    input
        .caveats
        .iter()
        .for_each(|caveat| console::print_notice("note", &format!("{}: {caveat}", path.display())));
    Ok(input)
}

impl Digests {
    /// Reads the whole of an input, and checks it on the way.
    pub(super) fn of(input: &Input, path: &Path) -> Result<Self, Error> {
        let bar =
            console::byte_bar(input.source.bytes()).with_message(one_line(&path.to_string_lossy()));
        let validated = input
            .source
            .validate(&|bytes| bar.inc(bytes))
            .map_err(|error| error.within(path.display()))?;
        let tensors: BTreeMap<_, _> = validated
            .into_iter()
            .map(|(name, found)| {
                (
                    name,
                    Summary {
                        dtype: found.dtype,
                        shape: found.shape,
                        sha256: found.sha256,
                    },
                )
            })
            .collect();
        Ok(Self {
            digest: Digest::of(&to_compact_json(&tensors)),
            tensors,
            skipped: input.skipped.clone(),
            caveats: input.caveats.clone(),
        })
    }
}

impl DigestCommand {
    pub(super) fn run(self) -> Result<Status> {
        let input = open(&self.checkpoint, self.limits.limits())?;
        let digests = Digests::of(&input, &self.checkpoint)?;
        if self.json {
            console::print_json(&digests);
            return Ok(Status::Fine);
        }
        for (
            name,
            Summary {
                dtype,
                shape,
                sha256,
            },
        ) in &digests.tensors
        {
            say!("{sha256}  {}  {dtype} {shape:?}", one_line(name));
        }
        digests
            .skipped
            .iter()
            .for_each(|name| say!("skipped, as not a tensor: {}", one_line(name)));
        say!(
            "{}  the whole: {}, {}",
            digests.digest,
            counted(digests.tensors.len(), "tensor"),
            input.format
        );
        Ok(Status::Fine)
    }
}
