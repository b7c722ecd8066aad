//! Calls a backend that is a long-lived process, and exchanges one JSON object a line with it.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reshardcheck_report::Identity;

use super::connection::{Received, WorkerConnection};
use super::output_tail::{OutputTail, last_lines};
use crate::driver::interface::{Answer, Driver, Instance, JobCall, Printed};
use crate::error::RunError;
use crate::protocol::{Hello, JobRequest, Reply, ReplyStatus};

/// The runner waits this long for the standard error of a worker that is still alive, and `OUTPUT_WAIT` for one that
/// has ended.
const BRIEF_OUTPUT_WAIT: Duration = Duration::from_millis(10);
const OUTPUT_WAIT: Duration = Duration::from_secs(1);

pub struct WorkerDriver {
    launch: WorkerCommand,
    hello: Hello,
    /// The process that sent the hello. It is kept here until the first instance takes it.
    first: Mutex<Option<Worker>>,
}

#[derive(Clone)]
struct WorkerCommand {
    argv: Vec<OsString>,
    startup_timeout: Duration,
    trace: bool,
}

struct Worker {
    launch: WorkerCommand,
    /// This is `None` once the process has died, hung or broken the protocol. The next job then starts another process.
    connection: Option<WorkerConnection>,
    stderr: Arc<OutputTail>,
    /// The number of requests that the current process has had, which is also the id of the last request.
    requests_sent: u64,
    /// Whether the worker's last reply was `error`. Such a worker is kept, since a restart can take many seconds.
    has_erred: bool,
}

impl WorkerDriver {
    /// Starts the first worker, so that one that will not start is found before any case is run.
    pub fn launch(
        argv: Vec<OsString>,
        startup_timeout: Duration,
        trace: bool,
    ) -> Result<Self, RunError> {
        let launch = WorkerCommand {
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

impl WorkerCommand {
    fn start(&self) -> Result<(Worker, Hello), RunError> {
        let connection = WorkerConnection::open(&self.argv, self.trace)?;
        let stderr = Arc::clone(&connection.process.stderr);
        let why = match connection.listen(self.startup_timeout, Hello::parse)? {
            Received::Line(hello) => {
                let worker = Worker {
                    launch: self.clone(),
                    connection: Some(connection),
                    stderr,
                    requests_sent: 0,
                    has_erred: false,
                };
                return Ok((worker, hello));
            }
            Received::Failure(how) => how,
            Received::TimedOut => format!(
                "it sent no hello in {:?}; flush after each line, or raise --startup-timeout",
                self.startup_timeout
            ),
        };
        drop(connection);
        let stderr = last_lines(&stderr.text(OUTPUT_WAIT));
        Err(RunError::NoHello { why, stderr })
    }
}

impl Instance for Worker {
    fn call(&mut self, job: &JobCall) -> Result<Answer, RunError> {
        let Some(connection) = self.connection.take() else {
            *self = self.launch.start()?.0;
            return self.call(job);
        };
        self.requests_sent += 1;
        self.stderr.clear();
        connection.send(&JobRequest::of(self.requests_sent, job)?);
        Ok(match connection.listen(job.timeout, Reply::parse)? {
            Received::Line(reply) if reply.id == self.requests_sent => {
                self.connection = Some(connection);
                self.has_erred = matches!(reply.status, ReplyStatus::Error);
                reply.into()
            }
            Received::Line(_) => {
                let how = "it broke the protocol: its reply has another id than the request";
                Answer::Crashed(how.to_owned())
            }
            // It may have given up after the error that it last replied, and never have seen this job.
            Received::Failure(_) if self.has_erred && !job.has_output() => {
                drop(connection);
                self.call(job)?
            }
            Received::Failure(how) => Answer::Crashed(how),
            Received::TimedOut => Answer::TimedOut,
        })
    }

    fn printed(&mut self) -> Printed {
        let wait = match self.connection {
            Some(_) => BRIEF_OUTPUT_WAIT,
            None => OUTPUT_WAIT,
        };
        Printed {
            stdout: String::new(),
            stderr: last_lines(&self.stderr.text(wait)),
        }
    }

    fn remembers_jobs(&self) -> bool {
        self.requests_sent > 1
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close();
        }
    }
}
