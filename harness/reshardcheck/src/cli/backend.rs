//! The flags that choose a backend, shared by `run` and `fuzz`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, Args};
use reshardcheck_format::Error;
use reshardcheck_python::{Kit, adapters};
use reshardcheck_runner::driver::{CommandDriver, Driver, WorkerDriver};
use reshardcheck_runner::{Options, Runner};
use reshardcheck_support::Scratch;

use super::formats::FormatFlags;
use crate::Reference;
use crate::backend::in_process;

#[derive(Args)]
#[command(next_help_heading = "Backend", group = ArgGroup::new("choice").args(["backend", "python", "command"]))]
pub(super) struct BackendFlags {
    /// The reference backend (the default), or a bundled adapter for a real library
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(names()))]
    backend: Option<String>,
    /// A Python file with `def reshard(job)`
    #[arg(long, value_name = "FILE")]
    python: Option<PathBuf>,
    /// The Python for --python and for adapters [default: python3]
    #[arg(long, value_name = "PATH", conflicts_with = "command")]
    interpreter: Option<PathBuf>,
    /// The command is a long-lived process that speaks the worker protocol; {kit} is the Python kit's folder
    #[arg(long, requires = "command")]
    worker: bool,
    /// The time limit for one case [default: 60, and more for large cases]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    pub(super) timeout: Option<Duration>,
    /// The time limit for a worker to say hello [default: 120]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    startup_timeout: Option<Duration>,
    /// Show what is sent to the backend and what comes back, on standard error
    #[arg(long)]
    pub(super) trace: bool,
    /// Make jobs' folders in DIR [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    formats: FormatFlags,
    /// A command to run for each case, with no shell; {source} and {output} are replaced
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
}

fn names() -> Vec<&'static str> {
    // clap wants names that last, and these are needed for as long as the process runs.
    ["reference"]
        .into_iter()
        .chain(adapters().into_iter().map(|name| &*name.leak()))
        .collect()
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text
        .parse::<f64>()
        .ok()
        .filter(|&seconds| seconds > 0.0)
        .ok_or("it must be a number of seconds above 0")?;
    Ok(Duration::from_secs_f64(seconds.min(1e9)))
}

impl BackendFlags {
    /// The folder that scratch folders are made in. Kept jobs are moved, so they start where they end.
    pub(super) fn scratch_parent(&self, keep: Option<&Path>) -> Result<PathBuf> {
        let parent = keep
            .or(self.scratch.as_deref())
            .map_or_else(std::env::temp_dir, Path::to_owned);
        std::fs::create_dir_all(&parent).map_err(Error::io("make the folder", &parent))?;
        Ok(parent)
    }

    pub(super) fn start(&self, timeout: Option<Duration>, keep: Option<&Path>) -> Result<Runner> {
        let scratch = Scratch::private(Some(&self.scratch_parent(keep)?))?;
        let driver = self.driver(scratch.path())?;
        let options = Options {
            timeout,
            keep: keep.map(Path::to_owned),
            ..self.formats.options()
        };
        Ok(Runner::new(driver, scratch, options))
    }

    fn driver(&self, scratch: &Path) -> Result<Box<dyn Driver>> {
        let python = |kit: &Kit, file: PathBuf| {
            let interpreter = self.interpreter.clone().unwrap_or_else(|| "python3".into());
            [interpreter, kit.worker(), file]
                .map(OsString::from)
                .to_vec()
        };
        let argv = match (self.backend.as_deref(), &self.python) {
            (_, Some(file)) if !file.is_file() => bail!(
                "there is no file {}; `reshardcheck init python` writes one to start from",
                file.display()
            ),
            (_, Some(file)) => python(&Kit::unpack(scratch)?, std::path::absolute(file)?),
            (Some(name), _) if name != "reference" => {
                Kit::unpack(scratch).map(|kit| python(&kit, kit.adapter(name)))?
            }
            _ if self.command.is_empty() => {
                return Ok(Box::new(in_process("reference", Reference)));
            }
            _ if self.worker => {
                let kit = Kit::unpack(scratch)?;
                self.command
                    .iter()
                    .map(|word| {
                        word.replace("{kit}", &kit.folder().to_string_lossy())
                            .into()
                    })
                    .collect()
            }
            _ => {
                for placeholder in ["{source}", "{output}"]
                    .into_iter()
                    .filter(|name| !self.command.iter().any(|word| word.contains(name)))
                {
                    warn!(
                        "the command has no {placeholder}; if it speaks the worker protocol, add --worker"
                    );
                }
                return Ok(Box::new(CommandDriver {
                    argv: self.command.clone(),
                    trace: self.trace,
                }));
            }
        };
        Ok(Box::new(WorkerDriver::start(
            argv,
            self.startup_timeout.unwrap_or(Duration::from_secs(120)),
            self.trace,
        )?))
    }

    /// A `run` command with this backend and these other words, fit to paste into a POSIX shell.
    pub(super) fn run_command(&self, selection: Vec<String>) -> String {
        let path = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| path.to_string_lossy().into_owned())
        };
        let time = |limit: Option<Duration>| limit.map(|limit| limit.as_secs_f64().to_string());
        let valued = [
            ("--backend", self.backend.clone()),
            ("--python", path(&self.python)),
            ("--interpreter", path(&self.interpreter)),
            ("--timeout", time(self.timeout)),
            ("--startup-timeout", time(self.startup_timeout)),
            ("--scratch", path(&self.scratch)),
        ];
        let program = std::env::args_os()
            .next()
            .map_or("reshardcheck".into(), |program| {
                program.to_string_lossy().into_owned()
            });
        let mut words = [vec![program, "run".to_owned()], selection].concat();
        words.extend(
            valued
                .into_iter()
                .chain(self.formats.flags())
                .filter_map(|(flag, value)| Some(flag_words(flag, value?)))
                .flatten(),
        );
        words.extend(self.worker.then(|| "--worker".to_owned()));
        words.extend((!self.command.is_empty()).then(|| "--".to_owned()));
        words
            .iter()
            .chain(&self.command)
            .map(|word| shell_word(word))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

pub(super) fn flag_words(flag: &str, value: String) -> Vec<String> {
    if value.starts_with('-') {
        vec![format!("{flag}={value}")]
    } else {
        vec![flag.to_owned(), value]
    }
}

pub(super) fn shell_word(word: &str) -> String {
    if word.contains(char::is_control) {
        // Spelled with escapes, so that the command stays one line and cannot steer the terminal.
        return format!("$'{}'", word.as_bytes().escape_ascii());
    }
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
