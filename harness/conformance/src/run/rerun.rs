//! The command that runs a case again.

use reshardcheck_report::Flag;
use reshardcheck_runner::Reproduction;

use super::setup::{BackendChoice, Setup};

/// Who a line is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// Whoever has just run the command, in the same shell.
    ThisShell,
    /// The readers of a report, who have programs and scratch disks in places of their own.
    Anyone,
}

/// A `run` command, fit to paste into a POSIX shell. `selection` picks the case.
pub fn rerun_line(
    setup: &Setup,
    mut selection: Vec<Flag>,
    reproduction: Option<&Reproduction>,
    audience: Audience,
) -> String {
    if let Some(Reproduction::After(jobs)) = reproduction {
        selection.extend(jobs.iter().map(|id| Flag::new("--after", id)));
    }
    let invoked_as = std::env::args_os()
        .next()
        .filter(|_| audience == Audience::ThisShell);
    let program = invoked_as.map_or("reshardcheck".into(), |name| name.display().to_string());
    let mut words = vec![program, "run".to_owned()];
    words.extend(selection.into_iter().flat_map(words_of));
    words.extend(backend_words(setup, audience));
    shell_line(&words)
}

/// The end of every rerun line in a report.
pub(super) fn backend_flags(setup: &Setup) -> String {
    shell_line(&backend_words(setup, Audience::Anyone))
}

fn words_of(Flag { name, value }: Flag) -> Vec<String> {
    if value.starts_with('-') {
        vec![format!("{name}={value}")]
    } else {
        vec![name.to_owned(), value]
    }
}

fn backend_words(setup: &Setup, audience: Audience) -> Vec<String> {
    let mut words: Vec<String> = flags_of(setup, audience)
        .into_iter()
        .flat_map(words_of)
        .collect();
    if let BackendChoice::Worker(_) = setup.backend {
        words.push("--worker".to_owned());
    }
    if let BackendChoice::Worker(argv) | BackendChoice::Command(argv) = &setup.backend {
        words.push("--".to_owned());
        words.extend(argv.iter().cloned());
    }
    words
}

fn shell_line(words: &[String]) -> String {
    let quoted: Vec<String> = words.iter().map(|word| shell_word(word)).collect();
    quoted.join(" ")
}

fn flags_of(setup: &Setup, audience: Audience) -> Vec<Flag> {
    let mut flags = match &setup.backend {
        BackendChoice::Adapter(name) => vec![Flag::new("--backend", name)],
        BackendChoice::Python(file) => vec![Flag::new("--python", file.display())],
        _ => Vec::new(),
    };
    for (name, path) in [
        ("--interpreter", &setup.interpreter),
        ("--scratch", &setup.scratch),
    ] {
        if let (Some(path), Audience::ThisShell) = (path, audience) {
            flags.push(Flag::new(name, path.display()));
        }
    }
    for (name, limit) in [
        ("--timeout", setup.timeout),
        ("--startup-timeout", setup.startup_timeout),
    ] {
        flags.extend(limit.map(|limit| Flag::new(name, limit.as_secs_f64())));
    }
    flags.extend(setup.terms.record().flags());
    flags
}

pub fn shell_word(word: &str) -> String {
    if word.contains(char::is_control) {
        // Spelled with escapes, so that the command stays one line and cannot steer the terminal.
        return format!("$'{}'", word.as_bytes().escape_ascii());
    }
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::converter_options::ConverterOptions;

    #[test]
    fn a_report_gets_the_earlier_jobs_and_no_path_of_this_machine() {
        let setup = Setup {
            backend: BackendChoice::Python("my backend.py".into()),
            terms: ConverterOptions::default(),
            interpreter: Some("/home/me/python".into()),
            timeout: None,
            startup_timeout: None,
            trace: false,
            scratch: None,
            keep: None,
        };
        let after = Reproduction::After(vec!["-a".into(), "b".into()]);
        let line = |audience| {
            rerun_line(
                &setup,
                vec![Flag::new("--filter", "c")],
                Some(&after),
                audience,
            )
        };
        assert_eq!(
            line(Audience::Anyone),
            "reshardcheck run --filter c '--after=-a' --after b --python 'my backend.py'"
        );
        assert!(line(Audience::ThisShell).ends_with("--interpreter /home/me/python"));
    }
}
