//! Calls a backend that is a Rust function.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;

use reshardcheck_report::Identity;

use super::interface::{Answer, Driver, Instance, JobCall};
use super::stopwatch::receive_within;
use crate::error::RunError;

/// The backend's thread gets as much stack as a main thread has.
const STACK_BYTES: usize = 8 << 20;

type ReshardFunction = dyn Fn(&Path, &Path) -> Answer + Send + Sync;

#[derive(Clone)]
pub struct InProcess {
    identity: Identity,
    reshard: Arc<ReshardFunction>,
}

impl InProcess {
    pub fn new(
        identity: Identity,
        reshard: impl Fn(&Path, &Path) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self {
            identity,
            reshard: Arc::new(reshard),
        }
    }
}

impl Driver for InProcess {
    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn start(&self) -> Result<Box<dyn Instance>, RunError> {
        Ok(Box::new(self.clone()))
    }
}

impl Instance for InProcess {
    fn call(&mut self, job: &JobCall) -> Result<Answer, RunError> {
        let reshard = Arc::clone(&self.reshard);
        let source = job.source.clone();
        let output = job.output.clone();
        let (sender, receiver) = mpsc::channel();
        let work = move || {
            let answer = catch_unwind(AssertUnwindSafe(|| reshard(&source, &output)));
            sender.send(answer.unwrap_or_else(crash_of)).ok();
        };
        // A thread cannot be killed. One that hangs is left behind, and ends with the process.
        let backend = thread::Builder::new()
            .name("backend".into())
            .stack_size(STACK_BYTES)
            .spawn(work)
            .map_err(RunError::Unreachable)?;
        let Some(answer) = receive_within(&receiver, job.timeout) else {
            return Ok(Answer::TimedOut);
        };
        // Once the thread has ended, the next one can take over the memory that the allocator keeps for it.
        backend.join().ok();
        Ok(answer)
    }
}

fn crash_of(panic: Box<dyn Any + Send>) -> Answer {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let literal = panic.downcast_ref::<&str>().copied();
    let text = formatted.or(literal).unwrap_or("with no message");
    Answer::Crashed(format!("it panicked: {text}"))
}
