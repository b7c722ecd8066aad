//! Calls a backend that is started for each job, and answers with its exit status.

use std::ffi::OsString;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use reshardcheck_models::{Arrangement, Convention};
use reshardcheck_report::Identity;

use super::group::{ProcessGroup, describe};
use super::output_tail::{OutputTail, last_line_with_words, last_lines, print_trace};
use crate::driver::interface::{Answer, Driver, Instance, JobCall};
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
    last_stderr: Option<Arc<OutputTail>>,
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
            last_stderr: None,
        }))
    }
}

impl Instance for CommandInstance {
    fn call(&mut self, job: &JobCall) -> Result<Answer, RunError> {
        let CommandDriver { argv, trace } = &self.command;
        let argv: Vec<OsString> = argv.iter().map(|word| fill(word, job)).collect();
        let process = ProcessGroup::spawn(&argv, Stdio::null, *trace)?;
        let status = process.exit_status(job.timeout)?;
        let stderr = Arc::clone(&process.stderr);
        drop(process);

        let answer = status.map_or(Answer::TimedOut, |status| answer_of(status, &stderr));
        if *trace {
            print_trace("answer", &format!("{answer:?}"));
        }
        self.last_stderr = Some(stderr);
        Ok(answer)
    }

    fn stderr(&mut self) -> String {
        let text = self.last_stderr.as_ref().map(|tail| tail.text(OUTPUT_WAIT));
        last_lines(&text.unwrap_or_default())
    }
}

fn answer_of(status: ExitStatus, stderr: &OutputTail) -> Answer {
    let reason = || match last_line_with_words(&stderr.text(OUTPUT_WAIT)) {
        Some(words) => format!("{}: {words}", describe(status)),
        None => describe(status),
    };
    match status.code() {
        Some(0) => Answer::Done,
        Some(77) => Answer::Unsupported(reason()),
        // 101 is a Rust panic, and from 126 on a shell reports signals and programs that it cannot run.
        Some(1..=100 | 102..=125) => Answer::Rejected {
            message: reason(),
            code: None,
        },
        _ => Answer::Crashed(describe(status)),
    }
}

/// Replaces placeholders in one pass, so that a path that itself has `{output}` in it stays as it is.
fn fill(word: &str, job: &JobCall) -> OsString {
    let mut pieces = word.split('{');
    let mut filled = OsString::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let known = piece
            .split_once('}')
            .and_then(|(name, rest)| Some((value_of(name, job)?, rest)));
        let (value, rest) = known.unwrap_or(("{".into(), piece));
        filled.push(value);
        filled.push(rest);
    }
    filled
}

fn value_of(placeholder: &str, job: &JobCall) -> Option<OsString> {
    let whole = Arrangement::whole(Convention::Hf);
    let target = job.model.map_or(&whole, |model| &model.target);
    Some(match placeholder {
        "source" => job.source.clone().into(),
        "output" => job.output.clone().into(),
        "tp" => target.tp.to_string().into(),
        "pp" => target.pp.to_string().into(),
        "vpp" => target.vpp.to_string().into(),
        "ep" => target.ep.to_string().into(),
        "etp" => target.etp.to_string().into(),
        "dp" => target.dp.to_string().into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use reshardcheck_case::Model;

    use super::*;

    fn filled(word: &str, model: Option<&Model>) -> OsString {
        let job = JobCall {
            case: "",
            source: "/in/{output}".into(),
            output: "/out".into(),
            model,
            timeout: Duration::ZERO,
        };
        fill(word, &job)
    }

    #[test]
    fn only_placeholders_are_replaced_and_only_once() {
        assert_eq!(filled("{source}:{output}/x", None), "/in/{output}:/out/x");
        assert_eq!(filled("{{output}} {a} {} {", None), "{/out} {a} {} {");
    }

    #[test]
    fn sizes_are_those_of_the_target() {
        let model = serde_json::from_str(
            r#"{"config": {}, "source": {"convention": "vllm", "tp": 8},
                "target": {"convention": "megatron", "tp": 2, "pp": 3, "ep": 4}}"#,
        );
        assert_eq!(filled("{tp},{pp},{ep}", Some(&model.unwrap())), "2,3,4");
        assert_eq!(filled("{tp},{pp},{ep}", None), "1,1,1");
    }
}
