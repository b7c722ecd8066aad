//! Starts the backend that a user has named.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reshardcheck_python::Kit;
use reshardcheck_runner::driver::{
    CommandDriver, Driver, NotWarmable, PythonCommand, WarmDriver, WorkerDriver,
};
use reshardcheck_runner::{Options, RunError, Runner};
use reshardcheck_support::files::require_space;
use reshardcheck_support::{Scratch, SystemError};

use super::converter_options::ConverterOptions;
use crate::backend::{Backend, in_process};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub enum BackendChoice {
    /// The reference resharder, which runs in this process.
    Reference(Arc<dyn Backend>),
    Adapter(String),
    Python(PathBuf),
    /// A program and its arguments, which is started for each job. The list is never empty.
    Command(Vec<String>),
    /// The same as a command, but each job is a fork of one Python that has done the imports.
    WarmCommand(Vec<String>),
    Worker(Vec<String>),
}

#[derive(Clone)]
pub struct BackendSetup {
    pub backend: BackendChoice,
    pub converter: ConverterOptions,
    pub interpreter: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub startup_timeout: Option<Duration>,
    pub trace: bool,
    pub scratch: Option<PathBuf>,
    pub keep: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    System(#[from] SystemError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("there is no file {}; `reshardcheck init python` writes one to start from", .0.display())]
    NoPythonFile(PathBuf),
    #[error("{0}; --scratch DIR picks another disk")]
    NoRoom(SystemError),
    #[error("the command cannot be warmed: {0}")]
    NotWarmable(#[from] NotWarmable),
    #[error("{flag} does nothing with this backend; it is for {meant_for}")]
    UselessFlag {
        flag: &'static str,
        meant_for: &'static str,
    },
}

/// Makes a scratch folder with room for `bytes`. Kept jobs are moved, so it is made on the disk of `keep` if there is
/// one.
pub fn make_scratch(
    keep: Option<&Path>,
    scratch: Option<&Path>,
    bytes: u64,
) -> Result<Scratch, SetupError> {
    let parent = keep
        .or(scratch)
        .map_or_else(std::env::temp_dir, Path::to_owned);
    std::fs::create_dir_all(&parent).map_err(SystemError::io("make the folder", &parent))?;
    require_space(&parent, bytes).map_err(SetupError::NoRoom)?;
    Ok(Scratch::private(Some(&parent))?)
}

impl BackendSetup {
    /// Tells whether the backend is a command that starts Python anew for each job, and that could be warmed.
    pub fn could_be_warmed(&self) -> bool {
        matches!(&self.backend, BackendChoice::Command(argv) if PythonCommand::parse(argv).is_ok())
    }

    /// Starts the backend. `scratch_bytes` is the room that the largest case will need.
    pub fn start(&self, scratch_bytes: u64) -> Result<Runner, SetupError> {
        self.refuse_useless_flags()?;
        let scratch = make_scratch(self.keep.as_deref(), self.scratch.as_deref(), scratch_bytes)?;
        let driver = self.driver(scratch.path())?;
        let options = Options {
            timeout: self.timeout,
            keep: self.keep.clone(),
            ..self.converter.options()
        };
        Ok(Runner::new(driver, scratch, options))
    }

    /// Refuses a flag that does nothing for this backend. The user has probably forgotten to name their own backend.
    fn refuse_useless_flags(&self) -> Result<(), SetupError> {
        let is_python = matches!(
            self.backend,
            BackendChoice::Adapter(_) | BackendChoice::Python(_)
        );
        let is_worker = is_python
            || matches!(
                self.backend,
                BackendChoice::Worker(_) | BackendChoice::WarmCommand(_)
            );
        let useless = |flag, meant_for| Err(SetupError::UselessFlag { flag, meant_for });
        if self.interpreter.is_some() && !is_python {
            return useless(
                "--interpreter",
                "--python and for the adapters of --backend",
            );
        }
        if self.startup_timeout.is_some() && !is_worker {
            return useless(
                "--startup-timeout",
                "--python, --worker, --warm and the adapters of --backend",
            );
        }
        if self.trace && matches!(self.backend, BackendChoice::Reference(_)) {
            return useless("--trace", "backends that run in a process of their own");
        }
        Ok(())
    }

    fn driver(&self, scratch: &Path) -> Result<Box<dyn Driver>, SetupError> {
        let startup_timeout = self.startup_timeout.unwrap_or(STARTUP_TIMEOUT);
        let command_driver = |argv: &[String]| CommandDriver {
            argv: argv.to_vec(),
            trace: self.trace,
        };
        let argv = match &self.backend {
            BackendChoice::Reference(backend) => {
                return Ok(Box::new(in_process("reference", Arc::clone(backend))));
            }
            BackendChoice::Command(argv) => return Ok(Box::new(command_driver(argv))),
            BackendChoice::WarmCommand(argv) => {
                let command = PythonCommand::parse(argv)?;
                let script = Kit::unpack(scratch)?.folder().join("warm.py");
                let driver = WarmDriver::launch(
                    command_driver(argv),
                    command,
                    &script,
                    scratch,
                    startup_timeout,
                )?;
                return Ok(Box::new(driver));
            }
            BackendChoice::Worker(argv) => {
                let kit = Kit::unpack(scratch)?;
                let folder = kit.folder().to_string_lossy();
                argv.iter()
                    .map(|word| word.replace("{kit}", &folder).into())
                    .collect()
            }
            BackendChoice::Adapter(name) => {
                let kit = Kit::unpack(scratch)?;
                self.python_worker(&kit, kit.adapter(name))
            }
            BackendChoice::Python(file) if !file.is_file() => {
                return Err(SetupError::NoPythonFile(file.clone()));
            }
            BackendChoice::Python(file) => {
                let file = std::path::absolute(file).map_err(SystemError::io("find", file))?;
                self.python_worker(&Kit::unpack(scratch)?, file)
            }
        };
        Ok(Box::new(WorkerDriver::launch(
            argv,
            startup_timeout,
            self.trace,
        )?))
    }

    fn python_worker(&self, kit: &Kit, file: PathBuf) -> Vec<OsString> {
        let interpreter = self.interpreter.clone().unwrap_or_else(|| "python3".into());
        vec![interpreter.into(), kit.worker().into(), file.into()]
    }
}
