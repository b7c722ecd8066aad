//! Finds the interpreter and the program in a command that runs Python, so that `--warm` can start them apart.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use reshardcheck_support::text::quoted;

use super::placeholders::has_placeholder;

/// This much of a script is read to find its interpreter.
const HEAD_BYTES: u64 = 4096;

/// A command that runs a Python script, a module or a line of code.
#[derive(Debug, PartialEq)]
pub struct PythonCommand {
    /// The words that start the interpreter: its name, after `env` and its variables if the command has them.
    pub(super) interpreter: Vec<String>,
    pub(super) interpreter_flags: Vec<String>,
    pub(super) kind: ProgramKind,
    /// The script's path, the module's name or the code's text.
    pub(super) program: String,
    /// The program's arguments, with their placeholders.
    pub(super) arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum ProgramKind {
    Script,
    Module,
    Code,
}

#[derive(Debug, thiserror::Error)]
pub enum NotWarmable {
    #[error("this operating system cannot fork a process")]
    NoFork,
    #[error("there is no program {}", quoted(.0))]
    NoProgram(String),
    #[error("{} is neither Python nor a script that starts with Python's `#!` line; write the command as `python SCRIPT` or `python -m MODULE`", quoted(.0))]
    NotPython(String),
    #[error("Python is given no script, no -m MODULE and no -c CODE")]
    NothingToRun,
    #[error("the script {} is not a file", quoted(.0))]
    NoScript(String),
    #[error("the flag {} is not supported", quoted(.0))]
    UnsupportedFlag(String),
    #[error("{} differs from case to case, but only the program's arguments may", quoted(.0))]
    VaryingWord(String),
}

impl PythonCommand {
    pub fn parse(argv: &[String]) -> Result<Self, NotWarmable> {
        if !cfg!(unix) {
            return Err(NotWarmable::NoFork);
        }
        let (mut prefix, mut rest) = split_env(argv)?;
        if !is_python(&rest[0]) {
            let script = find_program(&rest[0], &prefix)
                .ok_or_else(|| NotWarmable::NoProgram(rest[0].clone()))?;
            let not_python = || NotWarmable::NotPython(rest[0].clone());
            let (env, mut words) = split_env(&interpreter_line(&script).ok_or_else(not_python)?)?;
            if !is_python(&words[0]) {
                return Err(not_python());
            }
            prefix.extend(env);
            words.push(script.to_string_lossy().into_owned());
            words.extend_from_slice(&rest[1..]);
            rest = words;
        }
        prefix.push(rest[0].clone());
        let command = Self::parse_python_arguments(prefix, &rest[1..])?;

        let fixed: Vec<&String> = command
            .interpreter
            .iter()
            .chain(&command.interpreter_flags)
            .chain([&command.program])
            .collect();
        if let Some(word) = fixed.into_iter().find(|word| has_placeholder(word)) {
            return Err(NotWarmable::VaryingWord(word.clone()));
        }
        if command.kind == ProgramKind::Script && !Path::new(&command.program).is_file() {
            return Err(NotWarmable::NoScript(command.program));
        }
        Ok(command)
    }

    /// Reads the interpreter's own flags, which may be joined as in `-um MODULE`, up to the program.
    fn parse_python_arguments(
        interpreter: Vec<String>,
        words: &[String],
    ) -> Result<Self, NotWarmable> {
        let mut words = words.iter().cloned();
        let mut interpreter_flags = Vec::new();
        let (kind, program) = 'words: loop {
            let word = words.next().ok_or(NotWarmable::NothingToRun)?;
            if word == "--" {
                break (
                    ProgramKind::Script,
                    words.next().ok_or(NotWarmable::NothingToRun)?,
                );
            }
            let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) else {
                break (ProgramKind::Script, word);
            };
            for (position, letter) in letters.char_indices() {
                if "bBdEIOPqRsSuv".contains(letter) {
                    interpreter_flags.push(format!("-{letter}"));
                    continue;
                }
                if !"mcWX".contains(letter) {
                    return Err(NotWarmable::UnsupportedFlag(word));
                }
                let value = match &letters[position + 1..] {
                    "" => words.next().ok_or(NotWarmable::NothingToRun)?,
                    joined => joined.to_owned(),
                };
                match letter {
                    'm' => break 'words (ProgramKind::Module, value),
                    'c' => break 'words (ProgramKind::Code, value),
                    _ => interpreter_flags.extend([format!("-{letter}"), value]),
                }
                break;
            }
        };
        Ok(Self {
            interpreter,
            interpreter_flags,
            kind,
            program,
            arguments: words.collect(),
        })
    }
}

