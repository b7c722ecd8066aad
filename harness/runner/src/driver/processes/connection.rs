//! Exchanges lines with one worker process.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::Duration;

use reshardcheck_support::text::quoted;

use super::group::{ProcessGroup, describe};
use super::output_tail::print_trace;
use crate::driver::stopwatch::{Stopwatch, TICK};
use crate::error::RunError;
use crate::protocol::{BadLine, JobRequest};

const LINE_BYTES: u64 = 16 << 20;
/// A worker has this long to exit once its input or its output has ended.
const EXIT_WAIT: Duration = Duration::from_secs(5);

pub(super) struct WorkerConnection {
    requests: Sender<String>,
    lines: Receiver<Vec<u8>>,
    pub(super) process: ProcessGroup,
    trace: bool,
}

/// The result of waiting for a line from a worker.
pub(super) enum Received<T> {
    Line(T),
    TimedOut,
    /// The worker died or broke the protocol, in the way that the text says.
    Failure(String),
}

impl WorkerConnection {
    pub(super) fn open(argv: &[OsString], trace: bool) -> Result<Self, RunError> {
        let process = ProcessGroup::spawn(argv, Stdio::piped(), trace)?;
        let (stdin, stdout) = (process.take_stdin(), process.take_stdout());
        // Both pipes have a thread, so that a worker that stops reading or writing blocks nothing else.
        let (requests, unsent) = mpsc::channel();
        thread::spawn(move || write_lines(stdin, unsent));
        let (sender, lines) = mpsc::sync_channel(1);
        thread::spawn(move || read_lines(stdout, sender));
        Ok(Self {
            requests,
            lines,
            process,
            trace,
        })
    }

    pub(super) fn send(&self, request: &JobRequest) {
        let line = serde_json::json!(request).to_string();
        if self.trace {
            print_trace("runner", &line);
        }
        // If the worker has died, listening says how.
        self.requests.send(line + "\n").ok();
    }

    pub(super) fn listen<T>(
        &self,
        limit: Duration,
        parse: fn(&[u8]) -> Result<T, BadLine>,
    ) -> Result<Received<T>, RunError> {
        let mut stopwatch = Stopwatch::start();
        let mut has_exited = false;
        loop {
            match self.lines.recv_timeout(TICK.min(limit)) {
                Ok(line) => return Ok(self.understand(&line, parse)),
                // A child of its may hold the pipe open, so an exit is looked for too, and given one more tick.
                Err(RecvTimeoutError::Timeout) if !has_exited => {
                    has_exited = self.process.exit_status(Duration::ZERO)?.is_some();
                    if !has_exited && stopwatch.elapsed() >= limit {
                        return Ok(Received::TimedOut);
                    }
                }
                Err(_) => break,
            }
        }
        Ok(Received::Failure(
            match self.process.exit_status(EXIT_WAIT)? {
                Some(status) => describe(status),
                None => "it closed its standard output".to_owned(),
            },
        ))
    }

    fn understand<T>(&self, line: &[u8], parse: fn(&[u8]) -> Result<T, BadLine>) -> Received<T> {
        let text = String::from_utf8_lossy(&line[..line.len().min(4000)]);
        if self.trace {
            print_trace("worker", &text);
        }
        match parse(line) {
            Ok(parsed) => Received::Line(parsed),
            Err(why) => Received::Failure(format!(
                "it broke the protocol with the line {} ({why}); other output belongs on standard error",
                quoted(text.trim_end())
            )),
        }
    }

    /// Ends the worker's input, and lets it exit by itself.
    pub(super) fn close(self) {
        drop(self.requests);
        self.process.exit_status(EXIT_WAIT).ok();
    }
}

pub(super) fn write_lines(mut stdin: ChildStdin, lines: Receiver<String>) {
    for line in lines {
        if stdin.write_all(line.as_bytes()).is_err() {
            return;
        }
    }
}

fn read_lines(stdout: ChildStdout, lines: SyncSender<Vec<u8>>) {
    let mut stdout = BufReader::new(stdout);
    loop {
        let mut line = Vec::new();
        let read = (&mut stdout).take(LINE_BYTES).read_until(b'\n', &mut line);
        if !matches!(read, Ok(1..)) || lines.send(line).is_err() {
            return;
        }
    }
}
