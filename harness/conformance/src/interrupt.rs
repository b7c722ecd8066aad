//! Handles Ctrl-C and similar signals: once the verdicts so far are written, it ends backends and removes scratch
//! folders.

use std::io;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use reshardcheck_runner::driver::end_all_processes;
use reshardcheck_support::Scratch;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

const POLL: Duration = Duration::from_millis(20);
/// After an interrupt, results get this long to be written. A pipe that nobody reads must not keep the process alive.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(20);

static PENDING: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static DEFERRED: AtomicBool = AtomicBool::new(false);

/// Installs the signal handlers. From then on, an interrupt cleans up and exits with status 130.
pub fn install() -> io::Result<()> {
    #[cfg(unix)]
    {
        use signal_hook::consts::{SIGCHLD, SIGHUP};
        // A parent may have left SIGCHLD ignored, which discards exit statuses. Any handler undoes that.
        flag::register(SIGCHLD, Arc::default())?;
        if is_not_ignored(SIGHUP) {
            flag::register(SIGHUP, Arc::clone(&PENDING))?;
        }
    }
    flag::register(SIGINT, Arc::clone(&PENDING))?;
    flag::register(SIGTERM, Arc::clone(&PENDING))?;
    thread::Builder::new().spawn(watch)?;
    Ok(())
}

/// Tells whether a signal is known not to be ignored, as SIGHUP is under `nohup`. Only Linux lets safe code ask.
#[cfg(unix)]
fn is_not_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|ignored| ignored & (1 << (signal - 1)) == 0)
}

fn watch() {
    while !is_pending() {
        thread::sleep(POLL);
    }
    if DEFERRED.load(Ordering::SeqCst) {
        thread::sleep(LONGEST_DEFERRAL);
    }
    exit()
}

fn exit() -> ! {
    end_all_processes();
    Scratch::remove_all_and_exit(130)
}

pub fn is_pending() -> bool {
    PENDING.load(Ordering::SeqCst)
}

/// While this guard lives, an interrupt only makes [`unless_interrupted`] return. The process exits when it is dropped.
#[must_use]
pub struct DeferredInterrupt(());

pub fn defer() -> DeferredInterrupt {
    DEFERRED.store(true, Ordering::SeqCst);
    DeferredInterrupt(())
}

impl Drop for DeferredInterrupt {
    fn drop(&mut self) {
        DEFERRED.store(false, Ordering::SeqCst);
        if is_pending() {
            exit();
        }
    }
}

/// Waits for the work or for an interrupt. After an interrupt, the work is left running until the process exits.
pub fn unless_interrupted<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _alive = alive;
        work()
    });
    loop {
        let has_ended = ended.recv_timeout(POLL) == Err(RecvTimeoutError::Disconnected);
        if is_pending() {
            return None;
        }
        if has_ended {
            return Some(thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
    }
}
