//! Users' files and finished verdicts survive mistakes and interrupts.

use std::fs::File;
use std::process::Child;

use crate::backends::worker;
use crate::{BINARY, TestFolder, eventually};

const RUN: &str = "rc run --filter scalar";

#[test]
fn a_report_replaces_only_an_empty_file_or_its_own_kind() {
    let work = TestFolder::new();
    work.sh(&format!(
        "{RUN} --json a.json --junit a.xml && cp a.json b.json"
    ))
    .exits(0);
    work.write("backend.py", "def reshard(job): ...\n");
    work.write("config.json", "{}");
    work.write("index.html", "<!doctype html><title>Mine</title>");
    work.write("README.md", "# Mine\n");
    work.write("known.txt", "");
    for (line, file) in [
        ("rc report --html a.json b.json", "a.json"),
        ("rc report a.json --html index.html", "index.html"),
        ("rc report a.json --markdown README.md", "README.md"),
        ("rc report a.json --json config.json", "config.json"),
        ("rc run --json backend.py", "backend.py"),
        ("rc run --junit a.json", "a.json"),
        ("rc run --json a.xml", "a.xml"),
        (
            "rc run --json known.txt --baseline ./known.txt",
            "known.txt",
        ),
        ("rc run --json known.txt --junit known.txt", "known.txt"),
    ] {
        let before = work.read(file);
        work.sh(line).exits(2).complains("would be overwritten");
        assert_eq!(work.read(file), before, "{line}");
    }

    let all = format!(
        "{RUN} --json a.json --junit a.xml && rc report a.json --html known.txt --markdown a.md"
    );
    work.sh(&format!("{all} && {all}")).exits(0);
}

#[test]
fn streams_and_devices_are_written_through() {
    let work = TestFolder::new();
    work.sh(&format!("{RUN} --json /dev/null --junit /dev/null"))
        .exits(0);
    work.sh(&format!("mkfifo pipe; cat pipe & {RUN} --json pipe; wait"))
        .prints("reshardcheck.report");
    work.sh(&format!(
        "echo earlier > log; {RUN} --json /dev/stdout >> log"
    ))
    .exits(0);
    let log = work.read("log");
    assert!(
        log.starts_with("earlier\n")
            && log.contains("1 passed")
            && log.contains("reshardcheck.report")
    );
}

#[test]
fn destinations_are_checked_before_any_case_is_run() {
    let work = TestFolder::new();
    work.write("file", "");
    for arguments in [
        "run --json absent/r.json",
        "run --junit tmp",
        "run --baseline file/known.txt --update-baseline",
        "fuzz --out file",
        "fuzz --out file/findings",
    ] {
        work.sh(&format!("rc {arguments} -- touch ran")).exits(2);
        assert!(!work.path("ran").exists(), "{arguments}");
    }
}

/// A run, through `launcher`, that has passed one case and waits in the second for the file `go`.
fn halfway(work: &TestFolder, launcher: &str) -> Child {
    work.write("known.txt", "# Ours.\n");
    let script = r#"if [ -e first ]; then touch second; until [ -e go ]; do sleep 0.05; done; fi
touch first; "$RESHARDCHECK" reshard "$1" "$2""#;
    let mut run = work.command(launcher);
    run.args([
        BINARY,
        "run",
        "--filter",
        "scalar",
        "--filter",
        "single-rank",
        "--jobs",
        "1",
    ]);
    run.args([
        "--json",
        "r.json",
        "--junit",
        "r.xml",
        "--baseline",
        "known.txt",
        "--update-baseline",
    ]);
    run.args(["--", "sh", "-c", script, "sh", "{source}", "{output}"]);
    let run = run
        .stdout(File::create(work.path("out")).unwrap())
        .spawn()
        .unwrap();
    eventually(|| work.path("second").exists());
    run
}

#[test]
fn an_interrupted_run_reports_what_it_judged() {
    for signal in ["INT", "TERM"] {
        let work = TestFolder::new();
        let mut run = halfway(&work, "env");
        work.sh(&format!("kill -{signal} {}", run.id())).exits(0);
        assert_eq!(run.wait().unwrap().code(), Some(130));
        assert!(
            work.read("out")
                .contains("1 passed, 0 failed, 0 unsupported, 1 not run")
        );
        let report = work.json("r.json");
        assert_eq!(report["cases"].as_array().unwrap().len(), 1);
        assert_eq!(report["incomplete"]["cases_left"], 1);
        assert!(work.read("r.xml").contains("errors=\"1\""));
        assert_eq!(work.read("known.txt"), "# Ours.\n");
        assert!(work.names("tmp").is_empty());
    }
}

#[test]
fn a_run_under_nohup_survives_a_hangup() {
    let work = TestFolder::new();
    let mut run = halfway(&work, "nohup");
    work.sh(&format!("kill -HUP {}; sleep 0.2; touch go", run.id()))
        .exits(0);
    assert_eq!(run.wait().unwrap().code(), Some(0));
}

#[test]
fn a_baseline_that_can_no_longer_be_written_costs_no_verdict() {
    let work = TestFolder::new();
    let mut run = halfway(&work, "env");
    work.sh("rm known.txt; mkdir known.txt; touch go").exits(0);
    assert_eq!(run.wait().unwrap().code(), Some(2));
    assert_eq!(work.json("r.json")["cases"].as_array().unwrap().len(), 2);
}

#[test]
fn a_worker_that_will_not_restart_costs_no_verdict() {
    let work = TestFolder::new();
    worker(
        &work,
        r#"if [ "$id" = 1 ]; then work; else rm worker.sh; exit; fi"#,
    );
    work.sh("rc run --filter 'chunk-*' --jobs 1 --json r.json --worker -- sh worker.sh")
        .exits(2)
        .prints("1 passed, 1 failed (1 crashed)")
        .complains("will not start");
    assert_eq!(work.json("r.json")["cases"].as_array().unwrap().len(), 2);
}

#[test]
fn an_interrupt_while_shrinking_keeps_the_finding() {
    let work = TestFolder::new();
    let script = "[ -e first ] && kill -INT $PPID && sleep 600; touch first";
    work.sh(&format!(
        "rc fuzz --suite exact --out found -- sh -c '{script}'"
    ))
    .exits(130)
    .prints("rerun:");
    work.sh("rc run --cases found -- true").exits(1);
}

#[test]
fn files_of_gigabytes_are_refused_unread() {
    let work = TestFolder::new();
    File::create(work.path("huge"))
        .unwrap()
        .set_len(8 << 30)
        .unwrap();
    for arguments in [
        "run --baseline huge",
        "run --baseline /dev/zero",
        "report huge",
        "run --json huge",
    ] {
        work.sh(&format!("rc {arguments}"))
            .exits(2)
            .complains("is too large: the limit");
    }
}
