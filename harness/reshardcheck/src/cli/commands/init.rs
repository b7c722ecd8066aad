//! `init`: writes a small working backend to start from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use reshardcheck_conformance::run::shell_word;
use reshardcheck_python::{BACKEND_STARTER, PYTEST_STARTER};
use reshardcheck_support::SystemError;
use reshardcheck_support::files::{folder_of, write_atomically};
use reshardcheck_support::text::one_line;

use crate::cli::Status;

const EXAMPLES: &str = "\
Examples:
  reshardcheck init pytest && pytest
  reshardcheck init python && reshardcheck run --python backend.py";

struct StarterFile {
    name: &'static str,
    text: &'static str,
}

const BACKEND: StarterFile = StarterFile {
    name: "backend.py",
    text: BACKEND_STARTER,
};
const TEST: StarterFile = StarterFile {
    name: "test_reshard.py",
    text: PYTEST_STARTER,
};
const MANIFEST: StarterFile = StarterFile {
    name: "Cargo.toml",
    text: include_str!("../../../starters/manifest.toml"),
};
const MAIN: StarterFile = StarterFile {
    name: "src/main.rs",
    text: include_str!("../../../starters/main.rs"),
};

/// Write a small working backend to start from
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Init {
    #[arg(ignore_case = true)]
    kind: Starter,
    /// The folder to write in [default: this one for Python, my-resharder for Rust]
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Starter {
    /// backend.py, for `run --python`
    Python,
    /// test_reshard.py, and backend.py unless there is one
    Pytest,
    /// A crate with a command
    Rust,
}

impl Init {
    pub(super) fn run(self) -> Result<Status> {
        let folder = self.dir.unwrap_or_else(|| match self.kind {
            Starter::Python | Starter::Pytest => PathBuf::new(),
            Starter::Rust => "my-resharder".into(),
        });
        let exists = |file: &StarterFile| folder.join(file.name).symlink_metadata().is_ok();
        let files: &[StarterFile] = match self.kind {
            Starter::Python => &[BACKEND],
            Starter::Pytest if exists(&BACKEND) => &[TEST],
            Starter::Pytest => &[BACKEND, TEST],
            Starter::Rust => &[MANIFEST, MAIN],
        };
        if let Some(taken) = files.iter().find(|file| exists(file)) {
            let path = folder.join(taken.name);
            bail!("{} already exists; give another folder", path.display());
        }
        for file in files {
            let path = folder.join(file.name);
            let parent = folder_of(&path);
            fs::create_dir_all(parent).map_err(SystemError::io("make the folder", parent))?;
            write_atomically(&path, file.text.as_bytes())?;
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
