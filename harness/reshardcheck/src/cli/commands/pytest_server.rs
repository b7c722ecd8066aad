//! `host`: serves the pytest plugin.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser};
use reshardcheck_conformance::host::{HostPlan, PluginChannel};

use crate::cli::Status;
use crate::cli::flags::converter::ConverterFlags;
use crate::cli::flags::selection::SelectionFlags;

/// Serve jobs and verdicts to the pytest plugin
#[derive(Args)]
pub(super) struct Host {}

/// The plugin sends these once it has checked our version, so that a mismatch never reads as a bad flag.
#[derive(Parser)]
#[command(name = "conformance", no_binary_name = true, disable_help_flag = true)]
struct HostFlags {
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[arg(long)]
    update_baseline: bool,
    #[arg(long, value_name = "DIR", conflicts_with = "scratch")]
    keep: Option<PathBuf>,
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    formats: ConverterFlags,
}

impl Host {
    pub(super) fn run(self) -> Result<Status> {
        let channel = PluginChannel::open()?;
        let flags = HostFlags::parse_from(channel.receive_flags()?);
        let terms = flags.formats.terms()?;
        let plan = HostPlan {
            selection: flags.selection.criteria(&terms).select()?,
            terms,
            baseline: flags.baseline,
            updates_baseline: flags.update_baseline,
            keep: flags.keep,
            scratch: flags.scratch,
        };
        plan.serve(channel)?;
        Ok(Status::Fine)
    }
}
