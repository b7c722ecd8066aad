//! A backend that is a long-lived process, and speaks one JSON object a line.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reshardcheck_report::Identity;

use super::conversation::{Conversation, Heard};
use super::tail::{Tail, last_lines};
use crate::driver::interface::{Answer, Assignment, Driver, Instance};
use crate::error::RunError;
use crate::protocol::{Hello, JobRequest, Reply, ReplyStatus};

/// For lines on standard error to arrive, from a worker that lives on and from one that has been ended.
const BRIEF_PATIENCE: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(1);

pub struct WorkerDriver {
    launch: Launch,
    hello: Hello,
    /// The process that said that hello, until an instance takes it.
    first: Mutex<Option<Worker>>,
}

#[derive(Clone)]
struct Launch {
    argv: Vec<OsString>,
    startup_timeout: Duration,
    trace: bool,
}

struct Worker {
    launch: Launch,
    /// `None` once the process has died, hung or broken the protocol. The next job starts another.
    conversation: Option<Conversation>,
    stderr: Arc<Tail>,
    /// How many the latest process has had, which is also the id of the last request.
    requests_sent: u64,
    /// Whether its last reply was `error`. It is kept, since a restart can take many seconds.
    has_erred: bool,
}

impl WorkerDriver {
    /// Starts the first worker, so that one that will not start is found before any case is run.
    pub fn launch(
        argv: Vec<OsString>,
        startup_timeout: Duration,
        trace: bool,
    ) -> Result<Self, RunError> {
        let launch = Launch {
            argv,
            startup_timeout,
            trace,
        };
        let (worker, hello) = launch.start()?;
        Ok(Self {
            launch,
            hello,
            first: Mutex::new(Some(worker)),
        })
    }
}

impl Driver for WorkerDriver {
    fn identity(&self) -> Identity {
        Identity {
            name: self.hello.name.clone(),
            version: self.hello.version.clone(),
        }
    }

    fn description(&self) -> Option<String> {
        self.hello.description.clone()
    }

    fn start(&self) -> Result<Box<dyn Instance>, RunError> {
        let first = self.first.lock().take();
        Ok(Box::new(match first {
            Some(worker) => worker,
            None => self.launch.start()?.0,
        }))
    }
}

impl Launch {
    fn start(&self) -> Result<(Worker, Hello), RunError> {
        let conversation = Conversation::open(&self.argv, self.trace)?;
        let stderr = Arc::clone(&conversation.process.stderr);
        let why = match conversation.listen(self.startup_timeout, Hello::parse)? {
            Heard::Line(hello) => {
                let worker = Worker {
                    launch: self.clone(),
                    conversation: Some(conversation),
                    stderr,
                    requests_sent: 0,
                    has_erred: false,
                };
                return Ok((worker, hello));
            }
            Heard::Breakdown(how) => how,
            Heard::Silence => format!(
                "it sent no hello in {:?}; flush after each line, or raise --startup-timeout",
                self.startup_timeout
            ),
        };
        drop(conversation);
        let stderr = last_lines(&stderr.text(PATIENCE));
        Err(RunError::NoHello { why, stderr })
    }
}

impl Instance for Worker {
    fn call(&mut self, job: &Assignment) -> Result<Answer, RunError> {
        let Some(conversation) = self.conversation.take() else {
            *self = self.launch.start()?.0;
            return self.call(job);
        };
        self.requests_sent += 1;
        self.stderr.clear();
        conversation.send(&JobRequest::of(self.requests_sent, job)?);
        Ok(match conversation.listen(job.timeout, Reply::parse)? {
            Heard::Line(reply) if reply.id == self.requests_sent => {
                self.conversation = Some(conversation);
                self.has_erred = matches!(reply.status, ReplyStatus::Error);
                reply.into()
            }
            Heard::Line(_) => {
                let how = "it broke the protocol: its reply has another id than the request";
                Answer::Crashed(how.to_owned())
            }
            // It may have given up after the error that it last replied, and never have seen this job.
            Heard::Breakdown(_) if self.has_erred && !job.has_output() => {
                drop(conversation);
                self.call(job)?
            }
            Heard::Breakdown(how) => Answer::Crashed(how),
            Heard::Silence => Answer::TimedOut,
        })
    }

    fn stderr(&mut self) -> String {
        let patience = match self.conversation {
            Some(_) => BRIEF_PATIENCE,
            None => PATIENCE,
        };
        last_lines(&self.stderr.text(patience))
    }

    fn remembers_jobs(&self) -> bool {
        self.requests_sent > 1
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(conversation) = self.conversation.take() {
            conversation.close();
        }
    }
}
