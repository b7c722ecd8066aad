//! A backend written in Rust, and the reference one.

use std::path::Path;

use reshardcheck_format::Limits;
use reshardcheck_runner::driver::{Answer, InProcess};
use reshardcheck_runner::report::Identity;

use crate::failure::Failure;
use crate::input::Input;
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
pub fn reshard(source: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<(), Failure> {
    let done = Input::open(source.as_ref(), Limits::default())
        .and_then(|input| input.source.reshard(output.as_ref(), true, &|_| ()));
    done.map(drop).map_err(Failure::of_reading)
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
