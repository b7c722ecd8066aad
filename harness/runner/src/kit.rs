//! The Python kit, the bundled adapters and the starter backends, all carried inside the binary.

use std::fs;
use std::path::{Path, PathBuf};

use reshardcheck_format::Error;
use reshardcheck_format::files::folder_of;

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/kit.rs"));

pub const PYTHON_STARTER: &[(&str, &str)] =
    &[("backend.py", include_str!("../starters/backend.py"))];

pub const RUST_STARTER: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("../starters/manifest.toml")),
    ("src/main.rs", include_str!("../starters/main.rs")),
];

/// The names that `--backend` takes besides `reference`.
pub fn adapters() -> Vec<String> {
    let stems = FILES
        .iter()
        .filter_map(|(path, _)| path.strip_prefix("adapters/")?.strip_suffix(".py"));
    stems
        .filter(|stem| !stem.contains('/') && !stem.starts_with('_'))
        .map(|stem| stem.replace('_', "-"))
        .collect()
}

pub struct Kit(PathBuf);

impl Kit {
    pub fn unpack(scratch: &Path) -> Result<Self, Error> {
        let folder = scratch.join("kit");
        for (name, text) in FILES {
            let path = folder.join(name);
            fs::create_dir_all(folder_of(&path))
                .and_then(|()| fs::write(&path, text))
                .map_err(Error::io("write", &path))?;
        }
        Ok(Self(folder))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The script that serves a backend file over the worker protocol.
    pub fn worker(&self) -> PathBuf {
        self.0.join("worker.py")
    }

    pub fn adapter(&self, name: &str) -> PathBuf {
        self.0.join("adapters").join(name.replace('-', "_") + ".py")
    }
}
