//! `generate` writes the corpus, or one case of the user's own model.

mod drift;
mod from_checkpoint;
mod from_config;

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use reshardcheck_conformance::generation::{
    GeneratedCorpus, Update, publish_folder, require_free_folder,
};
use reshardcheck_conformance::validation::folder_name;
use reshardcheck_support::files::resolve;
use reshardcheck_support::text::{counted, one_line};

use self::from_checkpoint::CheckpointFlags;
use crate::cli::Status;
use crate::cli::flags::description::DescriptionFlags;

const EXAMPLES: &str = "\
Examples:
  reshardcheck generate cases/
  reshardcheck generate cases/ --check
  reshardcheck generate my-case/ --from my-model/ --source tp=4 --target tp=2,dp=2 --cut '*.down_proj.weight=1'
  reshardcheck generate bug-report/ --from step-1000/ --target fsdp=3 --shrink
  reshardcheck generate my-case/ --config config.json --source megatron:tp=4,pp=2 --target hf";

/// Write the corpus, or make a case from your own checkpoint or config
#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("own").args(["from", "config"]))]
#[command(group = ArgGroup::new("names").args(["filter", "exclude", "strip_prefix", "rename"]).multiple(true).requires("from"))]
pub(super) struct Generate {
    /// The folder to write the corpus in. With --from or --config, it is the new case's folder
    dir: PathBuf,
    /// Write nothing, and name what differs from the generator
    #[arg(long, conflicts_with = "own")]
    check: bool,
    /// Also replace generated files that have been edited since
    #[arg(long, conflicts_with_all = ["check", "own"])]
    force: bool,
    /// Also write the cases that are otherwise made at run time, except the large suite. They take about 1.2 GB
    #[arg(long, conflicts_with = "own")]
    all: bool,
    /// Make one case from this checkpoint's tensors
    #[arg(long, value_name = "CHECKPOINT", help_heading = "One case")]
    from: Option<PathBuf>,
    /// Make one case of the architecture in this config.json, shrunk to a few kilobytes
    #[arg(long, value_name = "FILE", help_heading = "One case")]
    config: Option<PathBuf>,
    /// With --config, keep the config's sizes as they are. The model may have up to 2^28 elements
    #[arg(
        long,
        requires = "config",
        conflicts_with = "from",
        help_heading = "One case"
    )]
    keep_sizes: bool,
    /// The case's source. With --from: sizes of the axes tp, dp, fsdp, pp and ep, such as tp=2,dp=2; or zero1=N,
    /// zero2=N, zero3=N, fsdp1=N [default: as the checkpoint is cut]. With --config: a convention and its sizes,
    /// such as megatron:tp=4,pp=2 [default: hf]
    #[arg(
        long,
        value_name = "LAYOUT",
        requires = "own",
        help_heading = "One case"
    )]
    source: Option<String>,
    /// The case's target, spelled like --source [default: one rank]
    #[arg(
        long,
        value_name = "LAYOUT",
        requires = "own",
        help_heading = "One case"
    )]
    target: Option<String>,
    #[command(flatten)]
    checkpoint: CheckpointFlags,
    #[command(flatten)]
    description: DescriptionFlags,
}

impl Generate {
    pub(super) fn run(self) -> Result<Status> {
        anyhow::ensure!(
            self.config.is_some() || !self.description.has_file(),
            "--description needs --config"
        );
        let source = self.source.as_deref();
        let target = self.target.as_deref();
        if let Some(from) = &self.from {
            return self.checkpoint.write_case(&self.dir, from, source, target);
        }
        if let Some(config) = &self.config {
            require_free_folder(&self.dir, config)?;
            let id = folder_name(&resolve(&self.dir));
            let describer = self.description.describer()?;
            let recipe =
                from_config::recipe(config, &describer, source, target, &id, self.keep_sizes)?;
            publish_folder(&self.dir, |staging| recipe.write_streamed(staging))?;
            say!("Wrote a case in {}", one_line(&self.dir.to_string_lossy()));
            return Ok(Status::Fine);
        }
        self.write_corpus()
    }

    fn write_corpus(&self) -> Result<Status> {
        let generated = GeneratedCorpus::new(self.all);
        if self.check {
            return drift::check(&self.dir, &generated);
        }
        let update = Update::plan(&self.dir, &generated, self.force)?;
        for path in &update.spared {
            warn!(
                "{} is no longer generated, but has been edited, so it stays",
                path.display()
            );
        }
        update.apply()?;
        say!(
            "{} in {}: {} written, {} removed",
            counted(generated.cases(), "case"),
            one_line(&self.dir.to_string_lossy()),
            counted(update.stale.len(), "file"),
            update.obsolete.len()
        );
        Ok(Status::Fine)
    }
}
