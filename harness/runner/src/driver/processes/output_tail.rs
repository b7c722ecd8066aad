//! Keeps the end of what a backend prints.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use reshardcheck_support::text::{printable, shortened};

const TAIL_BYTES: usize = 16 << 10;
const TAIL_LINES: usize = 20;

#[derive(Default)]
pub(super) struct OutputTail {
    state: Mutex<TailState>,
    closed: Condvar,
}

#[derive(Default)]
struct TailState {
    bytes: VecDeque<u8>,
    is_closed: bool,
}

impl OutputTail {
    /// Reads the stream to its end, on a thread of its own. A trace shows its lines under `name`.
    pub(super) fn follow(
        stream: impl Read + Send + 'static,
        name: &'static str,
        trace: bool,
    ) -> Arc<Self> {
        let tail = Arc::new(Self::default());
        let shared = Arc::clone(&tail);
        thread::spawn(move || shared.read(stream, name, trace));
        tail
    }

    fn read(&self, mut stream: impl Read, name: &str, trace: bool) {
        let mut buffer = [0; TAIL_BYTES];
        while let Ok(len @ 1..) = stream.read(&mut buffer) {
            if trace {
                for line in String::from_utf8_lossy(&buffer[..len]).lines() {
                    print_trace(name, line);
                }
            }
            let bytes = &mut self.state.lock().bytes;
            bytes.drain(..(bytes.len() + len).saturating_sub(TAIL_BYTES));
            bytes.extend(&buffer[..len]);
        }
        self.state.lock().is_closed = true;
        self.closed.notify_all();
    }

    pub(super) fn clear(&self) {
        self.state.lock().bytes.clear();
    }

    /// Returns the text, after waiting up to `wait` for the stream to end.
    pub(super) fn text(&self, wait: Duration) -> String {
        let mut state = self.state.lock();
        self.closed
            .wait_while_for(&mut state, |state| !state.is_closed, wait);
        String::from_utf8_lossy(state.bytes.make_contiguous()).replace("\r\n", "\n")
    }
}

/// Returns the last lines of a text, made safe for a terminal.
pub(super) fn last_lines(text: &str) -> String {
    let lines: Vec<&str> = text.trim_end().split(['\n', '\r']).collect();
    let last = &lines[lines.len().saturating_sub(TAIL_LINES)..];
    let shown: Vec<String> = last
        .iter()
        .map(|line| printable(&shortened(line, 400)))
        .collect();
    shown.join("\n")
}

/// Returns the last line that has words, which is where a traceback gives its cause.
pub(super) fn last_line_with_words(text: &str) -> Option<&str> {
    let mut lines = text.rsplit(['\n', '\r']);
    lines
        .find(|line| line.contains(char::is_alphabetic))
        .map(str::trim)
}

/// Prints one line of `--trace`.
pub(super) fn print_trace(speaker: &str, line: &str) {
    let line = printable(&shortened(line.trim_end(), 2000));
    writeln!(io::stderr(), "{speaker}: {line}").ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_its_end() {
        let flood = "noise\n".repeat(100_000) + "ValueError: a gap\r\n=====\n\n";
        let text = OutputTail::follow(io::Cursor::new(flood), "stderr", false)
            .text(Duration::from_secs(60));
        assert!(text.len() <= TAIL_BYTES);
        assert_eq!(last_lines(&text).lines().count(), TAIL_LINES);
        assert_eq!(last_line_with_words(&text), Some("ValueError: a gap"));
    }
}
