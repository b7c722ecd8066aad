//! `generate --from`: a case made from the user's own checkpoint.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use globset::Glob;
use reshardcheck_format::Error;
use reshardcheck_generators::{Axis, ModelCase, Spelling};
use reshardcheck_support::Scratch;
use reshardcheck_support::files::{TEMPORARY_PREFIX, folder_of};
use reshardcheck_support::text::{counted, one_line};

use super::digest::{Digests, open};
use super::selection::glob;
use super::{LimitFlags, Status};
use crate::validation::folder_name;

#[derive(Args)]
#[command(next_help_heading = "From a checkpoint")]
pub(super) struct ModelFlags {
    /// Make one case, in DIR, from this checkpoint's tensors
    #[arg(long, value_name = "CHECKPOINT", requires = "source")]
    from: Option<PathBuf>,
    /// The case's source: sizes of the axes tp, dp, fsdp, pp and ep, such as tp=2,dp=2; or zero1=N, zero2=N, zero3=N, fsdp1=N
    #[arg(long, value_name = "LAYOUT", requires = "from")]
    source: Option<Spelling>,
    /// The case's target, spelled the same way [default: a merge to one file]
    #[arg(long, value_name = "LAYOUT", requires = "from")]
    target: Option<Spelling>,
    /// The axis that tp cuts matching tensors on, or `none` to replicate them. The first match counts [default: axis 0]
    #[arg(long, value_name = "GLOB=AXIS", value_parser = cut, requires = "from")]
    cut: Vec<(Glob, Axis)>,
    /// Keep the names, shapes and dtypes but none of the values, so that the case can be shared
    #[arg(long, requires = "from")]
    synthetic: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

fn cut(text: &str) -> Result<(Glob, Axis)> {
    let (pattern, axis) = text
        .rsplit_once('=')
        .context("write GLOB=AXIS, such as '*.o_proj.weight=1' or '*norm*=none'")?;
    Ok((
        glob(pattern)?,
        (axis != "none")
            .then(|| axis.parse())
            .transpose()
            .context("the axis is a number or `none`")?,
    ))
}

impl ModelFlags {
    pub(super) fn is_given(&self) -> bool {
        self.from.is_some()
    }

    pub(super) fn run(&self, folder: &Path) -> Result<Status> {
        let (from, source) = self
            .from
            .as_ref()
            .zip(self.source.as_ref())
            .context("--from needs --source")?;
        if folder.symlink_metadata().is_ok()
            && folder
                .read_dir()
                .map_or(true, |mut entries| entries.next().is_some())
        {
            bail!(
                "{} is in the way; the case needs a new or empty folder",
                folder.display()
            );
        }
        let input = open(from, self.limits.limits())?;
        if from.canonicalize().is_ok_and(|from| {
            folder
                .ancestors()
                .filter_map(|part| part.canonicalize().ok())
                .take(1)
                .any(|real| real.starts_with(&from))
        }) {
            bail!(
                "{} is inside the checkpoint; choose another folder",
                folder.display()
            );
        }
        let tensors = Digests::of(&input, from)?.tensors;
        let cuts: Vec<_> = self
            .cut
            .iter()
            .map(|(glob, axis)| (glob.compile_matcher(), *axis))
            .collect();
        if let Some((unused, _)) = cuts
            .iter()
            .find(|(glob, _)| !tensors.keys().any(|name| glob.is_match(name)))
        {
            bail!(
                "--cut {} matches no tensor; `reshardcheck digest` lists their names",
                unused.glob()
            );
        }
        let case = ModelCase {
            id: &folder_name(folder),
            checkpoint: input.source.checkpoint(),
            source,
            target: self.target.as_ref(),
            axis_of: &|name| {
                cuts.iter()
                    .find(|(glob, _)| glob.is_match(name))
                    .map(|&(_, axis)| axis)
            },
            is_synthetic: self.synthetic,
        };
        publish_folder(folder, |staging| case.write(staging))?;
        say!(
            "Wrote a case of {} in {}",
            counted(tensors.len(), "tensor"),
            one_line(&folder.to_string_lossy())
        );
        Ok(Status::Fine)
    }
}

/// Makes `folder`, which is absent or empty, appear whole or not at all.
pub(super) fn publish_folder(
    folder: &Path,
    write: impl FnOnce(&Path) -> Result<(), Error>,
) -> Result<(), Error> {
    let folder = &folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    fs::create_dir_all(folder_of(folder))
        .map_err(Error::io("make the folder", folder_of(folder)))?;
    let scratch = Scratch::new_in(folder_of(folder), TEMPORARY_PREFIX)?;
    write(scratch.path())?;
    scratch
        .publish(|staging| fs::rename(staging, folder))
        .map_err(Error::io("write", folder))
}
