//! A child in a process group of its own, so that it can be ended with all that it started.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::process::{ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use reshardcheck_format::Error;
use reshardcheck_support::text::{printable, shortened};

/// How long a process has after SIGTERM. A launcher such as torchrun needs it to end its ranks.
const GRACE: Duration = Duration::from_secs(1);
const TAIL_BYTES: usize = 16 << 10;
const TAIL_LINES: usize = 20;

static LIVE: Mutex<BTreeMap<u32, Arc<Shared>>> = Mutex::new(BTreeMap::new());

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct State {
    status: Option<ExitStatus>,
    tail: VecDeque<u8>,
    stderr_is_closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut locked(&self.state));
        self.changed.notify_all();
    }

    fn wait(&self, timeout: Duration, until: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self
            .changed
            .wait_timeout_while(locked(&self.state), timeout, |state| !until(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn exit_status(&self, timeout: Duration) -> Option<ExitStatus> {
        self.wait(timeout, |state| state.status.is_some()).status
    }
}

/// Dropping it ends the whole group.
pub(super) struct Process {
    id: u32,
    shared: Arc<Shared>,
}

impl Process {
    /// With `talks`, its standard input and output are pipes; else they are the null device.
    pub(super) fn spawn(
        argv: &[OsString],
        talks: bool,
        trace: bool,
    ) -> Result<(Self, Option<(ChildStdin, ChildStdout)>), Error> {
        let stdio = || if talks { Stdio::piped() } else { Stdio::null() };
        let mut command = Command::new(&argv[0]);
        command
            .args(&argv[1..])
            .stdin(stdio())
            .stdout(stdio())
            .stderr(Stdio::piped());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        if trace {
            show("start", &format!("{argv:?}"));
        }
        // Held across the spawn, so that Ctrl-C cannot miss a child.
        let mut live = locked(&LIVE);
        let mut child = command
            .spawn()
            .map_err(|cause| cannot_start(&argv[0], &cause))?;
        let process = Self {
            id: child.id(),
            shared: Arc::default(),
        };
        live.insert(process.id, Arc::clone(&process.shared));
        drop(live);

        let pipes = child.stdin.take().zip(child.stdout.take());
        let (stderr, shared) = (child.stderr.take(), Arc::clone(&process.shared));
        thread::spawn(move || {
            stderr
                .into_iter()
                .for_each(|stderr| keep_tail(stderr, &shared, trace))
        });
        let shared = Arc::clone(&process.shared);
        thread::spawn(move || {
            child
                .wait()
                .map(|status| shared.update(|state| state.status = Some(status)))
        });
        Ok((process, pipes))
    }

    pub(super) fn exit_status(&self, timeout: Duration) -> Option<ExitStatus> {
        self.shared.exit_status(timeout)
    }

    pub(super) fn forget_stderr(&self) {
        locked(&self.shared.state).tail.clear();
    }

    /// Gives the last lines of standard error, after a moment for those still in the pipe.
    pub(super) fn stderr(&self) -> Box<dyn FnOnce() -> String> {
        let shared = Arc::clone(&self.shared);
        Box::new(move || {
            let has_ended = locked(&shared.state).status.is_some();
            let mut state = shared.wait(
                Duration::from_millis(if has_ended { 200 } else { 10 }),
                |state| state.stderr_is_closed,
            );
            let text = String::from_utf8_lossy(state.tail.make_contiguous()).replace("\r\n", "\n");
            let lines: Vec<&str> = text.trim_end().split(['\n', '\r']).collect();
            let last = lines[lines.len().saturating_sub(TAIL_LINES)..].iter();
            last.map(|line| printable(&shortened(line, 400)))
                .collect::<Vec<_>>()
                .join("\n")
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        end(&[(self.id, &self.shared)]);
        locked(&LIVE).remove(&self.id);
    }
}

/// Ends every backend process, and lets no other start. For the way out after Ctrl-C.
pub fn end_all_processes() {
    let live = locked(&LIVE);
    end(&live
        .iter()
        .map(|(&id, shared)| (id, shared))
        .collect::<Vec<_>>());
    std::mem::forget(live);
}

fn end(groups: &[(u32, &Arc<Shared>)]) {
    let deadline = Instant::now() + GRACE;
    let running = groups
        .iter()
        .filter(|(_, shared)| shared.exit_status(Duration::ZERO).is_none());
    running.for_each(|&(id, _)| signal_group(id, false));
    for &(id, shared) in groups {
        shared.exit_status(deadline.saturating_duration_since(Instant::now()));
        signal_group(id, true);
        shared.exit_status(GRACE);
    }
}

/// A group that has already gone is no error.
fn signal_group(id: u32, kill: bool) {
    #[cfg(unix)]
    if let Some(group) = rustix::process::Pid::from_raw(id as i32) {
        use rustix::process::Signal;
        rustix::process::kill_process_group(group, if kill { Signal::KILL } else { Signal::TERM })
            .ok();
    }
    #[cfg(not(unix))]
    if !kill {
        Command::new("taskkill")
            .args(["/T", "/F", "/PID", &id.to_string()])
            .output()
            .ok();
    }
}

fn keep_tail(mut stderr: impl Read, shared: &Shared, trace: bool) {
    let mut buffer = [0; TAIL_BYTES];
    while let Ok(len @ 1..) = stderr.read(&mut buffer) {
        if trace {
            String::from_utf8_lossy(&buffer[..len])
                .lines()
                .for_each(|line| show("stderr", line));
        }
        shared.update(|State { tail, .. }| {
            tail.drain(..(tail.len() + len).saturating_sub(TAIL_BYTES));
            tail.extend(&buffer[..len]);
        });
    }
    shared.update(|state| state.stderr_is_closed = true);
}

/// One line of `--trace`.
pub(super) fn show(speaker: &str, line: &str) {
    writeln!(
        io::stderr(),
        "{speaker}: {}",
        printable(&shortened(line.trim_end(), 2000))
    )
    .ok();
}

fn cannot_start(program: &OsString, cause: &io::Error) -> Error {
    let fix = match cause.kind() {
        ErrorKind::NotFound => {
            "; install it or give its full path (for Python, with --interpreter PATH)"
        }
        ErrorKind::PermissionDenied => "; make it executable, or put its interpreter first",
        _ => "",
    };
    Error::Failed(format!(
        "the backend will not start: cannot run {program:?}: {cause}{fix}"
    ))
}

pub(super) fn describe(status: ExitStatus) -> String {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return format!("it was killed by signal {signal}");
    }
    format!("it exited with status {}", status.code().unwrap_or(-1))
}
