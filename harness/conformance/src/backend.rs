//! Defines the trait that a backend written in Rust implements.

use std::sync::Arc;

use reshardcheck_report::Identity;
use reshardcheck_runner::driver::{Answer, InProcess};

use crate::failure::Failure;
use crate::job::Job;

/// Code that reshards. It may be called for several jobs at once.
pub trait Backend: Send + Sync + 'static {
    /// Writes every file of the job's target into its output folder. A panic is a crash.
    fn reshard(&self, job: &Job) -> Result<(), Failure>;
}

pub(crate) fn in_process(name: &str, backend: Arc<dyn Backend>) -> InProcess {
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
