//! `completions` prints a completion script for a shell.

use anyhow::Result;
use clap::{Args, CommandFactory};

use crate::cli::{Cli, Status, console};

const EXAMPLES: &str = "\
Example:
  reshardcheck completions bash > ~/.local/share/bash-completion/completions/reshardcheck";

/// Print a completion script for a shell
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Completions {
    /// The shell that will load the script
    shell: clap_complete::Shell,
}

impl Completions {
    pub(super) fn run(self) -> Result<Status> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "reshardcheck", &mut script);
        console::print(String::from_utf8_lossy(&script).trim_end());
        Ok(Status::Fine)
    }
}
