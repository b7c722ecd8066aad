//! `init`: writes a small working backend to start from.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use reshardcheck_format::Error;
use reshardcheck_python::PYTHON_STARTER;
use reshardcheck_support::files::{folder_of, write_atomically};
use reshardcheck_support::text::one_line;

use super::Status;
use super::backend::shell_word;

const RUST_STARTER: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("../../starters/manifest.toml")),
    ("src/main.rs", include_str!("../../starters/main.rs")),
];

/// Write a small working backend to start from
#[derive(Args)]
#[command(
    after_help = "Example:\n  reshardcheck init python && reshardcheck run --python backend.py"
)]
pub(super) struct Init {
    language: Language,
    /// The folder to write in [default: this one for Python, my-resharder for Rust]
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    Python,
    Rust,
}

impl Init {
    pub(super) fn run(self) -> Result<Status> {
        let (files, default) = match self.language {
            Language::Python => (PYTHON_STARTER, ""),
            Language::Rust => (RUST_STARTER, "my-resharder"),
        };
        let folder = self.dir.unwrap_or_else(|| default.into());
        if let Some(taken) = files
            .iter()
            .map(|(name, _)| folder.join(name))
            .find(|path| path.symlink_metadata().is_ok())
        {
            bail!("{} already exists; give another folder", taken.display());
        }
        for (name, text) in files {
            let path = folder.join(name);
            fs::create_dir_all(folder_of(&path))
                .map_err(Error::io("make the folder", folder_of(&path)))?;
            write_atomically(&path, text.as_bytes())?;
            say!("Wrote {}", one_line(&path.to_string_lossy()));
        }
        let word = |name: &str| shell_word(&folder.join(name).to_string_lossy());
        match self.language {
            Language::Python => say!(
                "Check it with:\n  reshardcheck run --python {}",
                word("backend.py")
            ),
            Language::Rust => say!(
                "Check it with:\n  cargo build --manifest-path {}\n  reshardcheck run -- {} {{source}} {{output}}",
                word("Cargo.toml"),
                word("target/debug/my-resharder")
            ),
        }
        Ok(Status::Fine)
    }
}
