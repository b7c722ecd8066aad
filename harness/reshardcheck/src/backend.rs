//! A backend written in Rust, and the reference one.

use std::path::Path;

use reshardcheck_engine::Source;
use reshardcheck_runner::driver::{Answer, InProcess};
use reshardcheck_runner::report::Identity;

use crate::failure::Failure;
use crate::job::Job;

/// Code that reshards. It may be called for several jobs at once.
pub trait Backend: Send + Sync + 'static {
    /// Writes every file of the job's target into its output folder. A panic is a crash.
    fn reshard(&self, job: &Job) -> Result<(), Failure>;
}

/// The reference backend: [`reshard`] as a [`Backend`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Backend for Reference {
    fn reshard(&self, job: &Job) -> Result<(), Failure> {
        reshard(job.source(), job.output())
    }
}

/// Checks a job, a case or a real checkpoint, and writes its target into the folder `output`.
/// Without a target, that is `model.safetensors` with every tensor whole.
///
/// Real checkpoints need the `cli` feature, which is on by default.
pub fn reshard(source: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<(), Failure> {
    let written = open(source.as_ref())?.reshard(output.as_ref(), true, &|_| ());
    written.map(drop).map_err(Failure::of_reading)
}

#[cfg(feature = "cli")]
fn open(path: &Path) -> Result<Source<'static>, Failure> {
    use crate::weights::{Reading, Weights, WeightsError};

    match Weights::open(path, &Reading::default()) {
        Ok(weights) => Ok(weights.source),
        Err(WeightsError::Refused(mut faults)) => Err(Failure::of_reading(faults.remove(0).into())),
        Err(failed) => Err(Failure::error(failed)),
    }
}

#[cfg(not(feature = "cli"))]
fn open(path: &Path) -> Result<Source<'static>, Failure> {
    use reshardcheck_format::{JOB_FILE, Limits};

    let folder = crate::input::manifest_folder(path);
    let opened = match crate::input::has(folder, JOB_FILE) {
        true => Source::open_job(folder, Limits::default()),
        false => Source::open_case(folder, Limits::default()),
    };
    opened.map_err(Failure::of_reading)
}

pub(crate) fn in_process(name: &str, backend: impl Backend) -> InProcess {
    let identity = Identity {
        name: name.to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
    };
    InProcess::new(identity, move |source, output| {
        backend
            .reshard(&Job::new(source, output))
            .map_or_else(|failure| failure.0, |()| Answer::Done)
    })
}
