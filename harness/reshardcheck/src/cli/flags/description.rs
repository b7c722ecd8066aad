//! The flags that say where the description of a model comes from.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use reshardcheck_inspect::describing::{DEFAULT_PYTHON_SECONDS, DescribeOptions, Describer};

#[derive(Args, Clone)]
#[command(next_help_heading = "Models that are not built in")]
pub(crate) struct DescriptionFlags {
    /// Read the model by this description, such as one that `reshardcheck describe` wrote
    #[arg(long, value_name = "FILE")]
    description: Option<PathBuf>,
    /// Let transformers run the Python files that lie beside the config, if the config names them
    #[arg(long, conflicts_with = "description")]
    trust_remote_code: bool,
    /// Give up if Python has not described the model after this long
    #[arg(
        long,
        value_name = "SECONDS",
        default_value_t = DEFAULT_PYTHON_SECONDS,
        value_parser = value_parser!(u64).range(1..=86_400),
    )]
    python_timeout: u64,
}

impl DescriptionFlags {
    pub(crate) fn describer(&self) -> anyhow::Result<Describer> {
        Ok(Describer::new(&DescribeOptions {
            file: self.description.clone(),
            trusts_remote_code: self.trust_remote_code,
            time_limit: Duration::from_secs(self.python_timeout),
        })?)
    }

    /// Returns whether the user gave a description file.
    pub(crate) fn has_file(&self) -> bool {
        self.description.is_some()
    }
}
