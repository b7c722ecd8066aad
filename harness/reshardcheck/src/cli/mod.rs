//! The command line. Each command has a module, with its flags and its `run`.

#[macro_use]
mod console;

mod backend;
mod check;
mod diff;
mod difference;
mod digest;
mod drift;
mod failures;
mod fill;
mod formats;
mod from_model;
mod fuzz;
mod generate;
mod generate_config;
mod host;
mod init;
mod list;
mod report;
mod reshard;
mod run;
mod schedule;
mod selection;
mod validate;
mod weight_flags;

use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use reshardcheck_core::{Detail, Error, Limits};
use reshardcheck_support::text::printable;

const EXAMPLES: &str = "\
Examples:
  reshardcheck run                                     The reference backend on the built-in corpus
  reshardcheck run --python my_backend.py              Your Python function
  reshardcheck run -- my-resharder {source} {output}   Your command
  reshardcheck diff step-1000/ merged/                 Two checkpoints, in any formats

Exit status: 0 all is well; 1 a finding; 2 the job could not be done.";

/// Checks, bit for bit, code that merges and reshards model checkpoints
#[derive(Parser)]
#[command(name = "reshardcheck", version, after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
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
    Init(init::Init),
    #[command(hide = true)]
    Host(host::Host),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  reshardcheck completions bash > ~/.local/share/bash-completion/completions/reshardcheck"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// How a command ended, if it could do its job.
#[derive(Clone, Copy, PartialEq)]
enum Status {
    Fine,
    Finding,
}

impl Status {
    fn finding_if(found: bool) -> Self {
        if found { Self::Finding } else { Self::Fine }
    }
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// The largest case.json, job.json or checkpoint metadata to read
    #[arg(long, value_name = "BYTES", default_value_t = Limits::default().manifest_bytes)]
    max_manifest_bytes: u64,
    /// The most fragments to accept in one case, job or checkpoint
    #[arg(long, value_name = "N", default_value_t = Limits::default().fragments)]
    max_fragments: usize,
}

impl LimitFlags {
    fn limits(self) -> Limits {
        Limits {
            manifest_bytes: self.max_manifest_bytes,
            fragments: self.max_fragments,
        }
    }
}

pub(crate) fn main() -> ExitCode {
    let command = Cli::parse().command;
    if let Err(cause) = reshardcheck_conformance::session::interrupt::install() {
        warn!("Ctrl-C will not clean up: {cause}");
    }
    let status = match command {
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
        Command::Host(command) => command.run(),
        Command::Init(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "reshardcheck", &mut script);
            console::print(String::from_utf8_lossy(&script).trim_end());
            Ok(Status::Fine)
        }
    };
    ExitCode::from(
        match status.and_then(|status| console::finish().map(|()| status)) {
            Ok(status) => u8::from(status == Status::Finding),
            Err(error) => complain(&error),
        },
    )
}

/// Prints an error, and returns the exit status that goes with it.
fn complain(error: &anyhow::Error) -> u8 {
    let text = printable(&format!("{error:#}"));
    match error.downcast_ref() {
        Some(Error::Refused(refusal)) => {
            console::print_error(&format!("{text} [{}]", refusal.detail.code()));
            // A variant that we cannot read is no finding about the checkpoint.
            if refusal.detail == Detail::FormatUnsupported {
                2
            } else {
                1
            }
        }
        _ => {
            console::print_error(&text);
            2
        }
    }
}
