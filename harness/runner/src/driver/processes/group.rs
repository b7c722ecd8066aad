//! Runs a child in a process group of its own, so that it can be ended together with everything that it started.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::process::{ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use process_wrap::std::{ChildWrapper, CommandWrap};

use super::output_tail::{OutputTail, print_trace};
use crate::driver::stopwatch::{Stopwatch, TICK};
use crate::error::RunError;

/// A process has this long to exit after SIGTERM. A launcher such as torchrun needs the time to end its ranks.
const GRACE: Duration = Duration::from_secs(1);
const SHORTEST_POLL: Duration = Duration::from_micros(250);

type Leader = Mutex<Box<dyn ChildWrapper>>;

/// The leaders of all running groups, by process id.
static LIVE: Mutex<BTreeMap<u32, Arc<Leader>>> = Mutex::new(BTreeMap::new());

/// A child process and its descendants. Dropping it ends them all.
pub(super) struct ProcessGroup {
    id: u32,
    leader: Arc<Leader>,
    pub(super) stderr: Arc<OutputTail>,
}

impl ProcessGroup {
    /// Starts a program. Its standard output is a pipe, which the caller must take and read.
    pub(super) fn spawn(argv: &[OsString], stdin: Stdio, trace: bool) -> Result<Self, RunError> {
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]);
        command
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut command = CommandWrap::from(command);
        #[cfg(unix)]
        command.wrap(process_wrap::std::ProcessGroup::leader());
        #[cfg(windows)]
        command.wrap(process_wrap::std::JobObject);
        if trace {
            print_trace("start", &format!("{argv:?}"));
        }
        // Held across the spawn, so that Ctrl-C cannot miss a child.
        let mut live = LIVE.lock();
        let mut child = command.spawn().map_err(|cause| RunError::CannotSpawn {
            program: argv[0].clone(),
            cause,
        })?;
        let stderr = child.stderr().take().expect("it was piped");
        let process = Self {
            id: child.id(),
            leader: Arc::new(Mutex::new(child)),
            stderr: OutputTail::follow(stderr, "stderr", trace),
        };
        live.insert(process.id, Arc::clone(&process.leader));
        Ok(process)
    }

    pub(super) fn take_stdin(&self) -> ChildStdin {
        self.leader.lock().stdin().take().expect("it was piped")
    }

    pub(super) fn take_stdout(&self) -> ChildStdout {
        self.leader.lock().stdout().take().expect("it was piped")
    }

    /// Waits for the leader to exit, and returns `None` if it is still running after `limit`.
    pub(super) fn exit_status(&self, limit: Duration) -> Result<Option<ExitStatus>, RunError> {
        wait(&self.leader, limit).map_err(RunError::Unreachable)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        end(&[&self.leader]);
        LIVE.lock().remove(&self.id);
    }
}

/// Ends every backend process, and lets no other start. Call it once, just before exiting after an interrupt.
pub fn end_all_processes() {
    let live = MutexGuard::leak(LIVE.lock());
    let leaders: Vec<&Leader> = live.values().map(Arc::as_ref).collect();
    end(&leaders);
}

fn wait(leader: &Leader, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let mut stopwatch = Stopwatch::start();
    loop {
        // The child itself is asked: the wrapper loses its status when others of the group are our children.
        let status = leader.lock().inner_mut().try_wait()?;
        let elapsed = stopwatch.elapsed();
        if status.is_some() || elapsed >= limit {
            return Ok(status);
        }
        // So an exit is seen at most 3% late.
        thread::sleep((elapsed / 32).clamp(SHORTEST_POLL, TICK));
    }
}

/// Ends the groups with SIGTERM and then SIGKILL. A group that has already gone is no error.
fn end(leaders: &[&Leader]) {
    let deadline = Instant::now() + GRACE;
    #[cfg(unix)]
    for leader in leaders {
        leader
            .lock()
            .signal(rustix::process::Signal::TERM.as_raw())
            .ok();
    }
    for leader in leaders {
        wait(leader, deadline.saturating_duration_since(Instant::now())).ok();
        leader.lock().start_kill().ok();
        wait(leader, GRACE).ok();
    }
}

pub(super) fn describe(status: ExitStatus) -> String {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return format!("it was killed by signal {signal}");
    }
    format!("it exited with status {}", status.code().unwrap_or(-1))
}
