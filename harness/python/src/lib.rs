//! Embeds the Python kit, the bundled adapters and the starters in the binary.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use reshardcheck_support::SystemError;

static FILES: Dir = include_dir!("$OUT_DIR/kit");

/// The source of a small resharder that passes, which `init` writes.
pub const BACKEND_STARTER: &str = include_str!("../starters/backend.py");
/// The source of a pytest module that runs the corpus on `backend.py`.
pub const PYTEST_STARTER: &str = include_str!("../starters/test_reshard.py");
/// The JSON that tells the results page what each adapter drives, and why its cases fail.
pub const ADAPTER_FINDINGS: &str = include_str!("../kit/adapters/findings.json");

/// Returns the names of the bundled adapters, which `--backend` takes besides `reference`.
pub fn adapters() -> Vec<String> {
    let files = FILES.get_dir("adapters").into_iter().flat_map(Dir::files);
    files
        .filter_map(|file| file.path().file_name()?.to_str()?.strip_suffix(".py"))
        .filter(|stem| !stem.starts_with('_'))
        .map(|stem| stem.replace('_', "-"))
        .collect()
}

/// Returns the source of the script that describes models, so that its cached answers can be tied to it.
pub fn describer_sources() -> impl Iterator<Item = &'static [u8]> {
    let modules = FILES.get_dir("describing").into_iter().flat_map(Dir::files);
    modules
        .chain(FILES.get_file("describe.py"))
        .map(|file| file.contents())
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

    /// Returns the path of the script that serves a backend file over the worker protocol.
    pub fn worker(&self) -> PathBuf {
        self.0.join("worker.py")
    }

    /// The script that reads a model's tensors from transformers.
    pub fn describer(&self) -> PathBuf {
        self.0.join("describe.py")
    }

    pub fn adapter(&self, name: &str) -> PathBuf {
        self.0.join("adapters").join(name.replace('-', "_") + ".py")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_package_has_the_version_of_the_binary() {
        let module = FILES.get_file("reshardcheck/_version.py").unwrap();
        let line = format!("__version__ = \"{}\"", env!("CARGO_PKG_VERSION"));
        assert!(module.contents_utf8().unwrap().contains(&line));
    }

    #[test]
    fn no_bytecode_is_embedded() {
        assert!(FILES.contains("worker.py") && FILES.contains("examples/torchrun_backend.py"));
        let mut folders = vec![&FILES];
        while let Some(folder) = folders.pop() {
            assert!(!folder.path().ends_with("__pycache__"));
            folders.extend(folder.dirs());
        }
    }
}
