//! `reshardcheck describe`.

use std::path::PathBuf;

use clap::Args;
use reshardcheck_inspect::describing::ConfigToDescribe;
use reshardcheck_models::configs::read_config;
use reshardcheck_support::text::printable;

use super::Status;
use crate::cli::flags::description::DescriptionFlags;

/// Print the description of a model, to start your own from
#[derive(Args)]
#[command(after_help = "\
A built-in family prints its own file. Any other model is built in the transformers of RESHARDCHECK_PYTHON, and
its tensors are listed at the sizes of this config.

Examples:
  reshardcheck describe export/config.json > model.toml
  reshardcheck check export --description model.toml")]
pub(super) struct Describe {
    /// A config.json, or the folder that holds it
    config: PathBuf,
    #[command(flatten)]
    description: DescriptionFlags,
}

impl Describe {
    pub(super) fn run(self) -> anyhow::Result<Status> {
        let mut file = self.config;
        if file.is_dir() {
            file.push("config.json");
        }
        let config = ConfigToDescribe {
            json: &read_config(&file)?,
            file: Some(&file),
        };
        let text = self.description.describer()?.text_for(config)?;
        say!("{}", printable(&text.replace("\r\n", "\n")).trim_end());
        Ok(Status::Fine)
    }
}
