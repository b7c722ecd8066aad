//! The flag by which the Python package gets a command's JSON as well as its text from one run.

use std::path::PathBuf;

use clap::Args;
use reshardcheck_case::to_canonical_json;
use reshardcheck_support::SystemError;
use reshardcheck_support::files::write_atomically;

#[derive(Args)]
pub(crate) struct JsonCopyFlag {
    /// Also write what --json prints to this file
    #[arg(long, value_name = "FILE", hide = true)]
    json_to: Option<PathBuf>,
}

impl JsonCopyFlag {
    pub(crate) fn write(&self, report: &impl serde::Serialize) -> Result<(), SystemError> {
        match &self.json_to {
            Some(file) => write_atomically(file, &to_canonical_json(report)),
            None => Ok(()),
        }
    }
}
