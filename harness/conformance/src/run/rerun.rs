//! Builds the command that runs a case again.

use reshardcheck_report::Flag;
use reshardcheck_runner::Reproduction;

use super::setup::{BackendChoice, BackendSetup};

/// Says where a rerun command will be shown.
#[derive(Clone, Copy, PartialEq)]
pub enum ShownIn {
    /// The user reads it in the shell where the run has just ended.
    Terminal,
    /// It goes into a report, whose readers have their programs and scratch disks in other places.
    Report,
}

/// Returns a `run` command that can be pasted into a POSIX shell. The flags in `selection` pick the case.
pub fn rerun_line(
    setup: &BackendSetup,
    mut selection: Vec<Flag>,
    reproduction: Option<&Reproduction>,
    shown_in: ShownIn,
) -> String {
    if let Some(Reproduction::After(jobs)) = reproduction {
        selection.extend(jobs.iter().map(|id| Flag::new("--after", id)));
    }
    let invoked_as = std::env::args_os()
        .next()
        .filter(|_| shown_in == ShownIn::Terminal);
    let program = invoked_as.map_or("reshardcheck".into(), |name| name.display().to_string());
    let mut words = vec![program, "run".to_owned()];
    words.extend(selection.into_iter().flat_map(words_of));
    words.extend(backend_words(setup, shown_in));
    shell_line(&words)
}

/// Returns the flags that name the backend and its options, with which every rerun command in a report ends.
pub(crate) fn backend_flags(setup: &BackendSetup) -> String {
    shell_line(&backend_words(setup, ShownIn::Report))
}

fn words_of(Flag { name, value }: Flag) -> Vec<String> {
    if value.starts_with('-') {
        vec![format!("{name}={value}")]
    } else {
        vec![name.to_owned(), value]
    }
}

fn backend_words(setup: &BackendSetup, shown_in: ShownIn) -> Vec<String> {
    let mut words: Vec<String> = flags_of(setup, shown_in)
        .into_iter()
        .flat_map(words_of)
        .collect();
    if let BackendChoice::Worker(_) = setup.backend {
        words.push("--worker".to_owned());
    }
    // A warm command is run again cold, which for one case is quicker and gives the same verdict.
    if let BackendChoice::Worker(argv)
    | BackendChoice::Command(argv)
    | BackendChoice::WarmCommand(argv) = &setup.backend
    {
        words.push("--".to_owned());
        words.extend(argv.iter().cloned());
    }
    words
}

fn shell_line(words: &[String]) -> String {
    let quoted: Vec<String> = words.iter().map(|word| shell_word(word)).collect();
    quoted.join(" ")
}

fn flags_of(setup: &BackendSetup, shown_in: ShownIn) -> Vec<Flag> {
    let mut flags = match &setup.backend {
        BackendChoice::Adapter(name) => vec![Flag::new("--backend", name)],
        BackendChoice::Python(file) => vec![Flag::new("--python", file.display())],
        _ => Vec::new(),
    };
    for (name, path) in [
        ("--interpreter", &setup.interpreter),
        ("--scratch", &setup.scratch),
    ] {
        if let (Some(path), ShownIn::Terminal) = (path, shown_in) {
            flags.push(Flag::new(name, path.display()));
        }
    }
    if let Some(limit) = setup.timeout {
        flags.push(Flag::new("--timeout", limit.as_secs_f64()));
    }
    if let Some(limit) = setup.startup_timeout
        && !matches!(setup.backend, BackendChoice::WarmCommand(_))
    {
        flags.push(Flag::new("--startup-timeout", limit.as_secs_f64()));
    }
    flags.extend(setup.converter.record().flags());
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
        let setup = BackendSetup {
            backend: BackendChoice::Python("my backend.py".into()),
            converter: ConverterOptions::default(),
            interpreter: Some("/home/me/python".into()),
            timeout: None,
            startup_timeout: None,
            trace: false,
            scratch: None,
            keep: None,
        };
        let after = Reproduction::After(vec!["-a".into(), "b".into()]);
        let line = |shown_in| {
            rerun_line(
                &setup,
                vec![Flag::new("--filter", "c")],
                Some(&after),
                shown_in,
            )
        };
        assert_eq!(
            line(ShownIn::Report),
            "reshardcheck run --filter c '--after=-a' --after b --python 'my backend.py'"
        );
        assert!(line(ShownIn::Terminal).ends_with("--interpreter /home/me/python"));
    }
}
