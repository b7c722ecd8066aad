//! Runs `describe.py`, and holds each of its answers to the time limit.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use process_wrap::std::{ChildWrapper, CommandWrap};
use reshardcheck_python::Kit;
use reshardcheck_support::{Scratch, SystemError};

use super::error::PythonFault;
use super::request::Reply;

const LONGEST_REPLY: u64 = 256 << 20;
/// The time that a process gets to exit after it has closed its output.
const EXIT_GRACE: Duration = Duration::from_millis(200);

/// A running `describe.py`. Dropping it ends the process and any that it started.
pub(super) struct DescriberProcess {
    child: Box<dyn ChildWrapper>,
    requests: Sender<String>,
    replies: Receiver<String>,
    time_limit: Duration,
    stderr_file: PathBuf,
    /// The folder that holds the script and `stderr_file`.
    _scratch: Scratch,
}

impl DescriberProcess {
    pub(super) fn start(program: &Path, time_limit: Duration) -> Result<Self, PythonFault> {
        let scratch = Scratch::private(None)?;
        let kit = Kit::unpack(scratch.path())?;
        let stderr_file = scratch.path().join("stderr");
        let stderr = File::create(&stderr_file).map_err(SystemError::io("write", &stderr_file))?;
        let mut command = Command::new(program);
        command
            .arg(kit.describer())
            .arg(time_limit.as_secs().to_string())
            .env("HF_HUB_OFFLINE", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr);
        let mut command = CommandWrap::from(command);
        #[cfg(unix)]
        command.wrap(process_wrap::std::ProcessGroup::leader());
        #[cfg(windows)]
        command.wrap(process_wrap::std::JobObject);
        let mut child = command.spawn().map_err(PythonFault::NotStarted)?;
        let stdin = child.stdin().take().expect("it was piped");
        let stdout = child.stdout().take().expect("it was piped");
        let (requests, pending) = mpsc::channel();
        let (answered, replies) = mpsc::channel();
        // A pipe has no time limit, so another thread waits on it.
        thread::spawn(move || converse(stdin, stdout, &pending, &answered));
        Ok(Self {
            child,
            requests,
            replies,
            time_limit,
            stderr_file,
            _scratch: scratch,
        })
    }

    pub(super) fn ask(&mut self, request: String) -> Result<Reply, PythonFault> {
        // If the other thread has ended, receiving says so.
        self.requests.send(request).ok();
        match self.replies.recv_timeout(self.time_limit) {
            Ok(line) => serde_json::from_str(&line).map_err(PythonFault::BadReply),
            Err(RecvTimeoutError::Timeout) => Err(PythonFault::TimedOut(self.time_limit.as_secs())),
            Err(RecvTimeoutError::Disconnected) => Err(self.ended()),
        }
    }

    fn ended(&mut self) -> PythonFault {
        thread::sleep(EXIT_GRACE);
        let status = match self.child.inner_mut().try_wait() {
            Ok(Some(status)) => status.to_string(),
            _ => "it closed its output".to_owned(),
        };
        let stderr = fs::read(&self.stderr_file).unwrap_or_default();
        PythonFault::Ended {
            status,
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
        }
    }
}

impl Drop for DescriberProcess {
    fn drop(&mut self) {
        self.child.start_kill().ok();
        self.child.inner_mut().wait().ok();
    }
}

/// Sends each request and passes its reply back, until either side ends.
fn converse(
    mut stdin: ChildStdin,
    stdout: ChildStdout,
    requests: &Receiver<String>,
    replies: &Sender<String>,
) -> Option<()> {
    let mut lines = BufReader::new(stdout.take(LONGEST_REPLY)).lines();
    for request in requests {
        stdin.write_all((request + "\n").as_bytes()).ok()?;
        // A wrapper script or a `sitecustomize` may print before the script takes over the output.
        let reply = lines.find(|line| line.as_ref().map_or(true, |it| it.starts_with('{')));
        replies.send(reply?.ok()?).ok()?;
    }
    Some(())
}
