//! The binary, used as people use it. The misbehaving backends are shell scripts, hence Unix only.
#![cfg(unix)]

mod backends;
mod baselines;
mod check;
mod checkpoints;
mod diff;
mod docs;
mod fill;
mod fuzz;
mod generate;
mod judging;
mod large;
mod libraries;
mod models;
mod nothing_lost;
mod options;
mod page;
mod published;
mod pytest_server;
mod quantised;
mod reading;
mod released;
mod reports;
mod reshard;
mod selection;
mod staging;
mod validate;
mod verdicts;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_reshardcheck");

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// A working folder, with a space and an accent in its path.
struct TestFolder(tempfile::TempDir);

struct CommandResult {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl TestFolder {
    fn new() -> Self {
        let work = Self(
            tempfile::Builder::new()
                .prefix("bureau é ")
                .tempdir()
                .unwrap(),
        );
        fs::create_dir(work.path("tmp")).unwrap();
        work
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env("TMPDIR", self.path("tmp"))
            .env("RESHARDCHECK", BINARY);
        command
    }

    /// Runs a shell line, in which `rc` is the binary.
    fn sh(&self, line: &str) -> CommandResult {
        let done = self
            .command("sh")
            .arg("-c")
            .arg(format!("rc() {{ \"$RESHARDCHECK\" \"$@\"; }}; {line}"))
            .output()
            .unwrap();
        let [stdout, stderr] =
            [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        CommandResult {
            status: done.status.code(),
            stdout,
            stderr,
        }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Copies `cases/FAMILY/ID` to the folder `to`.
    fn copy_case(&self, case: &str, to: &str) {
        for entry in repository("cases").join(case).read_dir().unwrap().flatten() {
            self.write(
                &format!("{to}/{}", entry.file_name().display()),
                fs::read(entry.path()).unwrap(),
            );
        }
    }

    fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut value = self.json(name);
        edit(&mut value);
        self.write(name, value.to_string());
    }

    /// Flips the lowest bit of the byte that is `from_end` before the file's end.
    fn flip(&self, name: &str, from_end: usize) {
        let mut bytes = fs::read(self.path(name)).unwrap();
        let at = bytes.len() - from_end;
        bytes[at] ^= 1;
        self.write(name, bytes);
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let mut names: Vec<_> = self
            .path(folder)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// The verdicts of `rc run`, in the order of the ids.
    fn verdicts(&self, arguments: &str) -> Vec<String> {
        let ran = self.sh(&format!(
            "rm -f report.json; rc run --json report.json {arguments}"
        ));
        assert!(self.path("report.json").exists(), "{}", ran.stderr);
        self.json("report.json")["cases"]
            .as_array()
            .unwrap()
            .iter()
            .map(|case| case["verdict"].as_str().unwrap().to_owned())
            .collect()
    }
}

impl CommandResult {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    fn complains(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in:\n{}",
            self.stderr
        );
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < Duration::from_secs(60),
            "it never came to hold"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}
