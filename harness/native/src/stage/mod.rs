//! Writes a job's source as a real format, damage included, so that a converter can be tested as it is.

mod chunks;
mod dcp;
mod faults;
mod hint;
mod safetensors;
mod source;
mod zero;

use std::path::Path;
use std::{fs, io};

use reshardcheck_format::Error;

use self::source::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceFormat {
    Dcp,
    DcpSafetensors,
    Zero,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Staged {
    Written,
    /// Why the format cannot hold the case or its damage. Nothing was written.
    Unsupported(String),
}

/// A checkpoint in memory.
struct Rendered {
    files: Vec<(String, Vec<u8>)>,
    /// Whether a converter that does everything right would have to refuse it.
    shows_damage: bool,
}

/// Why staging stopped.
enum Stop {
    Unsupported(String),
    Failed(Error),
}

fn unsupported(why: impl Into<String>) -> Stop {
    Stop::Unsupported(why.into())
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => {
                unsupported(format!("no real format can hold this fault: {refusal}"))
            }
            failed => Self::Failed(failed),
        }
    }
}

impl From<io::Error> for Stop {
    fn from(cause: io::Error) -> Self {
        Self::Failed(Error::Failed(format!("cannot write a zip: {cause}")))
    }
}

/// Writes the job in `job_folder` (`job.json` and shard files, perhaps damaged) into the empty folder `into`.
pub fn stage(format: SourceFormat, job_folder: &Path, into: &Path) -> Result<Staged, Error> {
    let rendered = match render(format, job_folder) {
        Ok(rendered) => rendered,
        Err(Stop::Unsupported(why)) => return Ok(Staged::Unsupported(why)),
        Err(Stop::Failed(error)) => return Err(error),
    };
    for (name, bytes) in rendered.files {
        let path = into.join(name);
        let folder = path.parent().unwrap_or(into);
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(&path, bytes))
            .map_err(Error::io("write", &path))?;
    }
    Ok(Staged::Written)
}

fn render(format: SourceFormat, job_folder: &Path) -> Result<Rendered, Stop> {
    let source = Source::load(job_folder)?;
    let fault = faults::first_fault(&source)?;
    let rendered = match format {
        SourceFormat::Dcp => dcp::render(&source),
        SourceFormat::DcpSafetensors => safetensors::render(&source),
        SourceFormat::Zero => zero::render(&source),
    }?;
    match (fault, rendered.shows_damage) {
        (Some(fault), false) => Err(unsupported(format!(
            "the damage ({fault}) leaves no trace in this format"
        ))),
        (None, true) => Err(unsupported("this format cannot hold the layout")),
        _ => Ok(rendered),
    }
}
