//! The flags that say how to read a user's checkpoint.

use std::path::PathBuf;

use clap::Args;
use globset::{Glob, GlobSet};
use reshardcheck_compare::Rename;
use reshardcheck_core::Limits;
use reshardcheck_inspect::weights::{AsModel, NameChoice, Reading};
use reshardcheck_models::Convention;
use strum::VariantArray;

use super::description::DescriptionFlags;

#[derive(Args)]
#[command(next_help_heading = "Tensors")]
pub(crate) struct NameFlags {
    /// Only tensors whose name matches, after any renaming. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = Glob::new)]
    filter: Vec<Glob>,
    /// Leave out tensors whose name matches, after any renaming. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = Glob::new)]
    exclude: Vec<Glob>,
    /// Remove this from the start of names. May be repeated, and applies in turn
    #[arg(long, value_name = "PREFIX")]
    strip_prefix: Vec<String>,
    /// Then replace each match in names (for `diff`, in A's). May be repeated, and applies in turn
    #[arg(long, value_name = "REGEX=TEXT")]
    rename: Vec<Rename>,
}

#[derive(Args)]
pub(crate) struct WeightFlags {
    #[command(flatten)]
    names: NameFlags,
    /// Add Adam's state as NAME.exp_avg and NAME.exp_avg_sq. With --model this reads the optimizer of
    /// any format, and adds NAME.step
    #[arg(long)]
    optimizer: bool,
    /// Read the model that is stored, in Hugging Face's names and shapes, whatever the framework
    #[arg(long)]
    model: bool,
    /// The model's config.json (for `diff`, A's, or B's if only B has none) [default: the checkpoint's own]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// hf, megatron, vllm, torchtitan or meta (for `diff`, A's) [default: as the names show]
    #[arg(long, value_name = "NAME", requires = "model", value_parser = convention)]
    convention: Option<Convention>,
    #[command(flatten)]
    description: DescriptionFlags,
}

fn convention(name: &str) -> Result<Convention, String> {
    let known: Vec<String> = Convention::VARIANTS
        .iter()
        .map(ToString::to_string)
        .collect();
    name.parse()
        .map_err(|_| format!("the conventions are {}", known.join(", ")))
}

impl NameFlags {
    pub(crate) fn reading(&self, limits: Limits) -> Result<Reading, globset::Error> {
        let names = NameChoice {
            strip_prefixes: self.strip_prefix.clone(),
            renames: self.rename.clone(),
            filter: GlobSet::new(&self.filter)?,
            exclude: GlobSet::new(&self.exclude)?,
        };
        Ok(Reading {
            limits,
            names,
            ..Reading::default()
        })
    }
}

impl WeightFlags {
    pub(crate) fn reading(&self, limits: Limits) -> anyhow::Result<Reading> {
        anyhow::ensure!(
            self.model || !self.description.has_file(),
            "--description needs --model"
        );
        let model = AsModel {
            convention: self.convention,
        };
        Ok(Reading {
            optimizer: self.optimizer,
            config: self.config.clone(),
            model: self.model.then_some(model),
            describer: self.description.describer()?,
            ..self.names.reading(limits)?
        })
    }
}
