//! A backend that is one process for each job, and answers with its exit status.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use reshardcheck_format::Error;

use super::process::{Process, describe, show};
use super::{Answer, Call, Driver};
use crate::report::Identity;

pub struct CommandDriver {
    /// The program and its arguments, with `{source}` and `{output}` in them. Not empty.
    pub argv: Vec<String>,
    pub trace: bool,
}

impl Driver for CommandDriver {
    fn identity(&self) -> Identity {
        let program = Path::new(&self.argv[0])
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let words: Vec<&str> = std::iter::once(&*program)
            .chain(self.argv[1..].iter().map(String::as_str))
            .collect();
        Identity {
            name: words.join(" "),
            version: "unknown".to_owned(),
        }
    }

    fn call(&self, source: &Path, output: &Path, timeout: Duration) -> Result<Call, Error> {
        let argv: Vec<OsString> = self
            .argv
            .iter()
            .map(|word| substitute(word, source, output))
            .collect();
        let (process, _) = Process::spawn(&argv, false, self.trace)?;
        let answer = process
            .exit_status(timeout)
            .map_or(Answer::TimedOut, |status| match status.code() {
                Some(0) => Answer::Done,
                Some(77) => Answer::Unsupported(describe(status)),
                Some(1..=100 | 102..=125) => Answer::Rejected {
                    message: describe(status),
                    code: None,
                },
                _ => Answer::Crashed(describe(status)),
            });
        if self.trace {
            show("answer", &format!("{answer:?}"));
        }
        Ok(Call {
            answer,
            stderr: process.stderr(),
        })
    }
}

/// In one pass, so that a path that itself has `{output}` in it stays as it is.
fn substitute(word: &str, source: &Path, output: &Path) -> OsString {
    let mut filled = OsString::new();
    for (outer, around_source) in word.split("{source}").enumerate() {
        filled.extend((outer > 0).then_some(source.as_os_str()));
        for (inner, text) in around_source.split("{output}").enumerate() {
            filled.extend((inner > 0).then_some(output.as_os_str()));
            filled.push(text);
        }
    }
    filled
}
