//! Calls a backend that is a function in pytest's process.

use reshardcheck_report::Identity;
use reshardcheck_runner::RunError;
use reshardcheck_runner::driver::{Answer, Driver, Instance, JobCall};
use reshardcheck_runner::protocol::JobRequest;

use super::channel::{FromPlugin, PluginChannel, ToPlugin, out_of_turn};

/// Sends each job to the plugin. It has no time limit, because the user may be sitting at a breakpoint.
#[derive(Clone, Copy)]
pub(super) struct PytestDriver(pub(super) PluginChannel);

impl Driver for PytestDriver {
    fn identity(&self) -> Identity {
        Identity {
            name: "pytest".to_owned(),
            version: "unknown".to_owned(),
        }
    }

    fn start(&self) -> Result<Box<dyn Instance>, RunError> {
        Ok(Box::new(*self))
    }
}

impl Instance for PytestDriver {
    fn call(&mut self, job: &JobCall) -> Result<Answer, RunError> {
        let message = ToPlugin::Job {
            case: job.case,
            request: &JobRequest::of(0, job)?,
        };
        self.0.send(&message).map_err(RunError::Unreachable)?;
        match self.0.receive().map_err(RunError::Unreachable)? {
            FromPlugin::Reply(reply) => Ok(reply.into()),
            _ => Err(RunError::Unreachable(out_of_turn())),
        }
    }
}
