//! Calls a Python command by forking an interpreter that has already done its imports.
//!
//! The interpreter runs the kit's `warm.py`, which says what the two sides send each other.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{ChildStdout, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use reshardcheck_report::Identity;
use serde::Deserialize;
use serde_json::{Value, json};

use super::command::{CommandDriver, conclude};
use super::connection::write_lines;
use super::group::{ProcessGroup, describe};
use super::output_tail::{last_lines, print_trace};
use super::placeholders::fill;
use super::python_command::PythonCommand;
use crate::driver::interface::{Answer, Driver, Instance, JobCall, Printed};
use crate::driver::stopwatch::receive_within;
use crate::error::RunError;
use crate::protocol::unicode;

/// The server has this long to end a job that has run out of time, or to exit after it has failed.
const STOP_WAIT: Duration = Duration::from_secs(30);
/// The server's `ready` is delivered as if it were about a job of this number. Real jobs count from 1.
const STARTUP: u64 = 0;

/// The channel of each job that is waiting for the server. It is `None` once the server has gone.
type Listeners = Mutex<Option<HashMap<u64, Sender<Event>>>>;

pub struct WarmDriver {
    server: Arc<Server>,
}

struct Server {
    /// The same command, as a cold run would start it. A report does not tell the two apart.
    cold: CommandDriver,
    arguments: Vec<String>,
    startup_timeout: Duration,
    requests: Sender<String>,
    listeners: Arc<Listeners>,
    last_job: AtomicU64,
    process: ProcessGroup,
}

struct WarmInstance {
    server: Arc<Server>,
    last_printed: Printed,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Ready,
    Started {
        job: u64,
        /// How long the imports took that this job did not have to do.
        import_seconds: f64,
    },
    Exited(JobExit),
}

#[derive(Deserialize)]
struct JobExit {
    job: u64,
    wait_status: i32,
    stdout: String,
    stderr: String,
}

impl WarmDriver {
    /// Starts the interpreter on the kit's `script`, and waits for its first imports. It keeps its files in `folder`.
    pub fn launch(
        cold: CommandDriver,
        command: PythonCommand,
        script: &Path,
        folder: &Path,
        startup_timeout: Duration,
    ) -> Result<Self, RunError> {
        let interpreter = command.interpreter.iter().chain(&command.interpreter_flags);
        let mut argv: Vec<OsString> = interpreter.map(OsString::from).collect();
        argv.extend([script.into(), folder.into()]);
        let flags = json!(command.interpreter_flags).to_string();
        argv.extend([flags, command.kind.to_string(), command.program].map(OsString::from));
        argv.extend(command.arguments.iter().map(OsString::from));

        let process = ProcessGroup::spawn(&argv, Stdio::piped(), cold.trace)?;
        let (stdin, stdout) = (process.take_stdin(), process.take_stdout());
        let (requests, unsent) = mpsc::channel();
        thread::spawn(move || write_lines(stdin, unsent));
        let server = Server {
            cold,
            arguments: command.arguments,
            startup_timeout,
            requests,
            listeners: Arc::new(Mutex::new(Some(HashMap::new()))),
            last_job: AtomicU64::new(STARTUP),
            process,
        };
        let events = server.listen_to(STARTUP);
        let listeners = Arc::clone(&server.listeners);
        thread::spawn(move || deliver_events(stdout, &listeners));
        match receive_within(&events, startup_timeout) {
            Some(Event::Ready) => Ok(Self {
                server: Arc::new(server),
            }),
            _ => Err(server.failure()),
        }
    }
}

impl Driver for WarmDriver {
    fn identity(&self) -> Identity {
        self.server.cold.identity()
    }

    fn start(&self) -> Result<Box<dyn Instance>, RunError> {
        Ok(Box::new(WarmInstance {
            server: Arc::clone(&self.server),
            last_printed: Printed::default(),
        }))
    }
}

