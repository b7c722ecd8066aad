//! The commands. Each has a module here, with a struct of its flags and a `run` method.
//!
//! To add a command, write its module, and add it to [`Command`] and to [`Command::run`].

mod check;
mod completions;
mod describe;
mod diff;
mod digest;
mod fill;
mod fuzz;
mod generate;
mod init;
mod list;
mod pytest_server;
mod report;
mod reshard;
mod run;
mod validate;

use anyhow::Result;
use clap::Subcommand;

use super::flags::limits::LimitFlags;
use super::{Status, console};

#[derive(Subcommand)]
#[expect(private_interfaces, reason = "only `run` looks inside a command")]
pub(super) enum Command {
    Run(run::Run),
    List(list::List),
    Validate(validate::Validate),
    Fill(fill::Fill),
    Generate(generate::Generate),
    Reshard(reshard::Reshard),
    Fuzz(fuzz::Fuzz),
    Report(report::Render),
    Digest(digest::DigestCommand),
    Diff(diff::Diff),
    Check(check::Check),
    Describe(describe::Describe),
    Init(init::Init),
    // The name stays the same in every release, so that a plugin of another release can ask for our version.
    #[command(name = "host", hide = true)]
    PytestServer(pytest_server::PytestServer),
    Completions(completions::Completions),
}

impl Command {
    pub(super) fn run(self) -> Result<Status> {
        match self {
            Command::Run(command) => command.run(),
            Command::List(command) => command.run(),
            Command::Validate(command) => command.run(),
            Command::Fill(command) => command.run(),
            Command::Generate(command) => command.run(),
            Command::Reshard(command) => command.run(),
            Command::Fuzz(command) => command.run(),
            Command::Report(command) => command.run(),
            Command::Digest(command) => command.run(),
            Command::Diff(command) => command.run(),
            Command::Check(command) => command.run(),
            Command::Describe(command) => command.run(),
            Command::Init(command) => command.run(),
            Command::PytestServer(command) => command.run(),
            Command::Completions(command) => command.run(),
        }
    }
}
