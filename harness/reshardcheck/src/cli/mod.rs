//! The command line, which only parses flags and prints results.
//!
//! `commands` has a module for each command. `flags` has the flags that commands share, and `print` has the longer
//! pieces of output. The work itself is done by the `conformance` and `inspect` crates.

#[macro_use]
mod console;

mod commands;
mod flags;
mod print;

use std::process::ExitCode;

use clap::Parser;
use reshardcheck_core::{Detail, Error};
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
    command: commands::Command,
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

pub(crate) fn main() -> ExitCode {
    let command = Cli::parse().command;
    if let Err(cause) = reshardcheck_conformance::interrupt::install() {
        warn!("Ctrl-C will not clean up: {cause}");
    }
    let status = command.run();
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
