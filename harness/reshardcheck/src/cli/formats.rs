//! Testing a converter as it is: cases staged as real formats, and outputs read from them.

use std::path::Path;

use clap::{Args, ValueEnum};
use reshardcheck_engine::Source;
use reshardcheck_format::{Checkpoint, Error, Limits, Suite};
use reshardcheck_native::{self as native, Staged};
use reshardcheck_runner::{Options, TestCase};
use walkdir::WalkDir;

#[derive(Args)]
pub(super) struct FormatFlags {
    /// Stage each case as a real format in place of a job. Implies --output-format auto
    #[arg(long, value_name = "FORMAT")]
    source_format: Option<SourceFormat>,
    /// How to read what the backend wrote [default: target]
    #[arg(long, value_name = "FORMAT")]
    output_format: Option<OutputFormat>,
}

#[derive(Clone, Copy, ValueEnum)]
enum SourceFormat {
    Dcp,
    DcpSafetensors,
    Zero,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OutputFormat {
    /// Exactly the files and keys of the case's target
    Target,
    /// A checkpoint in any format that `digest` reads, judged as whole tensors
    Auto,
}

impl FormatFlags {
    pub(super) fn options(&self) -> Options {
        let mut options = Options::default();
        let is_judged_by_target = self
            .output_format
            .map_or(self.source_format.is_none(), |format| {
                format == OutputFormat::Target
            });
        if let Some(format) = self.source_format {
            let format = match format {
                SourceFormat::Dcp => native::SourceFormat::Dcp,
                SourceFormat::DcpSafetensors => native::SourceFormat::DcpSafetensors,
                SourceFormat::Zero => native::SourceFormat::Zero,
            };
            options.restage = Some(Box::new(move |case, job, into| {
                restage(format, case, job, into, is_judged_by_target)
            }));
        }
        if !is_judged_by_target {
            options.read_output = Some(Box::new(read_output));
        }
        options
    }

    pub(super) fn flags(&self) -> [(&'static str, Option<String>); 2] {
        fn name(value: Option<impl ValueEnum>) -> Option<String> {
            Some(value?.to_possible_value()?.get_name().to_owned())
        }
        [
            ("--source-format", name(self.source_format)),
            ("--output-format", name(self.output_format)),
        ]
    }
}

fn open(path: &Path) -> Result<Source, Error> {
    Source::of_checkpoint(
        path,
        native::open(path, Limits::default())?.checkpoint,
        Limits::default(),
    )
}

fn is_complete(path: &Path) -> bool {
    open(path)
        .and_then(|source| source.validate(&|_| ()))
        .is_ok()
}

fn restage(
    format: native::SourceFormat,
    case: &TestCase,
    job: &Path,
    into: &Path,
    is_judged_by_target: bool,
) -> Result<Result<(), String>, Error> {
    if case.suite == Suite::Manifest {
        return Ok(Err(
            "its damage is in a manifest that this format does not have".to_owned(),
        ));
    }
    if is_judged_by_target && case.case.target.is_some() {
        return Ok(Err(
            "this format cannot tell the backend of a target".to_owned()
        ));
    }
    Ok(match native::stage(format, job, into)? {
        Staged::Unsupported(reason) => Err(reason),
        // A converter cannot be blamed for accepting what nobody could tell from a sound checkpoint.
        Staged::Written if case.case.expect.is_some() && is_complete(into) => {
            Err("its damage leaves no trace in this format".to_owned())
        }
        Staged::Written => Ok(()),
    })
}

fn read_output(output: &Path, expected_bytes: u64) -> Result<Checkpoint, String> {
    // Readers follow links, as the hub cache needs, but a link to the source is no output.
    let entries = WalkDir::new(output)
        .follow_root_links(false)
        .into_iter()
        .flatten();
    let leaves = |link: &Path| {
        link.canonicalize()
            .is_ok_and(|real| !real.starts_with(output))
    };
    if let Some(link) = entries
        .filter(|entry| entry.path_is_symlink())
        .find(|entry| leaves(entry.path()))
    {
        return Err(format!(
            "{} is a link to somewhere else",
            link.path().display()
        ));
    }
    let source = open(output).map_err(|error| error.to_string())?;
    // A sparse file can declare more than could be read in any useful time.
    if source.bytes() > expected_bytes.saturating_mul(8).max(64 << 20) {
        return Err(format!(
            "its tensors have {} bytes, and those of the case {expected_bytes}",
            source.bytes()
        ));
    }
    source
        .validate(&|_| ())
        .map(|_| source.checkpoint().clone())
        .map_err(|error| error.to_string())
}
