//! Calls a backend that is started for each job, and answers with its exit status.

use std::ffi::OsString;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use reshardcheck_report::Identity;

use super::group::{ProcessGroup, describe};
use super::output_tail::{OutputTail, last_line_with_words, last_lines, print_trace};
use super::placeholders::fill;
use crate::driver::interface::{Answer, Driver, Instance, JobCall, Printed};
use crate::error::RunError;

/// The runner waits this long for a command's output to end. Only a process that has left its group keeps it open
/// longer.
const OUTPUT_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct CommandDriver {
    /// The program and its arguments, with placeholders such as `{source}` in them. The list is never empty.
    pub argv: Vec<String>,
    pub trace: bool,
}

struct CommandInstance {
    command: CommandDriver,
    last_printed: Printed,
}

impl Driver for CommandDriver {
    fn identity(&self) -> Identity {
        let program = Path::new(&self.argv[0]).file_name().unwrap_or_default();
        let mut words = self.argv.clone();
        words[0] = program.to_string_lossy().into_owned();
        Identity {
            name: words.join(" "),
            version: "unknown".to_owned(),
        }
    }

    fn start(&self) -> Result<Box<dyn Instance>, RunError> {
        Ok(Box::new(CommandInstance {
            command: self.clone(),
            last_printed: Printed::default(),
        }))
    }
}

impl Instance for CommandInstance {
    fn call(&mut self, job: &JobCall) -> Result<Answer, RunError> {
        let CommandDriver { argv, trace } = &self.command;
        let argv: Vec<OsString> = argv.iter().map(|word| fill(word, job)).collect();
        let process = ProcessGroup::spawn(&argv, Stdio::null(), *trace)?;
        let stdout = OutputTail::follow(process.take_stdout(), "stdout", *trace);
        let stderr = Arc::clone(&process.stderr);
        let status = process.exit_status(job.timeout)?;
        drop(process);

        let stderr = stderr.text(OUTPUT_WAIT);
        let stdout = stdout.text(OUTPUT_WAIT);
        let answer;
        (answer, self.last_printed) = conclude(status, &stdout, &stderr, *trace);
        Ok(answer)
    }

    fn printed(&mut self) -> Printed {
        self.last_printed.clone()
    }
}

/// Turns the end of a command into its answer and its last lines. `status` is `None` if it ran out of time.
pub(super) fn conclude(
    status: Option<ExitStatus>,
    stdout: &str,
    stderr: &str,
    trace: bool,
) -> (Answer, Printed) {
    let answer = match status {
        Some(status) => answer_of(
            status,
            last_line_with_words(stderr).or(last_line_with_words(stdout)),
        ),
        None => Answer::TimedOut,
    };
    if trace {
        print_trace("answer", &format!("{answer:?}"));
    }
    let printed = Printed {
        stdout: last_lines(stdout),
        stderr: last_lines(stderr),
    };
    (answer, printed)
}

fn answer_of(status: ExitStatus, last_line: Option<&str>) -> Answer {
    let reason = match last_line {
        Some(line) => format!("{}: {line}", describe(status)),
        None => describe(status),
    };
    match status.code() {
        Some(0) => Answer::Done,
        Some(77) => Answer::Unsupported(reason),
        // 101 is a Rust panic, and from 126 on a shell reports signals and programs that it cannot run.
        Some(1..=100 | 102..=125) => Answer::Rejected {
            message: reason,
            code: None,
        },
        _ => Answer::Crashed(describe(status)),
    }
}
