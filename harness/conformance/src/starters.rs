//! Writes a small working backend for a user to start from, for `init`.

use std::fs;
use std::path::{Path, PathBuf};

use reshardcheck_python::{BACKEND_STARTER, PYTEST_STARTER};
use reshardcheck_support::SystemError;
use reshardcheck_support::files::{folder_of, write_atomically};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Starter {
    /// Write backend.py, for `run --python`
    Python,
    /// Write test_reshard.py, and backend.py unless there is one
    Pytest,
    /// Write a crate that builds a command
    Rust,
}

pub struct StarterFile {
    pub name: &'static str,
    text: &'static str,
}

pub const BACKEND: StarterFile = StarterFile {
    name: "backend.py",
    text: BACKEND_STARTER,
};
pub const TEST: StarterFile = StarterFile {
    name: "test_reshard.py",
    text: PYTEST_STARTER,
};
pub const MANIFEST: StarterFile = StarterFile {
    name: "Cargo.toml",
    text: include_str!("../starters/manifest.toml"),
};
const MAIN: StarterFile = StarterFile {
    name: "src/main.rs",
    text: include_str!("../starters/main.rs"),
};

#[derive(Debug, thiserror::Error)]
pub enum StarterError {
    #[error("{} already exists; give another folder", .0.display())]
    Exists(PathBuf),
    #[error(transparent)]
    System(#[from] SystemError),
}

impl Starter {
    pub fn default_folder(self) -> PathBuf {
        match self {
            Self::Python | Self::Pytest => PathBuf::new(),
            Self::Rust => "my-resharder".into(),
        }
    }

    /// Writes the starter's files, and returns their paths. If one of them exists, it writes nothing.
    pub fn write(self, folder: &Path) -> Result<Vec<PathBuf>, StarterError> {
        let exists = |file: &StarterFile| folder.join(file.name).symlink_metadata().is_ok();
        let files: &[StarterFile] = match self {
            Self::Python => &[BACKEND],
            Self::Pytest if exists(&BACKEND) => &[TEST],
            Self::Pytest => &[BACKEND, TEST],
            Self::Rust => &[MANIFEST, MAIN],
        };
        if let Some(taken) = files.iter().find(|file| exists(file)) {
            return Err(StarterError::Exists(folder.join(taken.name)));
        }
        let mut written = Vec::new();
        for file in files {
            let path = folder.join(file.name);
            let parent = folder_of(&path);
            fs::create_dir_all(parent).map_err(SystemError::io("make the folder", parent))?;
            write_atomically(&path, file.text.as_bytes())?;
            written.push(path);
        }
        Ok(written)
    }
}
