//! A backend that is a long-lived process, and speaks one JSON object a line.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use reshardcheck_format::Error;
use reshardcheck_support::text::quoted;

use super::process::{Process, describe, locked, show};
use super::{Answer, Call, Driver};
use crate::protocol::{Hello, Reply, Request, Status};
use crate::report::Identity;

const LINE_BYTES: u64 = 16 << 20;
const POLL: Duration = Duration::from_millis(100);
/// How long a worker has to exit after the end of its input.
const FAREWELL: Duration = Duration::from_secs(5);

pub struct WorkerDriver {
    argv: Vec<OsString>,
    startup_timeout: Duration,
    trace: bool,
    identity: Identity,
    /// There are as many workers as jobs have been in flight at once.
    idle: Arc<Mutex<Vec<Worker>>>,
}

struct Worker {
    requests: Sender<String>,
    lines: Receiver<Vec<u8>>,
    process: Process,
    last_id: u64,
    /// Whether its last reply was `error`. It is kept, since a restart can take many seconds.
    has_erred: bool,
}

impl WorkerDriver {
    /// Starts the first worker, so that one that will not start is found before any case is run.
    pub fn start(
        argv: Vec<OsString>,
        startup_timeout: Duration,
        trace: bool,
    ) -> Result<Self, Error> {
        let (worker, hello) = Worker::start(&argv, startup_timeout, trace)?;
        let identity = Identity {
            name: hello.name,
            version: hello.version,
        };
        Ok(Self {
            argv,
            startup_timeout,
            trace,
            identity,
            idle: Arc::new(Mutex::new(vec![worker])),
        })
    }
}

impl Driver for WorkerDriver {
    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn call(&self, source: &Path, output: &Path, timeout: Duration) -> Result<Call, Error> {
        let idle = locked(&self.idle).pop();
        let mut worker = match idle {
            Some(worker) => worker,
            None => Worker::start(&self.argv, self.startup_timeout, self.trace)?.0,
        };
        let text = |path: &Path| {
            let not_unicode = || {
                Error::Failed(format!(
                    "{} is not Unicode; choose another folder with --scratch",
                    path.display()
                ))
            };
            path.to_str().map(str::to_owned).ok_or_else(not_unicode)
        };
        worker.last_id += 1;
        let request = Request {
            id: worker.last_id,
            source: text(source)?,
            output: text(output)?,
        };
        worker.process.forget_stderr();
        let (asked, stderr) = (
            worker.ask(&request, timeout, self.trace),
            worker.process.stderr(),
        );
        let answer = match asked {
            Ok(answer) => answer,
            // It may have given up after the error that it last replied, and never have seen this job.
            Err(Answer::Crashed(_)) if worker.has_erred && is_empty(output) => {
                drop(worker);
                return self.call(source, output, timeout);
            }
            Err(broken) => {
                return Ok(Call {
                    answer: broken,
                    stderr,
                });
            }
        };
        worker.has_erred = matches!(answer, Answer::Crashed(_));
        // The worker stays with the call until that is dropped, so its stderr is still about this job.
        let lease = Lease {
            worker: Some(worker),
            idle: Arc::clone(&self.idle),
        };
        Ok(Call {
            answer,
            stderr: Box::new(move || (stderr(), lease).0),
        })
    }
}

fn is_empty(folder: &Path) -> bool {
    folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_none())
}

/// Returns a worker to the pool when dropped.
struct Lease {
    worker: Option<Worker>,
    idle: Arc<Mutex<Vec<Worker>>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        locked(&self.idle).extend(self.worker.take());
    }
}

