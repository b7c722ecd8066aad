//! Chooses the Python that describes models.

use std::env;
use std::ffi::OsString;
use std::path::{self, PathBuf};

/// The variables that change which packages an interpreter finds.
const PACKAGE_VARIABLES: [&str; 5] = [
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONNOUSERSITE",
    "PYTHONUSERBASE",
    "PYENV_VERSION",
];

pub(super) struct Interpreter {
    pub(super) program: PathBuf,
    /// Whether the user named it. It is then an error if it cannot do the job.
    pub(super) is_named: bool,
}

impl Interpreter {
    /// Takes `RESHARDCHECK_PYTHON`, or else the Python that the package is installed in, or else `python3`.
    pub(super) fn choose() -> Self {
        let named = env::var_os("RESHARDCHECK_PYTHON").filter(|name| !name.is_empty());
        let is_named = named.is_some();
        let program = named.map(PathBuf::from).or_else(beside_the_binary);
        Self {
            program: program.unwrap_or_else(|| "python3".into()),
            is_named,
        }
    }

    /// Returns what tells this interpreter's packages from another's, without starting it.
    pub(super) fn identity(&self) -> Vec<OsString> {
        let mut identity = vec![self.program.clone().into_os_string()];
        // Links are not followed, because the Python of every virtual environment is a link to the same one.
        if self.program.components().count() > 1 {
            identity.extend(path::absolute(&self.program).map(PathBuf::into_os_string));
        } else {
            identity.extend(env::var_os("PATH"));
        }
        identity.extend(PACKAGE_VARIABLES.map(|name| env::var_os(name).unwrap_or_default()));
        identity
    }
}

/// A wheel puts the binary into the same folder as its environment's Python.
fn beside_the_binary() -> Option<PathBuf> {
    let binary = env::current_exe().ok()?;
    let mut candidates = ["python3", "python.exe"].into_iter();
    candidates.find_map(|name| Some(binary.with_file_name(name)).filter(|path| path.is_file()))
}
