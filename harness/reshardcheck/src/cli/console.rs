//! Prints results to standard output, and progress and warnings to standard error. Only a terminal gets colour.

use std::io::{self, Write};
use std::sync::OnceLock;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};
use reshardcheck_inspect::weights::Meter;
use reshardcheck_support::text::{one_line, printable};

pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const NOTICE: Style = AnsiColor::Yellow.on_default().bold();

static WRITE_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Prints a line of results. Any text in it that comes from users must have been made printable.
macro_rules! say {
    ($($format:tt)*) => { $crate::cli::console::print(&format!($($format)*)) };
}

macro_rules! warn {
    ($($format:tt)*) => { $crate::cli::console::print_notice("warning", &format!($($format)*)) };
}

pub(crate) fn print(line: &str) {
    if WRITE_ERROR.get().is_none()
        && let Err(error) = writeln!(anstream::stdout(), "{line}")
    {
        WRITE_ERROR.get_or_init(|| error);
    }
}

pub(crate) fn print_json(value: &impl serde::Serialize) {
    print(String::from_utf8_lossy(&reshardcheck_case::to_canonical_json(value)).trim_end());
}

pub(crate) fn print_notice(kind: &str, text: &str) {
    writeln!(
        anstream::stderr(),
        "{NOTICE}{kind}:{NOTICE:#} {}",
        printable(text)
    )
    .ok();
}

pub(crate) fn print_error(text: &str) {
    writeln!(anstream::stderr(), "{BAD}error:{BAD:#} {text}").ok();
}

/// Checks that the results were written. A closed pipe is no error, since its reader wanted no more.
pub(crate) fn finish() -> anyhow::Result<()> {
    match WRITE_ERROR.get() {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write to standard output: {error}")
        }
        _ => Ok(()),
    }
}

fn bar(total: u64, template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total)
        .with_style(style)
        .with_finish(indicatif::ProgressFinish::AndClear)
}

pub(crate) fn case_bar(total: usize) -> ProgressBar {
    bar(total as u64, "{bar:32} {pos}/{len} {wide_msg}")
}

pub(crate) fn byte_bar(total: u64) -> ProgressBar {
    bar(
        total,
        "{bar:32} {bytes}/{total_bytes} {bytes_per_sec} {wide_msg}",
    )
}

/// Shows the stages of a long read on a progress bar.
pub(crate) struct StageBar(ProgressBar);

pub(crate) fn stage_bar() -> StageBar {
    StageBar(byte_bar(0))
}

impl Meter for StageBar {
    fn begin(&self, stage: &str, bytes: u64) {
        self.0.reset();
        self.0.set_length(bytes);
        self.0.set_message(one_line(stage));
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }
}