impl Instance for WarmInstance {
    fn call(&mut self, job: &JobCall) -> Result<Answer, RunError> {
        let trace = self.server.cold.trace;
        let (status, exit) = self.server.run(job)?;
        if trace {
            for (name, text) in [("stdout", &exit.stdout), ("stderr", &exit.stderr)] {
                text.lines().for_each(|line| print_trace(name, line));
            }
        }
        let (stdout, stderr) = (
            exit.stdout.replace("\r\n", "\n"),
            exit.stderr.replace("\r\n", "\n"),
        );
        let answer;
        (answer, self.last_printed) = conclude(status, &stdout, &stderr, trace);
        Ok(answer)
    }

    fn printed(&mut self) -> Printed {
        self.last_printed.clone()
    }
}

impl Server {
    /// Runs a job in a new child of the server. The status is `None` if the job ran out of time.
    fn run(&self, job: &JobCall) -> Result<(Option<ExitStatus>, JobExit), RunError> {
        let mut arguments = Vec::new();
        for word in &self.arguments {
            arguments.push(unicode(Path::new(&fill(word, job)))?);
        }
        if self.cold.trace {
            print_trace("fork", &format!("{arguments:?}"));
        }
        let number = self.last_job.fetch_add(1, Ordering::Relaxed) + 1;
        let events = self.listen_to(number);
        self.send(json!({"start": {"job": number, "arguments": arguments}}));

        // Before it starts a job, the server may wait for another one to end and then import more.
        let started = receive_within(&events, job.timeout + self.startup_timeout);
        let Some(Event::Started { import_seconds, .. }) = started else {
            return Err(self.failure());
        };
        // In a cold run the imports would have used up this much of the time limit.
        let limit = job
            .timeout
            .saturating_sub(Duration::try_from_secs_f64(import_seconds).unwrap_or_default());
        if let Some(Event::Exited(exit)) = receive_within(&events, limit) {
            return Ok((Some(exit_status(exit.wait_status)), exit));
        }
        self.send(json!({"stop": number}));
        match receive_within(&events, STOP_WAIT) {
            Some(Event::Exited(exit)) => Ok((None, exit)),
            _ => Err(self.failure()),
        }
    }

    /// Returns the events about one job. If the server has gone, the channel is closed from the start.
    fn listen_to(&self, job: u64) -> Receiver<Event> {
        let (sender, events) = mpsc::channel();
        if let Some(listeners) = &mut *self.listeners.lock() {
            listeners.insert(job, sender);
        }
        events
    }

    fn send(&self, request: Value) {
        // If the server has died, waiting for its answer says how.
        self.requests.send(format!("{request}\n")).ok();
    }

    fn failure(&self) -> RunError {
        let has_gone = self.listeners.lock().is_none();
        let status = self
            .process
            .exit_status(if has_gone { STOP_WAIT } else { Duration::ZERO });
        let why = match status {
            Ok(Some(status)) => format!(
                "the interpreter that imports for it has ended: {}",
                describe(status)
            ),
            _ => format!(
                "its imports took more than {:?}; raise --startup-timeout",
                self.startup_timeout
            ),
        };
        let stderr = last_lines(&self.process.stderr.text(Duration::from_secs(1)));
        RunError::WarmServerFailed { why, stderr }
    }
}

fn deliver_events(stdout: ChildStdout, listeners: &Listeners) {
    for line in BufReader::new(stdout).split(b'\n').map_while(Result::ok) {
        // The interpreter may print something as it starts, before the server has taken over the stream.
        let Ok(event) = serde_json::from_slice::<Event>(&line) else {
            continue;
        };
        let mut listeners = listeners.lock();
        let Some(listeners) = listeners.as_mut() else {
            return;
        };
        let listener = match &event {
            Event::Ready => listeners.remove(&STARTUP),
            Event::Started { job, .. } => listeners.get(job).cloned(),
            Event::Exited(exit) => listeners.remove(&exit.job),
        };
        if let Some(listener) = listener {
            listener.send(event).ok();
        }
    }
    *listeners.lock() = None;
}

#[cfg(unix)]
fn exit_status(wait_status: i32) -> ExitStatus {
    std::os::unix::process::ExitStatusExt::from_raw(wait_status)
}

#[cfg(not(unix))]
fn exit_status(_wait_status: i32) -> ExitStatus {
    unreachable!("a command is warmed only where processes can fork")
}