/// Splits off a leading `env NAME=VALUE...`. The rest is never empty.
fn split_env(argv: &[String]) -> Result<(Vec<String>, Vec<String>), NotWarmable> {
    let mut length = 0;
    if argv.first().is_some_and(|word| file_name(word) == "env") {
        let is_variable = |word: &&String| word.contains('=') && !word.starts_with('-');
        length = 1 + argv[1..].iter().take_while(is_variable).count();
    }
    match argv.get(length) {
        None => Err(NotWarmable::NothingToRun),
        Some(flag) if flag.starts_with('-') => Err(NotWarmable::UnsupportedFlag(flag.clone())),
        Some(_) => Ok((argv[..length].to_vec(), argv[length..].to_vec())),
    }
}

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Tells whether a program is named like Python, as `python3.13t` is.
fn is_python(word: &str) -> bool {
    let version = file_name(word).strip_prefix("python");
    version.is_some_and(|version| version.is_empty() || version.starts_with('3'))
}

/// Looks for a program as `env` would, on the path that its variables set or else on ours.
fn find_program(name: &str, env: &[String]) -> Option<PathBuf> {
    if name.contains('/') {
        return Path::new(name).is_file().then(|| name.into());
    }
    let path = match env.iter().rev().find_map(|word| word.strip_prefix("PATH=")) {
        Some(path) => path.into(),
        None => std::env::var_os("PATH")?,
    };
    std::env::split_paths(&path)
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
}

/// Returns the words of a script's `#!` line.
fn interpreter_line(script: &Path) -> Option<Vec<String>> {
    let mut head = Vec::new();
    File::open(script)
        .ok()?
        .take(HEAD_BYTES)
        .read_to_end(&mut head)
        .ok()?;
    let head = String::from_utf8_lossy(&head);
    let mut lines = head.strip_prefix("#!")?.lines();
    let first = lines.next()?;
    // Where the interpreter's path is long or has a space, installers start a script with a line for `sh`.
    if let Some(exec) = lines.next().and_then(|line| line.strip_prefix("'''exec' ")) {
        let interpreter = exec.strip_suffix(r#" "$0" "$@""#)?;
        return Some(vec![interpreter.trim_matches(['"', '\'']).to_owned()]);
    }
    let words: Vec<String> = first
        .split_whitespace()
        .filter(|&word| word != "-S" || !first.contains("env -S"))
        .map(str::to_owned)
        .collect();
    (!words.is_empty()).then_some(words)
}

#[cfg(all(test, unix))]
mod tests {
    use reshardcheck_support::Scratch;

    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn the_interpreters_words_are_told_from_the_programs() {
        let command = PythonCommand::parse(&words(
            "env A=1 /v/python3.11 -W ignore -um a.b -c {source}",
        ));
        let expected = PythonCommand {
            interpreter: words("env A=1 /v/python3.11"),
            interpreter_flags: words("-W ignore -u"),
            kind: ProgramKind::Module,
            program: "a.b".into(),
            arguments: words("-c {source}"),
        };
        assert_eq!(command.unwrap(), expected);
    }

    #[test]
    fn an_entry_point_gives_its_interpreter() {
        let scratch = Scratch::private(None).unwrap();
        let script = scratch.path().join("merge");
        let path = format!("PATH={}", scratch.path().display());
        for (head, interpreter) in [
            ("#!/v/bin/python\n", vec!["/v/bin/python"]),
            (
                "#!/usr/bin/env -S python3 -u\n",
                vec!["/usr/bin/env", "python3"],
            ),
            (
                "#!/bin/sh\n'''exec' \"/a b/python\" \"$0\" \"$@\"\n' '''\n",
                vec!["/a b/python"],
            ),
        ] {
            std::fs::write(&script, head).unwrap();
            let command =
                PythonCommand::parse(&["env".into(), path.clone(), "merge".into()]).unwrap();
            assert_eq!(command.interpreter[2..], interpreter);
            assert_eq!(Path::new(&command.program), script);
        }
    }

    #[test]
    fn a_command_that_cannot_be_warmed_gets_its_reason() {
        for (line, reason) in [
            ("sh -c true", "is neither Python"),
            ("no-such-program", "there is no program"),
            ("python3 -u", "no script"),
            ("python3 -i -m a", "\"-i\" is not supported"),
            ("python3 absent.py", "is not a file"),
            ("env N={tp} python3 -m a", "differs from case to case"),
        ] {
            let error = PythonCommand::parse(&words(line)).unwrap_err().to_string();
            assert!(error.contains(reason), "{line}: {error}");
        }
    }
}