impl Drop for WorkerDriver {
    fn drop(&mut self) {
        let deadline = Instant::now() + FAREWELL;
        let workers = std::mem::take(&mut *locked(&self.idle));
        // Dropping the senders closes every worker's input before any is waited for.
        for process in workers
            .into_iter()
            .map(|worker| worker.process)
            .collect::<Vec<_>>()
        {
            process.exit_status(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

impl Worker {
    fn start(argv: &[OsString], timeout: Duration, trace: bool) -> Result<(Self, Hello), Error> {
        let (process, pipes) = Process::spawn(argv, true, trace)?;
        let (mut stdin, stdout) =
            pipes.ok_or_else(|| Error::Failed("cannot open pipes to the worker".into()))?;
        // Both pipes have a thread, so that a worker that stops reading or writing blocks nothing else.
        let (requests, unsent) = mpsc::channel::<String>();
        thread::spawn(move || {
            unsent
                .iter()
                .try_for_each(|line| stdin.write_all(line.as_bytes()))
        });
        let (sender, lines) = mpsc::sync_channel(1);
        thread::spawn(move || {
            let mut stdout = BufReader::new(stdout);
            loop {
                let mut line = Vec::new();
                if !matches!(
                    (&mut stdout).take(LINE_BYTES).read_until(b'\n', &mut line),
                    Ok(1..)
                ) || sender.send(line).is_err()
                {
                    break;
                }
            }
        });
        let worker = Self {
            requests,
            lines,
            process,
            last_id: 0,
            has_erred: false,
        };
        let why = match worker.read(timeout, trace, Hello::parse) {
            Ok(hello) => return Ok((worker, hello)),
            Err(Answer::Crashed(why)) => why,
            Err(_) => {
                format!(
                    "it sent no hello in {timeout:?}; flush after each line, or raise --startup-timeout"
                )
            }
        };
        let said = worker.process.stderr()();
        Err(Error::Failed(
            format!("the backend will not start: {why}\n{said}")
                .trim_end()
                .to_owned(),
        ))
    }

    /// `Err` if the worker has died, hung or broken the protocol.
    fn ask(&self, request: &Request, timeout: Duration, trace: bool) -> Result<Answer, Answer> {
        let line = serde_json::json!(request).to_string();
        if trace {
            show("runner", &line);
        }
        // If the worker has died, reading says how.
        self.requests.send(line + "\n").ok();
        let Reply {
            id,
            status,
            message,
            code,
            detail,
        } = self.read(timeout, trace, Reply::parse)?;
        if id != request.id {
            return Err(Answer::Crashed(
                "it broke the protocol: its reply has another id than the request".into(),
            ));
        }
        let parts: Vec<String> = [detail, message]
            .into_iter()
            .flatten()
            .filter(|part| !part.is_empty())
            .collect();
        let message = if parts.is_empty() {
            "it gave no reason".to_owned()
        } else {
            parts.join(": ")
        };
        Ok(match status {
            Status::Done => Answer::Done,
            Status::Rejected => Answer::Rejected { message, code },
            Status::Unsupported => Answer::Unsupported(message),
            Status::Error => Answer::Crashed(format!("it replied error: {message}")),
        })
    }

    fn read<T>(
        &self,
        timeout: Duration,
        trace: bool,
        parse: fn(&[u8]) -> Result<T, String>,
    ) -> Result<T, Answer> {
        let (started, mut has_exited) = (Instant::now(), false);
        let line = loop {
            match self
                .lines
                .recv_timeout(timeout.saturating_sub(started.elapsed()).min(POLL))
            {
                Ok(line) => break line,
                // A child of its may hold the pipe open, so an exit is looked for too, and given one more poll.
                Err(RecvTimeoutError::Timeout) if !has_exited => {
                    has_exited = self.process.exit_status(Duration::ZERO).is_some();
                    if !has_exited && started.elapsed() >= timeout {
                        return Err(Answer::TimedOut);
                    }
                }
                Err(_) => {
                    let status = self.process.exit_status(Duration::from_secs(2));
                    return Err(Answer::Crashed(
                        status.map_or("it closed its standard output".to_owned(), describe),
                    ));
                }
            }
        };
        let text = String::from_utf8_lossy(&line[..line.len().min(4000)]);
        if trace {
            show("worker", &text);
        }
        parse(&line).map_err(|why| {
            let line = quoted(text.trim_end());
            Answer::Crashed(format!(
                "it broke the protocol with the line {line} ({why}); other output belongs on standard error"
            ))
        })
    }
}
