//! The reference backend, which joins the engine to the readers of real checkpoints.

use std::path::Path;

use reshardcheck_conformance::{Backend, Failure, Job, failure_of_reading};
use reshardcheck_engine::Source;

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
    written.map(drop).map_err(failure_of_reading)
}

#[cfg(feature = "cli")]
fn open(path: &Path) -> Result<Source<'static>, Failure> {
    use reshardcheck_inspect::weights::{Reading, Weights, WeightsError};

    match Weights::open(path, &Reading::default()) {
        Ok(weights) => Ok(weights.source),
        Err(WeightsError::Refused(mut faults)) => Err(failure_of_reading(faults.remove(0).into())),
        Err(failed) => Err(Failure::error(failed)),
    }
}

#[cfg(not(feature = "cli"))]
fn open(path: &Path) -> Result<Source<'static>, Failure> {
    use reshardcheck_case::JOB_FILE;
    use reshardcheck_core::Limits;

    let folder = reshardcheck_case::manifest_folder(path);
    let opened = match reshardcheck_case::has_entry(folder, JOB_FILE) {
        true => Source::open_job(folder, Limits::default()),
        false => Source::open_case(folder, Limits::default()),
    };
    opened.map_err(failure_of_reading)
}
