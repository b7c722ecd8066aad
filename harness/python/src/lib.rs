//! The Python kit, the bundled adapters and the starter, as the binary carries them.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use reshardcheck_support::SystemError;

static FILES: Dir = include_dir!("$OUT_DIR/kit");

pub const PYTHON_STARTER: &[(&str, &str)] =
    &[("backend.py", include_str!("../starters/backend.py"))];

/// The names that `--backend` takes besides `reference`.
pub fn adapters() -> Vec<String> {
    let files = FILES.get_dir("adapters").into_iter().flat_map(Dir::files);
    files
        .filter_map(|file| file.path().file_name()?.to_str()?.strip_suffix(".py"))
        .filter(|stem| !stem.starts_with('_'))
        .map(|stem| stem.replace('_', "-"))
        .collect()
}

pub struct Kit(PathBuf);

impl Kit {
    pub fn unpack(scratch: &Path) -> Result<Self, SystemError> {
        let folder = scratch.join("kit");
        std::fs::create_dir_all(&folder)
            .and_then(|()| FILES.extract(&folder))
            .map_err(SystemError::io("write", &folder))?;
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
