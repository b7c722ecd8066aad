//! A backend that is a Rust function.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use reshardcheck_format::Error;

use super::{Answer, Call, Driver};
use crate::report::Identity;

type Reshard = dyn Fn(&Path, &Path) -> Answer + Send + Sync;

pub struct InProcess {
    identity: Identity,
    reshard: Arc<Reshard>,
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

    fn call(&self, source: &Path, output: &Path, timeout: Duration) -> Result<Call, Error> {
        let (reshard, source, output) = (
            Arc::clone(&self.reshard),
            source.to_owned(),
            output.to_owned(),
        );
        let (sender, receiver) = mpsc::channel();
        // A thread cannot be killed. One that hangs is left behind, and ends with the process.
        let job = move || {
            let answer = catch_unwind(AssertUnwindSafe(|| reshard(&source, &output)))
                .unwrap_or_else(|panic| {
                    let text = panic
                        .downcast_ref::<String>()
                        .map(String::as_str)
                        .or(panic.downcast_ref::<&str>().copied());
                    Answer::Crashed(format!(
                        "it panicked: {}",
                        text.unwrap_or("with no message")
                    ))
                });
            sender.send(answer).ok();
        };
        let spawned = thread::Builder::new()
            .name("backend".into())
            .stack_size(8 << 20)
            .spawn(job);
        spawned.map_err(|cause| Error::Failed(format!("cannot start a thread: {cause}")))?;
        Ok(Call {
            answer: receiver.recv_timeout(timeout).unwrap_or(Answer::TimedOut),
            stderr: Box::new(String::new),
        })
    }
}
