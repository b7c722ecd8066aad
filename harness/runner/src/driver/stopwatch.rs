//! Measures time limits without counting the time for which the run was suspended.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// No wait lasts longer than this before the stopwatch is read again.
pub(super) const TICK: Duration = Duration::from_millis(50);
/// A longer gap between two readings means that this process was not running.
const LONGEST_GAP: Duration = Duration::from_millis(250);

pub(super) struct Stopwatch {
    last_reading: Instant,
    elapsed: Duration,
}

impl Stopwatch {
    pub(super) fn start() -> Self {
        Self {
            last_reading: Instant::now(),
            elapsed: Duration::ZERO,
        }
    }

    pub(super) fn elapsed(&mut self) -> Duration {
        self.read_at(Instant::now())
    }

    fn read_at(&mut self, now: Instant) -> Duration {
        let gap = now - self.last_reading;
        self.elapsed += if gap > LONGEST_GAP { TICK } else { gap };
        self.last_reading = now;
        self.elapsed
    }
}

/// Returns the next message, unless it takes longer than `limit` to arrive.
pub(super) fn receive_within<T>(receiver: &Receiver<T>, limit: Duration) -> Option<T> {
    let mut stopwatch = Stopwatch::start();
    loop {
        match receiver.recv_timeout(TICK.min(limit)) {
            Err(RecvTimeoutError::Timeout) if stopwatch.elapsed() < limit => {}
            received => return received.ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_suspended_counts_as_one_tick() {
        let mut stopwatch = Stopwatch::start();
        let start = stopwatch.last_reading;
        assert_eq!(stopwatch.read_at(start + 2 * TICK), 2 * TICK);
        assert_eq!(
            stopwatch.read_at(start + Duration::from_secs(3600)),
            3 * TICK
        );
    }
}
