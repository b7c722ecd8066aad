//! `generate --from` makes a case from the user's own checkpoint.

use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::Args;
use globset::GlobMatcher;
use reshardcheck_conformance::generation::{publish_folder, require_free_folder};
use reshardcheck_conformance::validation::folder_name;
use reshardcheck_generators::{CaseRequest, CheckpointCase, CutAxis, LayoutSpec};
use reshardcheck_inspect::weights::Weights;
use reshardcheck_models::configs::read_config;
use reshardcheck_support::files::resolve;
use reshardcheck_support::text::{counted, one_line};

use crate::cli::Status;
use crate::cli::console;
use crate::cli::flags::limits::LimitFlags;
use crate::cli::flags::selection::glob;
use crate::cli::flags::weights::NameFlags;
use crate::cli::print::checkpoint_notes::{print_notes, to_failure};

#[derive(Args)]
#[command(next_help_heading = "With --from")]
pub(super) struct CheckpointFlags {
    /// Make tp cut the matching tensors on this axis, or replicate them if it is `none`. The first match counts
    /// [default: axis 0]
    #[arg(long, value_name = "GLOB=AXIS", value_parser = parse_cut, requires = "from")]
    cut: Vec<CutFlag>,
    /// Keep the names, shapes and dtypes but none of the values, so that the case can be shared
    #[arg(long, requires = "from")]
    synthetic: bool,
    /// Keep a few layers, in the smallest shapes that are cut alike, for a bug report. Implies --synthetic
    #[arg(long, requires = "from")]
    shrink: bool,
    #[command(flatten)]
    names: NameFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Clone)]
struct CutFlag {
    names: GlobMatcher,
    axis: CutAxis,
}

fn parse_cut(text: &str) -> Result<CutFlag> {
    let (pattern, axis) = text
        .rsplit_once('=')
        .context("write GLOB=AXIS, such as '*.o_proj.weight=1' or '*norm*=none'")?;
    let axis = match axis.trim().to_lowercase().as_str() {
        "none" => CutAxis::Replicated,
        number => CutAxis::At(number.parse().context("the axis is a number or `none`")?),
    };
    let names = glob(pattern)?.compile_matcher();
    Ok(CutFlag { names, axis })
}

impl CheckpointFlags {
    pub(super) fn write_case(
        &self,
        folder: &Path,
        from: &Path,
        source: Option<&str>,
        target: Option<&str>,
    ) -> Result<Status> {
        let source: Option<LayoutSpec> = source.map(str::parse).transpose().context("--source")?;
        let target: Option<LayoutSpec> = target.map(str::parse).transpose().context("--target")?;
        require_free_folder(folder, from)?;
        let reading = self.names.reading(self.limits.limits())?;
        let weights = Weights::open(from, &reading).map_err(to_failure)?;
        print_notes(from, &weights.contents);
        weights.check(&console::stage_bar()).map_err(to_failure)?;
        let checkpoint = weights.source.checkpoint();
        for CutFlag { names, .. } in &self.cut {
            if !checkpoint
                .tensors
                .iter()
                .any(|tensor| names.is_match(&tensor.name))
            {
                bail!(
                    "--cut {} matches no tensor; `reshardcheck digest` lists their names",
                    names.glob()
                );
            }
        }
        let request = CaseRequest {
            id: &folder_name(&resolve(folder)),
            source: source.as_ref(),
            target: target.as_ref(),
            axis_of: &|name| self.axis_of(name),
            is_synthetic: self.synthetic,
            is_shrunk: self.shrink,
            config: weights
                .config_file
                .as_deref()
                .map(read_config)
                .transpose()?,
        };
        let case = CheckpointCase::new(checkpoint, &request)?;
        publish_folder(folder, |staging| case.write(staging))?;
        say!(
            "Wrote a case of {} in {}",
            counted(case.tensors(), "tensor"),
            one_line(&folder.to_string_lossy())
        );
        Ok(Status::Fine)
    }

    fn axis_of(&self, name: &str) -> Option<CutAxis> {
        let first = self.cut.iter().find(|cut| cut.names.is_match(name));
        first.map(|cut| cut.axis)
    }
}
