//! The flags that choose a backend, shared by `run` and `fuzz`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, Args};
use reshardcheck_conformance::run::{BackendChoice, BackendSetup};
use reshardcheck_python::adapters;

use crate::cli::flags::converter::ConverterFlags;

#[derive(Args)]
#[command(next_help_heading = "Backend", group = ArgGroup::new("choice").args(["backend", "python", "command"]))]
pub(crate) struct BackendFlags {
    /// Run the reference backend (the default), or a bundled adapter for a real library
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(names()))]
    backend: Option<String>,
    /// Run this Python file, which defines `reshard(job)`
    #[arg(long, value_name = "FILE")]
    python: Option<PathBuf>,
    /// Use this Python for --python and for adapters [default: python3]
    #[arg(long, value_name = "PATH", conflicts_with = "command")]
    interpreter: Option<PathBuf>,
    /// Start the command once, and send it jobs by the worker protocol. {kit} in it is replaced by the Python kit's
    /// folder
    #[arg(long, requires = "command")]
    worker: bool,
    /// Start the command's Python once, let it import, and fork it for each case. The verdicts stay the same
    #[arg(long, requires = "command", conflicts_with = "worker")]
    warm: bool,
    /// Give each case this many seconds [default: 60, and more for large cases]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Give a worker, or the imports of --warm, this many seconds to start [default: 120]
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    startup_timeout: Option<Duration>,
    /// Show what is sent to the backend and what comes back, on standard error
    #[arg(long)]
    trace: bool,
    /// Make jobs' folders in DIR [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// The command to run for each case, with no shell. {source}, {output} and {job} are replaced by folders, {tp},
    /// {pp} and {ep} by the target's sizes, and {source_tp} and the like by the source's
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    #[command(flatten)]
    converter: ConverterFlags,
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
    pub(crate) fn setup(&self) -> Result<BackendSetup> {
        Ok(BackendSetup {
            backend: self.choice(),
            converter: self.converter.options()?,
            interpreter: self.interpreter.clone(),
            timeout: self.timeout,
            startup_timeout: self.startup_timeout,
            trace: self.trace,
            scratch: self.scratch.clone(),
            keep: None,
        })
    }

    fn choice(&self) -> BackendChoice {
        match (&self.backend, &self.python) {
            (_, Some(file)) => BackendChoice::Python(file.clone()),
            (Some(name), _) if name != "reference" => BackendChoice::Adapter(name.clone()),
            _ if self.command.is_empty() => BackendChoice::Reference(Arc::new(crate::Reference)),
            _ if self.worker => BackendChoice::Worker(self.command.clone()),
            _ => {
                self.warn_of_missing_placeholders();
                if self.warm {
                    BackendChoice::WarmCommand(self.command.clone())
                } else {
                    BackendChoice::Command(self.command.clone())
                }
            }
        }
    }

    fn warn_of_missing_placeholders(&self) {
        let has = |placeholder: &str| self.command.iter().any(|word| word.contains(placeholder));
        for placeholder in ["{source}", "{output}"] {
            // Both folders are inside the job's.
            if !has(placeholder) && !has("{job}") {
                warn!(
                    "the command has no {placeholder}; if it speaks the worker protocol, add --worker"
                );
            }
        }
    }
}
