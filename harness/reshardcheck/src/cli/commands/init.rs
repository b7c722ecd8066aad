//! `init` writes a small working backend to start from.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use reshardcheck_conformance::run::shell_word;
use reshardcheck_conformance::starters::{BACKEND, MANIFEST, Starter, TEST};
use reshardcheck_support::text::one_line;

use crate::cli::Status;

const EXAMPLES: &str = "\
Examples:
  reshardcheck init pytest && pytest
  reshardcheck init python && reshardcheck run --python backend.py";

/// Write a small working backend to start from
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Init {
    /// The kind of backend to write
    #[arg(ignore_case = true)]
    kind: Starter,
    /// The folder to write in [default: this one for Python, my-resharder for Rust]
    dir: Option<PathBuf>,
}

impl Init {
    pub(super) fn run(self) -> Result<Status> {
        let folder = self.dir.unwrap_or_else(|| self.kind.default_folder());
        for path in self.kind.write(&folder)? {
            say!("Wrote {}", one_line(&path.to_string_lossy()));
        }
        say!("{}", next_step(self.kind, &folder));
        Ok(Status::Fine)
    }
}

fn next_step(kind: Starter, folder: &Path) -> String {
    let word = |name: &str| shell_word(&folder.join(name).to_string_lossy());
    let backend = word(BACKEND.name);
    match kind {
        Starter::Python => format!("Check it with:\n  reshardcheck run --python {backend}"),
        Starter::Pytest => format!(
            "Check `reshard` in {backend} with:\n  pytest {}",
            word(TEST.name)
        ),
        Starter::Rust => format!(
            "Check it with:\n  cargo build --manifest-path {}\n  reshardcheck run -- {} {{source}} {{output}}",
            word(MANIFEST.name),
            word("target/debug/my-resharder")
        ),
    }
}
