//! The hidden command that stages and judges jobs for the pytest plugin.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser};
use reshardcheck_conformance::pytest::{PluginChannel, PytestPlan};
use reshardcheck_conformance::run::{BaselineFile, BaselineMode, RunExtent};

use crate::cli::Status;
use crate::cli::flags::converter::ConverterFlags;
use crate::cli::flags::selection::SelectionFlags;

/// Serve jobs and verdicts to the pytest plugin
#[derive(Args)]
pub(super) struct PytestServer {}

/// The plugin sends these flags after it has checked our version, so that a mismatch never reads as a bad flag.
#[derive(Parser)]
#[command(name = "conformance", no_binary_name = true, disable_help_flag = true)]
struct PluginFlags {
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[arg(long)]
    update_baseline: bool,
    /// The plugin is in one of pytest-xdist's workers, which gets only some of the cases.
    #[arg(long)]
    one_of_several: bool,
    #[arg(long, value_name = "DIR", conflicts_with = "scratch")]
    keep: Option<PathBuf>,
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    converter: ConverterFlags,
}

impl PytestServer {
    pub(super) fn run(self) -> Result<Status> {
        let channel = PluginChannel::open()?;
        let flags = PluginFlags::parse_from(channel.receive_flags()?);
        let converter = flags.converter.options()?;
        let plan = PytestPlan {
            selection: flags.selection.criteria(&converter).select()?,
            converter,
            extent: if flags.one_of_several {
                RunExtent::Part
            } else {
                RunExtent::Whole
            },
            keep: flags.keep,
            scratch: flags.scratch,
        };
        let mode = BaselineMode::update_if(flags.update_baseline);
        plan.serve(
            channel,
            BaselineFile::if_given(flags.baseline.as_deref(), mode)?,
        )?;
        Ok(Status::Fine)
    }
}
